import { MIN_UNPACKED_BYTES } from "../../ansible/modules/payload.ts";
import type { Proc, Table } from "../../ansible/processes/command-line.ts";
import { attempt, errorCode, isGone } from "../../linux/errors.ts";
import type { Host, Watch } from "../../linux/host.ts";
import type { Inotify } from "../../linux/inotify.ts";
import { readBootWallMs } from "../../linux/proc/clock.ts";
import { holdsPipe, readPipe, readPipeBirthMs } from "../../linux/proc/descriptors.ts";
import { rootOf } from "../../linux/proc/paths.ts";
import { readIo } from "../../linux/proc/process.ts";
import type { WatchProblem } from "../../model/events.ts";
import { NEVER } from "../../model/scan.ts";
import type { Stdout } from "../sample.ts";
import { CLOCK_SLACK_MS } from "./payload-candidates.ts";
import { PipeProbe } from "./pipe-probe.ts";
import type { NewPayload } from "./temp-dir-watcher.ts";

/** A module's result comes at least this long after its payload directory, as it first compiles Ansible's utilities. */
const NO_RESULT_WITHIN_MS = 50;

export type StartedModule = Pick<Proc, "id" | "pid" | "stat">;

interface WatchedStdout {
  pid: number;
  stdout: Stdout;
  writtenAt?: number;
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

/** Sees each module write to its stdout, through an inotify watch that takes no byte from the pipe. */
export class StdoutWatcher {
  readonly pipeProbe: PipeProbe;
  /** What went wrong when a watch was tried on one of the watchdog's own pipes. */
  trialProblem: WatchProblem | undefined;
  private readonly byId = new Map<string, WatchedStdout>();
  private seenBySidecar: ReadonlyMap<number, Stdout> = new Map();

  /** With no `inotify`, as in a one-off command, only the pipe's mtime and the I/O counters are used. */
  constructor(
    private readonly host: Host,
    private readonly inotify: Inotify | undefined,
  ) {
    this.pipeProbe = new PipeProbe(host);
  }

  /** For a command, which has no watches: takes over what the sidecar has seen, by pid. */
  useSidecarStates(seenBySidecar: ReadonlyMap<number, Stdout>): void {
    this.seenBySidecar = seenBySidecar;
  }

  /** Starts to watch a module, unless it is watched or has written. */
  attach(module: StartedModule, trigger?: NewPayload): WatchedStdout {
    const existing = this.byId.get(module.id);
    if (existing?.watch || existing?.stdout === "written") return existing;
    const watched: WatchedStdout = { pid: module.pid, stdout: "unknown" };
    this.byId.set(module.id, watched);
    const pipe = readPipe(this.host, module.pid, 1);
    if (pipe === undefined) return watched;
    watched.unconfirmedPipe = pipe;
    try {
      watched.overflows = this.inotify?.overflows;
      watched.watch = this.inotify?.add(`/proc/${module.pid}/fd/1`, ({ type }) => {
        if (type !== "change") return;
        watched.stdout = "written";
        watched.writtenAt ??= this.host.monotonicMs();
        this.inotify?.closeLater(watched.watch);
      });
    } catch (error) {
      return isGone(error) ? watched : Object.assign(watched, { stdout: "unwatched", refusal: errorCode(error) });
    }
    if (this.checkEarlierWrites(module, watched, trigger)) watched.unconfirmedPipe = undefined;
    return watched;
  }

  /** Attaches, and keeps the watch only if `readerPid`, which awaits the module's result, holds the watched pipe. */
  attachAndConfirm(module: StartedModule, readerPid: number): void {
    const watched = this.attach(module);
    const pipe = watched.unconfirmedPipe;
    if (pipe === undefined) return;
    // A module that had run before the watch began may have pointed its stdout elsewhere.
    if (holdsPipe(this.host, readerPid, pipe)) watched.unconfirmedPipe = undefined;
    else this.release(module.id);
  }

  /** `tempDirId` is where the module unpacks. Until that is known, a watch set as any payload appeared is in time. */
  stateOf(module: StartedModule, tempDirId?: string): Stdout {
    const watched = this.byId.get(module.id);
    if (!watched) return "unknown";
    const fromSidecar = this.seenBySidecar.get(module.pid) ?? "unknown";
    if (fromSidecar === "written" || (fromSidecar !== "unknown" && watched.stdout === "unknown")) return fromSidecar;
    if (this.hasLostEvents(watched)) return "unwatched";
    const { stdout, triggeredIn } = watched;
    const beganInTime = triggeredIn !== undefined && triggeredIn === (tempDirId ?? triggeredIn);
    return stdout === "unknown" && beganInTime ? "empty" : stdout;
  }

  /** Whether the watch saw the module's first write less than `withinMs` ago. */
  hasJustWritten(module: StartedModule, withinMs: number): boolean {
    return this.host.monotonicMs() - (this.byId.get(module.id)?.writtenAt ?? NEVER) < withinMs;
  }

  releaseEnded(table: Table): void {
    for (const [id, { pid }] of this.byId) if (table.get(pid)?.id !== id) this.release(id);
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

  /** Works out whether the module wrote before the watch began. True if the module had not begun to run by then. */
  private checkEarlierWrites(module: StartedModule, watched: WatchedStdout, trigger: NewPayload | undefined): boolean {
    if (readIo(this.host, module.pid).writtenBytes < MIN_UNPACKED_BYTES) {
      watched.stdout = "empty";
      return true;
    }
    if (this.hasMtimeMoved(module)) watched.stdout = "written_earlier";
    else if (this.pipeProbe.writesMoveMtime()) watched.stdout = "empty";
    else if (trigger && this.isJustCreated(module, trigger)) watched.triggeredIn = trigger.parent.id;
    return watched.triggeredIn !== undefined;
  }

  /** Whether the pipe's mtime has moved since the module started, which a write does on some kernels. */
  private hasMtimeMoved({ pid, stat }: StartedModule): boolean {
    const { host } = this;
    const writtenMs = host.stat(`/proc/${pid}/fd/1`, { followLink: true })?.mtimeMs ?? 0;
    // The wall clock may have stepped since, so the pipes' own times count too.
    const startedMs = Math.max(readBootWallMs(host) + stat.startMs, readPipeBirthMs(host, pid) ?? writtenMs);
    return writtenMs > startedMs + CLOCK_SLACK_MS;
  }

  private isJustCreated({ pid }: StartedModule, { parent, name }: NewPayload): boolean {
    const info = attempt(() => this.host.stat(`${rootOf(pid)}${parent.pathInRoot}/${name}`));
    return parent.local && info !== undefined && this.host.wallMs() - info.birthtimeMs < NO_RESULT_WITHIN_MS;
  }

  private hasLostEvents({ stdout, watch, overflows }: WatchedStdout): boolean {
    const mayLoseEvents = overflows !== this.inotify?.overflows || this.trialProblem?.problem === "silent";
    return watch !== undefined && mayLoseEvents && (stdout === "empty" || stdout === "unknown");
  }

  private release(id: string): void {
    this.inotify?.closeLater(this.byId.get(id)?.watch);
    this.byId.delete(id);
  }
}
