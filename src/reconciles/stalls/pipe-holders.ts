import type { Proc, Table } from "../../ansible/processes/command-line.ts";
import { isAlive } from "../../linux/caches/process-table.ts";
import { attempt } from "../../linux/errors.ts";
import type { Files } from "../../linux/host.ts";
import { isWriteEnd, readDescriptors } from "../../linux/proc/descriptors.ts";
import { readWchan } from "../../linux/proc/process.ts";

/** A daemon that has only just been forked is not in the table yet, so one search that finds none proves nothing. */
const MAX_SEARCHES = 3;

/** Finds the background process that keeps open a pipe on which a worker, a module or its child awaits end-of-file. */
export class PipeHolders {
  /** A stall can last for days, and the search goes through every younger process. */
  private readonly known = new WeakMap<Proc, { pipes: string; holder: Proc | undefined; searches: number }>();

  constructor(
    private readonly host: Files,
    private readonly table: Table,
  ) {}

  /** `waiter` is a worker with no module, an async wrapper or a module. */
  find(waiter: Proc): Proc | undefined {
    const family = this.table.subtree(waiter).filter(isAlive);
    const readers = family.filter((process) => this.awaitsEnd(process));
    if (readers.length === 0) return undefined;
    // What it shares with its parent are queues and its own input, and what its family writes to is not held.
    const parent = this.table.parent(waiter);
    const own = new Set([...(parent ? [parent] : []), ...family].flatMap((process) => this.ends(process, true)));
    const awaited = readers.flatMap((reader) => this.ends(reader, false)).filter((inode) => !own.has(inode));
    if (awaited.length === 0) return undefined;
    const last = this.known.get(waiter);
    const known = last?.pipes === awaited.join() ? last : undefined;
    const holds = (process: Proc): boolean => this.ends(process, true).some((inode) => awaited.includes(inode));
    if (known && (known.holder ? holds(known.holder) : known.searches >= MAX_SEARCHES)) return known.holder;
    // The oldest, since a daemon's passing children hold the pipe too.
    const holder = [...this.table.all()]
      .filter((process) => process.stat.startMs >= waiter.stat.startMs && process !== waiter && isAlive(process))
      .sort((a, b) => a.stat.startMs - b.stat.startMs || a.pid - b.pid)
      .find(holds);
    this.known.set(waiter, { pipes: awaited.join(), holder, searches: holder ? 0 : (known?.searches ?? 0) + 1 });
    return holder;
  }

  /** It reads a pipe, or its only children are zombies: it reaps them after end-of-file. */
  private awaitsEnd(process: Proc): boolean {
    const children = [...this.table.children(process)];
    if (children.length > 0) return !children.some(isAlive);
    return /pipe_(read|wait)/.test(attempt(() => readWchan(this.host, process.pid)) ?? "");
  }

  private ends({ pid }: Proc, writing: boolean): string[] {
    return (attempt(() => readDescriptors(this.host, pid, "pipe")) ?? [])
      .filter((descriptor) => attempt(() => isWriteEnd(this.host, pid, descriptor)) === writing)
      .map(({ inode }) => inode);
  }
}
