import type { Proc } from "../ansible/process-table.ts";
import { attempt, errorCode, type Host, isGone, type Watch, type WatchEvent } from "../linux/host.ts";
import { holdsPipe, readIo, readPipe, readPipeBirthMs, rootOf } from "../linux/proc.ts";
import { readBootWallMs } from "../linux/time.ts";
import type { WatchProblem } from "../model/events.ts";
import {
  CLOCK_SLACK_MS,
  chooseTempDir,
  isPayloadName,
  MIN_UNPACKED_BYTES,
  type TempDir,
  TempDirFinder,
} from "./payload.ts";

// The inotify watches: on each module's stdout, and on the temporary directories into which modules unpack.

/** A module's result comes at least this long after its payload directory, as it first compiles Ansible's utilities. */
const NO_RESULT_WITHIN_MS = 50;

/** What is known of the pipe on which a module gives its result. */
export type Stdout =
  /** The watch saw a write, or a change of the pipe's mode or times, which Node.js reports as the same event. */
  | "written"
  /** The pipe's mtime shows a write from before the watch began. */
  | "written_earlier"
  /** The watch began before any write, and has seen none. */
  | "empty"
  /** The watch has seen no write, but began too late to be sure. */
  | "unknown"
  /** The watch was refused, or its events may have been lost. */
  | "unwatched";

interface WatchedStdout {
  stdout: Stdout;
  watch?: Watch;
  /** The inotify queue's count of overflows when the watch began. */
  overflows?: number;
  /** The inode of the watched pipe, until Ansible is known to await the result on that pipe. */
  unconfirmedPipe?: string;
  /** The errno with which the watch was refused. */
  refusal?: string;
  /** The watch began just as a payload directory appeared in the temporary directory with this id. */
  triggeredIn?: string;
}

/**
 * Sees each module write to its stdout, through an inotify watch that takes no byte from the pipe. A read would steal
 * the result. So a result cannot be told from other text, which is why the kill rule needs a second sign.
 */
export class StdoutWatcher {
  /** What went wrong when a watch was tried on one of the watchdog's own pipes. */
  trialProblem: WatchProblem | undefined;
  private readonly byId = new Map<string, WatchedStdout>();
  private readonly startedWallMs: number;
  private inotify: Inotify | undefined;

  constructor(private readonly host: Host) {
    this.startedWallMs = host.wallMs();
  }

  /** A command never calls this, and goes by the pipe's mtime and the I/O counters alone. */
  startWatching(inotify: Inotify): void {
    this.inotify = inotify;
  }

  /** Whether this kernel moves a pipe's mtime at a write, as Linux does before 6.15. */
  writesMoveMtime(): boolean {
    // In a container the watchdog's log goes to a pipe, which is older than the watchdog.
    const { host } = this;
    const log = attempt(() => host.stat(`/proc/${host.self.pid}/fd/1`, { followLink: true }));
    if (log?.type !== "fifo" || log.mtimeMs <= this.startedWallMs) return false;
    // A named pipe shows nothing about a module's pipe, because every kernel moves a named pipe's mtime.
    return attempt(() => readPipe(host, host.self.pid, 1)) !== undefined;
  }

  /** Starts to watch a module, unless it is watched or has written. `trigger` is the directory that led to the module. */
  attach(module: Proc, trigger?: NewPayload): WatchedStdout {
    const existing = this.byId.get(module.id);
    if (existing?.watch || existing?.stdout === "written") return existing;
    const watched: WatchedStdout = { stdout: "unknown" };
    this.byId.set(module.id, watched);
    const pipe = readPipe(this.host, module.pid, 1);
    if (pipe === undefined) return watched;
    watched.unconfirmedPipe = pipe;
    const startedAt = this.host.monotonicMs();
    const wasUnstarted = attempt(() => this.isUnstarted(module)) === true;
    try {
      watched.overflows = this.inotify?.overflows;
      watched.watch = this.inotify?.add(`/proc/${module.pid}/fd/1`, ({ type }) => {
        if (type !== "change") return;
        watched.stdout = "written";
        this.inotify?.closeLater(watched.watch);
      });
    } catch (error) {
      return isGone(error) ? watched : Object.assign(watched, { stdout: "unwatched", refusal: errorCode(error) });
    }
    // The module may have pointed its stdout elsewhere just before the watch began.
    if (attempt(() => readPipe(this.host, module.pid, 1)) !== pipe) {
      this.release(module);
      return { stdout: "unknown" };
    }
    // The module can unpack just after the watch began, and the watchdog can be held up just before it began.
    const wasQuick = this.host.monotonicMs() - startedAt < NO_RESULT_WITHIN_MS;
    const isInTime = (wasUnstarted && wasQuick) || this.isUnstarted(module);
    if (isInTime) watched.stdout = "empty";
    else this.checkEarlierWrites(module, watched, trigger);
    // A module that had not begun to run cannot have pointed its stdout elsewhere.
    if (isInTime) watched.unconfirmedPipe = undefined;
    return watched;
  }

  /** Attaches, and keeps the watch only if `readerPid`, which awaits the module's result, holds the watched pipe. */
  attachAndConfirm(module: Proc, readerPid: number): void {
    const watched = this.attach(module);
    const pipe = watched.unconfirmedPipe;
    if (pipe === undefined) return;
    // A module that had run before the watch began may have pointed its stdout elsewhere.
    if (holdsPipe(this.host, readerPid, pipe)) watched.unconfirmedPipe = undefined;
    else this.release(module);
  }

  /**
   * A watch that began just as the module's payload directory appeared has missed no write. `tempDirId` is where the
   * module unpacks. While that is not known, the directory that led to the module is taken for the module's own.
   */
  stateOf(module: Proc, tempDirId?: string): Stdout {
    const watched = this.byId.get(module.id);
    if (!watched) return "unknown";
    if (this.hasLostEvents(watched)) return "unwatched";
    const { stdout, triggeredIn } = watched;
    const beganInTime = triggeredIn !== undefined && triggeredIn === (tempDirId ?? triggeredIn);
    return stdout === "unknown" && beganInTime ? "empty" : stdout;
  }

  /** Whether a module's stdout is being watched, and the watch has neither seen a write nor lost one. */
  isSilent(module: Proc): boolean {
    return this.byId.get(module.id)?.watch !== undefined && ["empty", "unknown"].includes(this.stateOf(module));
  }

  /** Drops the watch of every process that is not among these modules. */
  keepOnly(modules: readonly Proc[]): void {
    const kept = new Set(modules.map(({ id }) => id));
    for (const id of this.byId.keys()) if (!kept.has(id)) this.release({ id });
    void this.inotify?.closeAfterNextRead();
  }

  /** Why a write to some module's stdout would not be seen now. */
  findProblem(): WatchProblem | undefined {
    if (this.trialProblem?.problem === "silent") return this.trialProblem;
    for (const watched of this.byId.values()) {
      if (watched.refusal) return { problem: "refused", error: watched.refusal };
      if (this.hasLostEvents(watched)) return { problem: "overflow" };
    }
    return this.trialProblem;
  }

  private release({ id }: Pick<Proc, "id">): void {
    this.inotify?.closeLater(this.byId.get(id)?.watch);
    this.byId.delete(id);
  }

  /** Whether the module has written too little to have unpacked itself, and so has not begun to run. */
  private isUnstarted({ pid }: Proc): boolean {
    return readIo(this.host, pid).writtenBytes < MIN_UNPACKED_BYTES;
  }

  /** Works out whether a module that has unpacked wrote to stdout before the watch began. */
  private checkEarlierWrites(module: Proc, watched: WatchedStdout, trigger: NewPayload | undefined): void {
    if (this.hasMtimeMoved(module)) watched.stdout = "written_earlier";
    else if (this.writesMoveMtime()) watched.stdout = "empty";
    else if (trigger && this.isJustCreated(module, trigger)) watched.triggeredIn = trigger.parent.id;
  }

  /** Whether the pipe's mtime has moved since the module started, which a write does on some kernels. */
  private hasMtimeMoved({ pid, stat }: Proc): boolean {
    const { host } = this;
    const writtenMs = host.stat(`/proc/${pid}/fd/1`, { followLink: true })?.mtimeMs ?? 0;
    // The wall clock may have stepped since, so the pipes' own times count too.
    const startedMs = Math.max(readBootWallMs(host) + stat.startMs, readPipeBirthMs(host, pid) ?? writtenMs);
    return writtenMs > startedMs + CLOCK_SLACK_MS;
  }

  private isJustCreated({ pid }: Proc, { parent, name }: NewPayload): boolean {
    const info = attempt(() => this.host.stat(`${rootOf(pid)}${parent.pathInRoot}/${name}`));
    return parent.local && info !== undefined && this.host.wallMs() - info.birthtimeMs < NO_RESULT_WITHIN_MS;
  }

  private hasLostEvents({ stdout, watch, overflows }: WatchedStdout): boolean {
    const mayLoseEvents = overflows !== this.inotify?.overflows || this.trialProblem?.problem === "silent";
    return watch !== undefined && mayLoseEvents && (stdout === "empty" || stdout === "unknown");
  }
}

const MAX_DIRECTORIES = 16;
const MAX_NAMES = 1000;
/** A directory in which other files cause more events than this within the window is left unwatched for a pause. */
const MAX_OTHER_EVENTS = 100;
const EVENT_WINDOW_MS = 1000;
const PAUSE_MS = 10_000;

export interface NewPayload {
  parent: TempDir;
  name: string;
}

interface WatchedDir {
  dir: TempDir;
  watch?: Watch;
  /** The payload directories that have appeared. Node.js reports a removal just as it does a creation. */
  names: Set<string>;
  otherEvents: number;
  countedSince: number;
  pausedUntil?: number;
}

/** Detects that a module begins to run, by watching the temporary directories into which modules unpack. */
export class TempDirWatcher {
  /** A module has used a temporary directory that it did not inherit from the operator or the playbook. */
  hasSeenTaskTempDir = false;
  /** The watched directories by id, the least recently used first. */
  private readonly watched = new Map<string, WatchedDir>();
  private coveredProcesses = new WeakSet<Proc>();

  constructor(
    private readonly host: Host,
    private readonly inotify: Inotify,
    private readonly listener: { onPayload(payload: NewPayload): void; onNewWatch(): void },
  ) {}

  get isPaused(): boolean {
    return [...this.watched.values()].some(({ pausedUntil }) => pausedUntil !== undefined);
  }

  /** Watches the temporary directory that modules inherit from each of these processes. */
  watchInherited(processes: readonly Proc[]): void {
    const finder = new TempDirFinder(this.host);
    for (const [id, { pausedUntil }] of this.watched) {
      if (pausedUntil === undefined || this.host.monotonicMs() < pausedUntil) continue;
      this.remove(id);
      this.coveredProcesses = new WeakSet();
    }
    for (const process of processes) {
      if (this.coveredProcesses.has(process)) continue;
      const dirs = attempt(() => finder.find(process.pid, process.pid));
      const dir = dirs && chooseTempDir(dirs);
      // A restarted container's /tmp can have the id of the old one, so each new process renews the watch.
      if (dirs && (!dir || this.renew(dir))) this.coveredProcesses.add(process);
    }
  }

  /** Watches a directory that a module uses, which the module's task may have chosen. */
  add(dir: TempDir): void {
    if (this.watched.has(dir.id)) return;
    this.hasSeenTaskTempDir = true;
    this.renew(dir);
  }

  /** False if the watch was refused. Modules are then found by the passes alone. */
  private renew(dir: TempDir): boolean {
    const old = this.watched.get(dir.id);
    if (old?.pausedUntil !== undefined) return true;
    const entry: WatchedDir = old ?? { dir, names: new Set(), otherEvents: 0, countedSince: 0 };
    const watch = attempt(() => this.inotify.add(dir.path, (event) => this.handleEvent(entry, event)));
    if (!watch) return false;
    this.remove(dir.id);
    this.watched.set(dir.id, Object.assign(entry, { watch }));
    if (!old) this.listener.onNewWatch();
    const [oldest] = this.watched.keys();
    if (oldest !== undefined && this.watched.size > MAX_DIRECTORIES) this.remove(oldest);
    return true;
  }

  private remove(id: string): void {
    this.watched.get(id)?.watch?.close();
    this.watched.delete(id);
  }

  private handleEvent(entry: WatchedDir, { type, name }: WatchEvent): void {
    if (type !== "rename" || !isPayloadName(name)) this.countOtherEvent(entry);
    else if (!entry.names.delete(name)) {
      if (entry.names.size >= MAX_NAMES) entry.names.clear();
      entry.names.add(name);
      if (this.watched.delete(entry.dir.id)) this.watched.set(entry.dir.id, entry);
      this.listener.onPayload({ parent: entry.dir, name });
    }
  }

  private countOtherEvent(entry: WatchedDir): void {
    const now = this.host.monotonicMs();
    if (now - entry.countedSince > EVENT_WINDOW_MS) Object.assign(entry, { otherEvents: 0, countedSince: now });
    if (++entry.otherEvents <= MAX_OTHER_EVENTS) return;
    this.inotify.closeLater(entry.watch);
    entry.pausedUntil = now + PAUSE_MS;
  }
}

const DEFAULT_QUEUE_LENGTH = 16_384;
/** A burst is measured only after this many events, which keeps the usual event cheap. */
const EVENTS_BEFORE_MEASURING = 100;

/**
 * The watchdog's inotify watches. All share one kernel queue, which Node empties in one burst.
 * The kernel's limits are shared by all pods of a node that run as one uid. The sidecar takes one instance, one watch
 * for each running module, and up to MAX_DIRECTORIES for directories.
 */
export class Inotify {
  /** How often the queue may have overflowed, and so lost events. */
  overflows = 0;
  private readonly queueLength: number;
  private events = 0;
  private isMeasuring = false;
  private readonly retired = new Set<Watch>();

  constructor(private readonly host: Host) {
    const length = attempt(() => host.readShort("/proc/sys/fs/inotify/max_queued_events"));
    this.queueLength = Number(length) || DEFAULT_QUEUE_LENGTH;
  }

  /** Throws if the watch is refused. */
  add(path: string, listener: (event: WatchEvent) => void): Watch {
    return this.host.watch(path, (event) => {
      const mayBeBurst = ++this.events >= Math.min(EVENTS_BEFORE_MEASURING, this.queueLength / 4);
      if (mayBeBurst && !this.isMeasuring) void this.measureBurst();
      listener(event);
      // Node reads until the queue is empty, so a flood could hold up the hang loop. Closing watches stems it.
      if (this.mayHaveOverflowed()) this.closePending();
    });
  }

  /** Marks a watch to be closed later. Closing it now would leave its queued events out of a burst's count. */
  closeLater(watch: Watch | undefined): void {
    if (watch) this.retired.add(watch);
  }

  /** Closes the marked watches once Node has read the events that are queued now. */
  async closeAfterNextRead(): Promise<void> {
    if (this.retired.size === 0) return;
    await this.host.sleep(0);
    this.closePending();
  }

  private closePending(): void {
    for (const watch of this.retired) watch.close();
    this.retired.clear();
  }

  /** Node hides the kernel's overflow event, so a burst of half the queue's length counts as an overflow. */
  private mayHaveOverflowed(): boolean {
    return this.events >= this.queueLength / 2;
  }

  private async measureBurst(): Promise<void> {
    Object.assign(this, { events: 0, isMeasuring: true });
    await this.host.sleep(0);
    if (this.mayHaveOverflowed()) this.overflows++;
    Object.assign(this, { events: 0, isMeasuring: false });
    this.closePending();
  }
}
