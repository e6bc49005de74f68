import { byStartTime, isAlive, type Proc, ProcessTable } from "../ansible/process-table.ts";
import { hasKind, isWorker, MAX_SHIMS, mayRunModule, type Scope } from "../ansible/roles.ts";
import { attempt, type Host, type Timer, unlessGoneOrDenied } from "../linux/host.ts";
import { listPids, readLastPid, readStat } from "../linux/proc.ts";
import type { TempDir } from "./payload.ts";
import { type Inotify, type NewPayload, TempDirWatcher } from "./watches.ts";

// Finds each module before it writes its result, which is often between two passes of the hang loop.

/** Python takes longer than this to start and reach a module's result. */
const POLL_MS = 50;
/** A pid is allocated a moment before it shows in /proc, so the last few pids are probed twice. */
const OVERLAP = 3;
/** With more new pids than this, listing /proc is cheaper than probing each pid. */
const MAX_PROBES = 100;
/**
 * Every process is read again after this many passes. The last pid does not show that a known process has called exec,
 * or that the pids have wrapped around and passed their old value between two passes.
 */
const PASSES_PER_FULL_READ = 300;

export interface FoundModule {
  process: Proc;
  underRootPid: boolean;
  /** The payload directory whose appearance started the search. */
  trigger: NewPayload | undefined;
}

export class ModuleFinder {
  /** The pids that have been read, and the last pid that the kernel had allocated by then. */
  private known = new Set<number>();
  private lastPid: number | undefined;
  /** The last pid at the last two listings of /proc. A listing can miss the very newest process. */
  private listedAt: (number | undefined)[] = [];
  /** The pids whose reading has been put off since the last listing of /proc. They may have unpacked long ago. */
  private readonly overdue = new Set<number>();
  /** The shells, shims and forks under a worker, which may yet turn into a module by exec. */
  private readonly starting = new Map<number, Proc>();
  /** The operators, runners and playbooks in scope. */
  private readonly launchers = new Map<number, Proc>();
  private passes = 0;
  /** An operator or a run has started since the last call of `takeNews`. */
  private hasNews = false;
  private tempDirs: TempDirWatcher | undefined;
  private readonly pollTimer: Timer;
  private isPolling = false;
  private isSearchQueued = false;

  constructor(
    private readonly host: Host,
    private readonly scope: Scope,
    private readonly onError: (error: unknown) => void,
    private readonly onModule: (found: FoundModule) => void,
  ) {
    this.pollTimer = host.timer(() => {
      this.pollTimer.set(POLL_MS);
      this.searchNewest();
    });
  }

  get hasPlaybooks(): boolean {
    for (const launcher of this.launchers.values()) if (isAnsible(launcher)) return true;
    return false;
  }

  get hasSeenTaskTempDir(): boolean {
    return this.tempDirs?.hasSeenTaskTempDir === true;
  }

  /** Whether an operator or a run has started since the last call. */
  takeNews(): boolean {
    const { hasNews } = this;
    this.hasNews = false;
    return hasNews;
  }

  /** From now on, each new payload directory starts a search. */
  startWatching(inotify: Inotify): void {
    this.tempDirs = new TempDirWatcher(this.host, inotify, {
      onPayload: (payload) => void this.searchAfterBurst(payload),
      // A module that unpacked before the watch began must be found now, or the next payload would pass for its own.
      onNewWatch: () => this.searchNewest(),
    });
  }

  watchTempDir(dir: TempDir | undefined): void {
    if (dir) this.tempDirs?.add(dir);
  }

  /** Switches the search every 50 ms on or off. */
  poll(isWanted: boolean): void {
    if (isWanted && !this.isPolling) this.pollTimer.set(POLL_MS);
    if (!isWanted) this.pollTimer.clear();
    this.isPolling = isWanted;
  }

  lookAgain(pid: number): void {
    this.known.delete(pid);
    this.overdue.add(pid);
    this.listedAt = [];
  }

  /** Lists /proc, reads the new processes, and returns every pid. Undefined in an idle pod, which takes one read. */
  searchAll(hasModules: boolean): ReadonlySet<number> | undefined {
    const { host, launchers, starting } = this;
    if (++this.passes % PASSES_PER_FULL_READ === 0) for (const pid of this.known) this.lookAgain(pid);
    const lastPid = readLastPid(host);
    const isUnchanged = lastPid !== undefined && this.listedAt[0] === lastPid && this.listedAt[1] === lastPid;
    const isIdle = !hasModules && !this.hasPlaybooks && starting.size === 0 && !this.tempDirs?.isPaused;
    if (isUnchanged && isIdle) return undefined;
    const pids = new Set(listPids(host));
    this.listedAt = [this.listedAt.at(-1), lastPid];
    this.known = new Set([...this.known].filter((pid) => pids.has(pid)));
    for (const pid of launchers.keys()) if (!pids.has(pid)) launchers.delete(pid);
    this.overdue.clear();
    const table = new ProcessTable(host);
    this.examine(table, [...pids], lastPid, undefined);
    const root = this.scope.findRoot(table);
    if (root && launchers.get(root.pid)?.id !== root.id) launchers.set(root.pid, root);
    this.tempDirs?.watchInherited([...launchers.values()]);
    return pids;
  }

  /**
   * Node reads inotify's queue until it is empty. If each event cost a search, a watchdog that is short of CPU would
   * never catch up. One search therefore serves all the events of a burst, and goes by the oldest.
   */
  private async searchAfterBurst(oldest: NewPayload): Promise<void> {
    if (this.isSearchQueued) return;
    this.isSearchQueued = true;
    await this.host.sleep(0);
    this.isSearchQueued = false;
    this.searchNewest(oldest);
  }

  /** The kernel allocates pids in order, so a new process lies between the last pid of the last search and this one's. */
  private searchNewest(trigger?: NewPayload): void {
    const { host, lastPid: from = Number.NaN } = this;
    const to = readLastPid(host);
    if (to === from && this.starting.size === 0 && !trigger) return;
    const count = (to ?? Number.NaN) - from;
    const newest = (): number[] => Array.from({ length: count + OVERLAP }, (_, index) => from + 1 - OVERLAP + index);
    const isUnread = (pid: number): boolean => (pid > from || !this.known.has(pid)) && host.exists(`/proc/${pid}`);
    const pids = count >= 0 && count <= MAX_PROBES ? newest().filter(isUnread) : attempt(() => listPids(host));
    if (pids) this.examine(new ProcessTable(host), pids, to, trigger);
  }

  private examine(
    table: ProcessTable,
    pids: readonly number[],
    lastPid: number | undefined,
    trigger: NewPayload | undefined,
  ): void {
    const { known, starting, lastPid: from = 0 } = this;
    const to = lastPid ?? 0;
    // A known pid may have been reused, and any may once the pids have wrapped around.
    const isNew = (pid: number): boolean => !known.has(pid) || (pid > from && pid <= to) || to < from;
    const hasChanged = ({ pid, stat }: Proc): boolean => {
      const now = attempt(() => readStat(this.host, pid));
      return now?.argvAt !== stat.argvAt || now.forked !== stat.forked;
    };
    const changed = [...starting.values()].filter(hasChanged).map(({ pid }) => pid);
    const unread = new Set([...changed, ...pids.filter(isNew)]);
    this.lastPid = lastPid;
    for (const pid of unread) {
      known.add(pid);
      starting.delete(pid);
    }
    const processes = [...unread].flatMap((pid) => this.orLookAgain(pid, () => table.get(pid)) ?? []);
    for (const process of processes.filter(isAlive).sort(byStartTime)) {
      const ownTrigger = this.overdue.has(process.pid) ? undefined : trigger;
      this.orLookAgain(process.pid, () => this.classify(table, process, ownTrigger));
    }
  }

  /** Files a process as a module, as one that may become a module, or as a launcher. */
  private classify(table: ProcessTable, process: Proc, trigger: NewPayload | undefined): void {
    const { scope, starting } = this;
    if (mayRunModule(table, process)) {
      this.onModule({ process, underRootPid: scope.includes(table, process), trigger });
      // Only a process that has started a module is ruled out. A shim can run other children before its own exec.
      for (let above = starting.get(process.stat.ppid); above; above = starting.get(above.stat.ppid))
        starting.delete(above.pid);
    } else if (mayBecomeModule(table, process)) {
      starting.set(process.pid, process);
    } else if (isLauncher(process) && scope.includes(table, process)) {
      // A worker leads to its playbook, which an earlier search may have read before its exec.
      const launcher = process.stat.forked ? table.parent(process) : process;
      if (!launcher || !isLauncher(launcher) || launcher.stat.forked) return;
      const known = this.launchers.get(launcher.pid);
      if (known?.id === launcher.id && known.command?.kind === launcher.command?.kind) return;
      this.launchers.set(launcher.pid, launcher);
      this.hasNews = true;
    }
  }

  private orLookAgain<T>(pid: number, read: () => T): T | undefined {
    try {
      return unlessGoneOrDenied(read);
    } catch (error) {
      this.lookAgain(pid);
      this.onError(error);
      return undefined;
    }
  }
}

function isLauncher(process: Proc): boolean {
  return isAnsible(process) || hasKind(process, "operator");
}

function isAnsible(process: Proc): boolean {
  return hasKind(process, "playbook") || hasKind(process, "runner") || hasKind(process, "job_runner");
}

/** Whether only shells and shims stand between a process that may yet exec, and a worker or an async wrapper. */
function mayBecomeModule(table: ProcessTable, process: Proc): boolean {
  const mayPassOn = ({ command }: Proc): boolean =>
    !command || (command.kind === "shell" && command.launches !== "other");
  if (!process.stat.forked && !mayPassOn(process)) return false;
  let above = table.parent(process);
  for (let depth = 0; above && mayPassOn(above) && depth < MAX_SHIMS + 2; depth++) above = table.parent(above);
  return above !== undefined && (isWorker(table, above) || hasKind(above, "async_wrapper"));
}
