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
import type { Stdout } from "../sample.ts";
import { OwnPipes } from "./own-pipes.ts";
import { CLOCK_SLACK_MS } from "./payload-candidates.ts";
import type { NewPayload } from "./temp-dir-watcher.ts";

/** A module takes longer than this from making its payload directory to its result: it compiles Ansible's utilities first. */
const NO_RESULT_WITHIN_MS = 50;

export type Started = Pick<Proc, "id" | "pid" | "stat">;

interface Watched {
  pid: number;
  stdout: Stdout;
  watch?: Watch;
  /** The queue's count of overflows when the watch began. */
  overflows?: number;
  /** The inode of the watched pipe, until that is known to be the one on which Ansible awaits the result. */
  unconfirmedPipe?: string;
  /** The errno with which the watch was refused. */
  refusal?: string;
  /** The watch began just as a payload directory appeared in the temporary directory with this id. */
  promptIn?: string;
}

/** Sees each module write to its stdout, through inotify on the pipe. That takes no byte from the pipe. */
export class StdoutWatcher {
  readonly ownPipes: OwnPipes;
  private readonly byId = new Map<string, Watched>();
  private seenBySidecar: ReadonlyMap<number, Stdout> = new Map();

  /** With no `watches`, as for a command that looks once, it tells only what the pipe and the counters show now. */
  constructor(
    private readonly host: Host,
    private readonly watches: Inotify | undefined,
  ) {
    this.ownPipes = new OwnPipes(host);
  }

  /** For a command, which has no watches: takes over what the sidecar has seen, by pid. */
  learn(seenBySidecar: ReadonlyMap<number, Stdout>): void {
    this.seenBySidecar = seenBySidecar;
  }

  /** Starts to watch a module, unless it is watched or has written. */
  attach(module: Started, trigger?: NewPayload): Watched {
    const known = this.byId.get(module.id);
    if (known?.watch || known?.stdout === "written") return known;
    const watched: Watched = { pid: module.pid, stdout: "unknown" };
    this.byId.set(module.id, watched);
    const pipe = readPipe(this.host, module.pid, 1);
    if (pipe === undefined) return watched;
    watched.unconfirmedPipe = pipe;
    try {
      watched.watch = this.watch(module, watched);
    } catch (error) {
      return isGone(error) ? watched : Object.assign(watched, { stdout: "unwatched", refusal: errorCode(error) });
    }
    if (this.lookBack(module, watched, trigger)) watched.unconfirmedPipe = undefined;
    return watched;
  }

  /** `attach` for a scan, which knows the process that awaits the module's result. */
  follow(module: Started, readerPid: number): void {
    const watched = this.attach(module);
    const pipe = watched.unconfirmedPipe;
    if (pipe === undefined) return;
    // A module that had run before the watch began may have pointed its stdout elsewhere.
    if (holdsPipe(this.host, readerPid, pipe)) watched.unconfirmedPipe = undefined;
    else this.release(module.id);
  }

  /** `tempDirId` is the directory into which the module unpacks. Until that is known, a prompt watch counts as in time. */
  stateOf(module: Started, tempDirId: string | undefined): Stdout {
    const watched = this.byId.get(module.id);
    if (!watched) return "unknown";
    const learnt = this.seenBySidecar.get(module.pid) ?? "unknown";
    if (learnt === "written" || (learnt !== "unknown" && watched.stdout === "unknown")) return learnt;
    if (this.hasLostEvents(watched)) return "unwatched";
    const { stdout, promptIn } = watched;
    return stdout === "unknown" && promptIn !== undefined && promptIn === (tempDirId ?? promptIn) ? "empty" : stdout;
  }

  releaseEnded(table: Table): void {
    this.watches?.closeRetired();
    for (const [id, { pid }] of this.byId) if (table.get(pid)?.id !== id) this.release(id);
  }

  /** Why a write to some module's stdout would not be seen now. */
  findProblem(): WatchProblem | undefined {
    for (const watched of this.byId.values()) {
      if (watched.refusal) return { problem: "refused", error: watched.refusal };
      if (this.hasLostEvents(watched)) return { problem: "overflow" };
    }
    const error = this.ownPipes.findRefusal();
    return error === undefined ? undefined : { problem: "refused", error };
  }

  private watch({ pid }: Started, watched: Watched): Watch | undefined {
    watched.overflows = this.watches?.overflows;
    return this.watches?.add(`/proc/${pid}/fd/1`, ({ type }) => {
      if (type !== "change") return;
      watched.stdout = "written";
      this.watches?.retire(watched.watch);
    });
  }

  /** Works out whether the module wrote before the watch began. True if the module had not begun to run by then. */
  private lookBack(module: Started, watched: Watched, trigger: NewPayload | undefined): boolean {
    if (readIo(this.host, module.pid).writtenBytes < MIN_UNPACKED_BYTES) {
      watched.stdout = "empty";
      return true;
    }
    if (this.isStamped(module)) watched.stdout = "written_earlier";
    else if (this.ownPipes.kernelStampsWrites()) watched.stdout = "empty";
    else if (trigger && this.isNewborn(module, trigger)) watched.promptIn = trigger.parent.id;
    return watched.promptIn !== undefined;
  }

  /** Whether the pipe's mtime has moved since the module started, which a write does on some kernels. */
  private isStamped({ pid, stat }: Started): boolean {
    const { host } = this;
    const writtenMs = host.stat(`/proc/${pid}/fd/1`, { followLink: true })?.mtimeMs ?? 0;
    // The wall clock may have stepped since, so the pipes' own times count too.
    const startedMs = Math.max(readBootWallMs(host) + stat.startMs, readPipeBirthMs(host, pid) ?? writtenMs);
    return writtenMs > startedMs + CLOCK_SLACK_MS;
  }

  private isNewborn({ pid }: Started, { parent, name }: NewPayload): boolean {
    const info = attempt(() => this.host.stat(`${rootOf(pid)}${parent.pathInRoot}/${name}`));
    return parent.local && info !== undefined && this.host.wallMs() - info.birthtimeMs < NO_RESULT_WITHIN_MS;
  }

  private hasLostEvents({ stdout, watch, overflows }: Watched): boolean {
    return watch !== undefined && overflows !== this.watches?.overflows && (stdout === "empty" || stdout === "unknown");
  }

  private release(id: string): void {
    this.byId.get(id)?.watch?.close();
    this.byId.delete(id);
  }
}
