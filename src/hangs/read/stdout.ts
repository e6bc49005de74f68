import type { Proc } from "../../ansible/command.ts";
import { MIN_UNPACKED_BYTES } from "../../ansible/payload.ts";
import type { WatchProblem } from "../../events/events.ts";
import { attempt, errorCode, isGone } from "../../host/errors.ts";
import type { Host, Watch } from "../../host/host.ts";
import { readBootWallMs } from "../../proc/clock.ts";
import { readPipe, readPipeBirthMs, writesTo } from "../../proc/fds.ts";
import { rootOf } from "../../proc/paths.ts";
import { readIo } from "../../proc/process.ts";
import { isAlive } from "../../proc/table.ts";
import type { Watches } from "../../proc/watches.ts";
import type { Stdout } from "../sample.ts";
import { OwnPipes } from "./own-pipes.ts";
import { CLOCK_SLACK_MS } from "./payloads.ts";
import type { NewPayload } from "./starts.ts";

/** A module takes longer than this from making its payload directory to its result: it compiles Ansible's utilities first. */
const NO_RESULT_WITHIN_MS = 50;

interface Watched {
  stdout: Stdout;
  watch?: Watch;
  /** The queue's count of overflows when the watch began. */
  overflows?: number;
  /** The errno with which the watch was refused. */
  refusal?: string;
  /** The watch began just as a payload directory appeared in the temporary directory with this id. */
  promptIn?: string;
}

/** Sees each module write to its stdout, through inotify on the pipe. That takes no byte from the pipe. */
export class StdoutWatcher {
  readonly ownPipes: OwnPipes;
  private readonly byModule = new Map<Proc, Watched>();
  private seenBySidecar: ReadonlyMap<number, Stdout> = new Map();

  /** With no `watches`, as for a command that looks once, it tells only what the pipe and the counters show now. */
  constructor(
    private readonly host: Host,
    private readonly watches: Watches | undefined,
  ) {
    this.ownPipes = new OwnPipes(host);
  }

  /** For a command, which has no watches: takes over what the sidecar has seen, by pid. */
  learn(seenBySidecar: ReadonlyMap<number, Stdout>): void {
    this.seenBySidecar = seenBySidecar;
  }

  has(module: Proc): boolean {
    return this.byModule.has(module);
  }

  /** Starts to watch a module, unless it is watched or has written. `reader` is the process that awaits its result. */
  attach(module: Proc, reader: Proc, trigger?: NewPayload): void {
    const known = this.byModule.get(module);
    if (known?.watch || known?.stdout === "written") return;
    const watched: Watched = { stdout: "unknown" };
    this.byModule.set(module, watched);
    if (readPipe(this.host, module.pid, 1) === undefined) return;
    try {
      watched.watch = this.watch(module, watched);
    } catch (error) {
      if (!isGone(error)) Object.assign(watched, { stdout: "unwatched", refusal: errorCode(error) });
      return;
    }
    let isReadersPipe = false;
    try {
      isReadersPipe = this.lookBack(module, reader, watched, trigger);
    } finally {
      if (!isReadersPipe) this.release(module);
    }
  }

  /** `tempDirId` is the directory into which the module unpacks, if that is known. */
  stateOf(module: Proc, tempDirId: string | undefined): Stdout {
    const watched = this.byModule.get(module);
    if (!watched) return "unknown";
    const learnt = this.seenBySidecar.get(module.pid) ?? "unknown";
    if (learnt === "written" || (learnt !== "unknown" && watched.stdout === "unknown")) return learnt;
    if (this.hasLostEvents(watched)) return "unwatched";
    const wasInTime = watched.stdout === "unknown" && tempDirId !== undefined && watched.promptIn === tempDirId;
    return wasInTime ? "empty" : watched.stdout;
  }

  releaseEnded(): void {
    for (const module of this.byModule.keys()) if (!isAlive(module)) this.release(module);
  }

  /** Why a write to some module's stdout would not be seen now. */
  findProblem(): WatchProblem | undefined {
    for (const watched of this.byModule.values()) {
      if (watched.refusal) return { problem: "refused", error: watched.refusal };
      if (this.hasLostEvents(watched)) return { problem: "overflow" };
    }
    const error = this.ownPipes.findRefusal();
    return error === undefined ? undefined : { problem: "refused", error };
  }

  private watch({ pid }: Proc, watched: Watched): Watch | undefined {
    watched.overflows = this.watches?.overflows;
    return this.watches?.add(`/proc/${pid}/fd/1`, (events) => {
      if (!events.some(({ type }) => type === "change")) return;
      watched.stdout = "written";
      watched.watch?.close();
    });
  }

  /** Works out whether the module wrote before the watch began. False if its stdout no longer leads to `reader`. */
  private lookBack(module: Proc, reader: Proc, watched: Watched, trigger: NewPayload | undefined): boolean {
    if (readIo(this.host, module.pid).writtenBytes < MIN_UNPACKED_BYTES) {
      watched.stdout = "empty";
    } else if (this.isStamped(module)) {
      watched.stdout = "written_earlier";
    } else if (this.ownPipes.kernelStampsWrites()) {
      watched.stdout = "empty";
    } else if (trigger && this.isNewborn(module, trigger)) {
      watched.promptIn = trigger.parent.id;
      return true;
    }
    return writesTo(this.host, module.pid, reader.pid);
  }

  /** Whether the pipe's mtime has moved since the module started, which a write does on some kernels. */
  private isStamped({ pid, stat }: Proc): boolean {
    const { host } = this;
    const writtenMs = host.stat(`/proc/${pid}/fd/1`, { followLink: true })?.mtimeMs ?? 0;
    // The wall clock may have stepped since, so the pipes' own times count too.
    const startedMs = Math.max(readBootWallMs(host) + stat.startMs, readPipeBirthMs(host, pid) ?? writtenMs);
    return writtenMs > startedMs + CLOCK_SLACK_MS;
  }

  private isNewborn({ pid }: Proc, { parent, name }: NewPayload): boolean {
    const info = attempt(() => this.host.stat(`${rootOf(pid)}${parent.pathInRoot}/${name}`));
    return parent.local && info !== undefined && this.host.wallMs() - info.birthtimeMs < NO_RESULT_WITHIN_MS;
  }

  private hasLostEvents({ stdout, watch, overflows }: Watched): boolean {
    return watch !== undefined && overflows !== this.watches?.overflows && (stdout === "empty" || stdout === "unknown");
  }

  private release(module: Proc): void {
    this.byModule.get(module)?.watch?.close();
    this.byModule.delete(module);
  }
}
