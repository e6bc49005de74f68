import { attempt, errnoError, isDenied, isGone } from "../errors.ts";
import type { Files } from "../host.ts";
import { readArgv, readChildren } from "../proc/process.ts";
import { isZombie, readStat, type Stat } from "../proc/stat.ts";
import { NewPids } from "./new-pids.ts";
import { Sweep } from "./sweep.ts";

const NO_CHILDREN: ReadonlySet<never> = new Set();

/** The table keeps one object per pid and start time, so object identity is process identity. */
export interface Process<Command = unknown> {
  readonly pid: number;
  /** The pid and start time, as a string. */
  readonly id: string;
  stat: Stat;
  /** What `describe` made of argv. Argv itself is not kept. */
  command: Command | undefined;
  gone: boolean;
  /** The last read failed, so `stat` and `command` may be out of date. */
  stale: boolean;
  /** The process had another parent when it was first seen. */
  reparented: boolean;
  /** The table's `round` at the last read, and when the process last changed, or gained or lost a child. */
  readAt: number;
  changedAt: number;
}

interface TableOptions<Command> {
  describe(argv: string[], pid: number): Command | undefined;
  /** Called when a process appears, changes its program or parent, becomes a zombie or goes. */
  onChange(process: Process<Command>): void;
  onError(error: unknown): void;
}

/** The known processes that a refresh reads. */
export interface RefreshPlan<P> {
  reread: readonly P[];
  /** Like `reread`, but the kernel is also asked for the children of those that seem to have none. */
  rereadWithChildren: readonly P[];
}

/** The visible processes. A refresh costs in proportion to what has changed and to what its plan names. */
export class ProcessTable<Command> {
  /** Counts the refreshes. */
  round = 0;
  /** The pids whose last read failed, though the watchdog may read them. A new process among them has no entry. */
  readonly unread = new Set<number>();
  private readonly entries = new Map<number, Process<Command>>();
  private readonly byParent = new Map<number, Set<Process<Command>>>();
  private readonly newPids: NewPids;
  private readonly pidsToRetry = new Set<number>();
  private readonly sweep = new Sweep(this.entries);

  constructor(
    private readonly host: Files,
    private readonly options: TableOptions<Command>,
  ) {
    this.newPids = new NewPids(host);
  }

  get size(): number {
    return this.entries.size;
  }

  /** The last pid that the kernel had allocated at the last refresh. */
  get lastPid(): number | undefined {
    return this.newPids.last;
  }

  get(pid: number): Process<Command> | undefined {
    return this.entries.get(pid);
  }

  all(): IterableIterator<Process<Command>> {
    return this.entries.values();
  }

  parent(process: Process<Command>): Process<Command> | undefined {
    const parent = this.entries.get(process.stat.ppid);
    // A process younger than the child has only reused the parent's pid.
    return parent && parent.stat.startMs <= process.stat.startMs ? parent : undefined;
  }

  children(process: Process<Command>): ReadonlySet<Process<Command>> {
    return (!process.gone && this.byParent.get(process.pid)) || NO_CHILDREN;
  }

  /** The process and its descendants, parents first. */
  subtree(process: Process<Command>): Process<Command>[] {
    // Reads at different moments can make reused pids look like a cycle, which the set breaks.
    const found = new Set([process]);
    for (const member of found) for (const child of this.children(member)) found.add(child);
    return [...found];
  }

  /** Call before ending a tree of processes. One that was not read may be a shared helper, or use a directory. */
  assertAllRead(): void {
    if (this.unread.size > 0) throw errnoError("ESTALE", "a process could not be read");
  }

  /** Whether a refresh with an empty plan would have nothing to read. The check reads one file. */
  isCurrent(elapsedMs: number): boolean {
    return !this.sweep.isDue(elapsedMs) && this.pidsToRetry.size === 0 && this.newPids.isUnchanged();
  }

  refresh({ reread, rereadWithChildren }: RefreshPlan<Process<Command>>, elapsedMs: number): void {
    this.round++;
    const { fresh, young, gone } = this.newPids.next(this.entries, elapsedMs);
    for (const pid of gone) this.pidsToRetry.delete(pid);
    this.unread.clear();
    const pids = [...this.pidsToRetry, ...fresh];
    this.pidsToRetry.clear();
    this.remove(gone.map((pid) => this.entries.get(pid)));
    for (const pid of pids) this.read(pid);
    // A young process may have been read before its exec. A parent was already read again when its child appeared.
    for (const pid of young) if (!this.byParent.has(pid)) this.read(pid);
    for (const process of reread) if (!process.gone) this.read(process.pid);
    const leaves = [...new Set(rereadWithChildren)].filter(
      (process) => this.read(process.pid) && this.children(process).size === 0,
    );
    // The pids may have wrapped all the way round between two scans, which would hide a new child.
    for (const leaf of leaves) for (const pid of attempt(() => readChildren(this.host, leaf.pid)) ?? []) this.read(pid);
    for (const pid of this.sweep.next(elapsedMs)) this.read(pid);
  }

  /** Reads a pid, at most once per refresh, and returns whether the process exists. */
  private read(pid: number): boolean {
    let entry = this.entries.get(pid);
    if (entry?.readAt === this.round) return true;
    try {
      const stat = readStat(this.host, pid);
      if (mayBeInExec(stat) && !this.byParent.has(pid)) this.pidsToRetry.add(pid);
      if (entry && (stat.isThread || entry.stat.startMs !== stat.startMs)) {
        this.remove([entry]);
        entry = undefined;
      }
      if (stat.isThread) return false;
      this.update(pid, entry, stat);
      return true;
    } catch (error) {
      if (isGone(error)) {
        this.remove([entry]);
        return false;
      }
      if (entry) Object.assign(entry, { stale: true, readAt: this.round });
      this.pidsToRetry.add(pid);
      if (!isDenied(error)) this.unread.add(pid);
      this.options.onError(error);
      return false;
    }
  }

  private update(pid: number, known: Process<Command> | undefined, stat: Stat): void {
    const before = known?.stat;
    const isNewProgram =
      !before || before.argvAt !== stat.argvAt || before.comm !== stat.comm || before.forked !== stat.forked;
    // A dying process has lost its argv, so it keeps its last command.
    const isDying = stat.exiting || isZombie(stat);
    const command = isNewProgram && !isDying ? this.options.describe(readArgv(this.host, pid), pid) : known?.command;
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
    const hasNewParent = before?.ppid !== stat.ppid;
    if (known && hasNewParent) {
      this.unlink(known);
      known.reparented = true;
    }
    entry.stat = stat;
    entry.command = command;
    entry.stale = false;
    entry.readAt = this.round;
    if (!known) this.entries.set(pid, entry);
    if (hasNewParent) {
      this.byParent.set(stat.ppid, (this.byParent.get(stat.ppid) ?? new Set()).add(entry));
      // The parent may have called exec since it was last read.
      if (stat.ppid > 0) this.read(stat.ppid);
    }
    if (isNewProgram || hasNewParent || isDying) this.markChanged(entry);
  }

  /** All the processes are dropped before their relatives are read, since a read that fails costs as much as three. */
  private remove(processes: readonly (Process<Command> | undefined)[]): void {
    const removed = processes.filter((entry) => entry !== undefined);
    for (const entry of removed) {
      this.entries.delete(entry.pid);
      this.unlink(entry);
      entry.gone = true;
      this.markChanged(entry);
    }
    for (const { pid, stat } of removed) {
      for (const child of [...(this.byParent.get(pid) ?? NO_CHILDREN)]) this.read(child.pid);
      // A parent may end with its child.
      if (this.entries.has(stat.ppid)) this.read(stat.ppid);
    }
  }

  private markChanged(entry: Process<Command>): void {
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

/**
 * A process can wait for a CPU (state R) or a disk (state D) between its fork and its exec, and also during the exec.
 * During the exec, the kernel gives 0 as the end of argv's address range.
 */
function mayBeInExec({ forked, argvAt, state, isThread }: Stat): boolean {
  return (forked || argvAt.endsWith("-0")) && "RD".includes(state) && !isThread;
}

export function isAlive(process: Process): boolean {
  return !process.gone && !isZombie(process.stat);
}
