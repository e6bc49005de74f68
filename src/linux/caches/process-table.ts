import { attempt, isGone } from "../errors.ts";
import type { Files } from "../host.ts";
import { readArgv, readChildren } from "../proc/process.ts";
import { isZombie, readStat, type Stat } from "../proc/stat.ts";
import { NewPids } from "./new-pids.ts";
import { Sweep } from "./sweep.ts";

const NONE: ReadonlySet<never> = new Set();

/** One object per (pid, start time), so object identity is process identity. */
export interface Process<Command = unknown> {
  readonly pid: number;
  /** Its identity as plain data. */
  readonly id: string;
  stat: Stat;
  /** What the caller made of argv, which is not kept. */
  command: Command | undefined;
  gone: boolean;
  /** The last read failed, so `stat` and `command` may be out of date. */
  stale: boolean;
  /** It had another parent when first seen. */
  reparented: boolean;
  /** The `round` of its last read, and the last in which it changed, or gained or lost a child. */
  readAt: number;
  changedAt: number;
}

export interface TableOptions<Command> {
  describe(argv: string[], pid: number): Command | undefined;
  /** Called when a process appears, changes its program or parent, becomes a zombie or goes. */
  onChange(process: Process<Command>): void;
  onError(error: unknown): void;
}

/** The known processes that a refresh reads. */
export interface RefreshPlan<P> {
  again: readonly P[];
  /** For these it also asks the kernel for children. */
  closely: readonly P[];
}

/** The visible processes, kept up to date at a cost that follows what changes and what the caller has in focus. */
export class ProcessTable<Command> {
  /** Counts the refreshes. */
  round = 0;
  private readonly entries = new Map<number, Process<Command>>();
  private readonly byParent = new Map<number, Set<Process<Command>>>();
  private readonly discovery: NewPids;
  private readonly retry = new Set<number>();
  private readonly sweep = new Sweep(this.entries);

  constructor(
    private readonly host: Files,
    private readonly options: TableOptions<Command>,
  ) {
    this.discovery = new NewPids(host);
  }

  get size(): number {
    return this.entries.size;
  }

  /** The last pid that the kernel had handed out at the last refresh. */
  get lastPid(): number | undefined {
    return this.discovery.last;
  }

  get(pid: number): Process<Command> | undefined {
    return this.entries.get(pid);
  }

  all(): IterableIterator<Process<Command>> {
    return this.entries.values();
  }

  parent(process: Process<Command>): Process<Command> | undefined {
    const parent = this.entries.get(process.stat.ppid);
    // A younger process only took over the parent's pid.
    return parent && parent.stat.startMs <= process.stat.startMs ? parent : undefined;
  }

  children(process: Process<Command>): ReadonlySet<Process<Command>> {
    return (!process.gone && this.byParent.get(process.pid)) || NONE;
  }

  /** The process and all below it, parents first. */
  subtree(process: Process<Command>): Process<Command>[] {
    // A set, since reads at different moments can make reused pids look like a cycle.
    const found = new Set([process]);
    for (const member of found) for (const child of this.children(member)) found.add(child);
    return [...found];
  }

  /** Whether a refresh with nothing in focus would have nothing to read. It takes one system call. */
  isCurrent(elapsedMs: number): boolean {
    return !this.sweep.isDue(elapsedMs) && this.retry.size === 0 && this.discovery.isStill();
  }

  refresh({ again, closely }: RefreshPlan<Process<Command>>, elapsedMs: number): void {
    this.round++;
    const { fresh, young, gone } = this.discovery.next(this.entries, elapsedMs);
    const pids = [...this.retry, ...fresh];
    this.retry.clear();
    for (const pid of gone) this.remove(this.entries.get(pid));
    for (const pid of pids) this.read(pid);
    // It may have been seen before its exec. One with a child was read as that appeared.
    for (const pid of young) if (!this.byParent.has(pid)) this.read(pid);
    for (const process of again) this.read(process.pid);
    const leaves = [...new Set(closely)].filter(
      (process) => this.read(process.pid) && this.children(process).size === 0,
    );
    // Where a child is awaited, ask the kernel too, in case the pids went all the way round between two scans.
    for (const leaf of leaves) for (const pid of attempt(() => readChildren(this.host, leaf.pid)) ?? []) this.read(pid);
    for (const pid of this.sweep.next(elapsedMs)) this.read(pid);
  }

  /** Reads a pid, at most once per refresh. True if it is there. */
  private read(pid: number): boolean {
    let entry = this.entries.get(pid);
    if (entry?.readAt === this.round) return true;
    try {
      const stat = readStat(this.host, pid);
      // It may be waiting for a CPU on its way to an exec.
      if (stat.forked && stat.state === "R" && !stat.isThread && !this.byParent.has(pid)) this.retry.add(pid);
      if (entry && (stat.isThread || entry.stat.startMs !== stat.startMs)) {
        this.remove(entry);
        entry = undefined;
      }
      if (stat.isThread) return false;
      this.update(pid, entry, stat);
      return true;
    } catch (error) {
      if (isGone(error)) {
        this.remove(entry);
        return false;
      }
      if (entry) Object.assign(entry, { stale: true, readAt: this.round });
      this.retry.add(pid);
      this.options.onError(error);
      return false;
    }
  }

  private update(pid: number, known: Process<Command> | undefined, stat: Stat): void {
    const before = known?.stat;
    const replaced =
      !before || before.argvAt !== stat.argvAt || before.comm !== stat.comm || before.forked !== stat.forked;
    // A dying process has no argv any more; it stays what it was.
    const dying = stat.exiting || isZombie(stat);
    const command = replaced && !dying ? this.options.describe(readArgv(this.host, pid), pid) : known?.command;
    const entry = known ?? {
      pid,
      id: `${pid}@${stat.startMs}`,
      stat,
      command,
      gone: false,
      stale: false,
      reparented: false,
      readAt: 0,
      changedAt: 0,
    };
    const moved = before?.ppid !== stat.ppid;
    if (known && moved) {
      this.unlink(known);
      known.reparented = true;
    }
    entry.stat = stat;
    entry.command = command;
    entry.stale = false;
    entry.readAt = this.round;
    if (!known) this.entries.set(pid, entry);
    if (moved) {
      this.byParent.set(stat.ppid, (this.byParent.get(stat.ppid) ?? new Set()).add(entry));
      // A parent that forks may have become another program since we last looked.
      if (stat.ppid > 0) this.read(stat.ppid);
    }
    if (replaced || moved || dying) this.changed(entry);
  }

  private remove(entry: Process<Command> | undefined): void {
    if (!entry) return;
    this.entries.delete(entry.pid);
    this.unlink(entry);
    entry.gone = true;
    this.changed(entry);
    for (const child of [...(this.byParent.get(entry.pid) ?? NONE)]) this.read(child.pid);
    // A parent may end with its child.
    if (this.entries.has(entry.stat.ppid)) this.read(entry.stat.ppid);
  }

  private changed(entry: Process<Command>): void {
    entry.changedAt = this.round;
    const parent = this.entries.get(entry.stat.ppid);
    if (parent) parent.changedAt = this.round;
    this.options.onChange(entry);
  }

  private unlink(entry: Process<Command>): void {
    const siblings = this.byParent.get(entry.stat.ppid);
    siblings?.delete(entry);
    if (siblings?.size === 0) this.byParent.delete(entry.stat.ppid);
  }
}

export function isAlive(process: Process): boolean {
  return !process.gone && !isZombie(process.stat);
}
