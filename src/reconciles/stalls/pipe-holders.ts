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
  /** The last search for each waiter. A stall can last for days, and a search reads every younger process. */
  private readonly lastSearches = new WeakMap<Proc, { pipes: string; holder: Proc | undefined; searches: number }>();

  constructor(
    private readonly host: Files,
    private readonly table: Table,
  ) {}

  /** `waiter` is a worker with no module, an async wrapper or a module. */
  find(waiter: Proc): Proc | undefined {
    const family = this.table.subtree(waiter).filter(isAlive);
    const readers = family.filter((process) => this.awaitsEndOfFile(process));
    if (readers.length === 0) return undefined;
    // Pipes that the parent writes to are queues and the waiter's input. Its family's pipes are not held either.
    const parent = this.table.parent(waiter);
    const written = new Set(
      [...(parent ? [parent] : []), ...family].flatMap((process) => this.pipeEnds(process, "write")),
    );
    const awaited = readers.flatMap((reader) => this.pipeEnds(reader, "read")).filter((inode) => !written.has(inode));
    if (awaited.length === 0) return undefined;
    const last = this.lastSearches.get(waiter);
    const known = last?.pipes === awaited.join() ? last : undefined;
    const holds = (process: Proc): boolean => this.pipeEnds(process, "write").some((inode) => awaited.includes(inode));
    if (known && (known.holder ? holds(known.holder) : known.searches >= MAX_SEARCHES)) return known.holder;
    // The oldest holder is the daemon itself: its short-lived children hold the pipe too.
    const holder = [...this.table.all()]
      .filter((process) => process.stat.startMs >= waiter.stat.startMs && process !== waiter && isAlive(process))
      .sort((a, b) => a.stat.startMs - b.stat.startMs || a.pid - b.pid)
      .find(holds);
    this.lastSearches.set(waiter, { pipes: awaited.join(), holder, searches: holder ? 0 : (known?.searches ?? 0) + 1 });
    return holder;
  }

  /** A process awaits end-of-file if it reads a pipe, or if all its children are zombies that it has yet to reap. */
  private awaitsEndOfFile(process: Proc): boolean {
    const children = [...this.table.children(process)];
    if (children.length > 0) return !children.some(isAlive);
    return /pipe_(read|wait)/.test(attempt(() => readWchan(this.host, process.pid)) ?? "");
  }

  private pipeEnds({ pid }: Proc, end: "read" | "write"): string[] {
    return (attempt(() => readDescriptors(this.host, pid, "pipe")) ?? [])
      .filter((descriptor) => attempt(() => isWriteEnd(this.host, pid, descriptor)) === (end === "write"))
      .map(({ inode }) => inode);
  }
}
