import { chooseTempDir } from "../../ansible/modules/temp-dirs.ts";
import { isWrapperScript, shimPassesPipes, wasFedPayload } from "../../ansible/modules/wrapper.ts";
import type { Proc } from "../../ansible/processes/command-line.ts";
import type { ProcessIndex } from "../../ansible/processes/process-index.ts";
import { findLaunch, isMarkedLaunch, type Launched, mayRunModule } from "../../ansible/processes/roles.ts";
import type { RunTrees } from "../../ansible/processes/run-trees.ts";
import type { Connections } from "../../linux/caches/connections.ts";
import { isAlive } from "../../linux/caches/process-table.ts";
import { errorCode, isDenied, isGone } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";
import { readBootWallMs } from "../../linux/proc/clock.ts";
import { readIo, readThreadStatus, readWchan } from "../../linux/proc/process.ts";
import type { Modules } from "../module.ts";
import type { ModuleSample } from "../sample.ts";
import { readFamily } from "./family.ts";
import { type Candidate, Listings, PayloadCandidates } from "./payload-candidates.ts";
import type { ResultWatcher } from "./result-watcher.ts";

/** What is kept of a module between scans. An exec makes a new program, of which none of this holds. */
interface Known {
  id: string;
  command: Proc["command"];
  isWrapper: boolean | undefined;
  payloads: PayloadCandidates;
}

export interface ReadOptions {
  bootWallMs: number;
  youngSinceMs: number;
  hasStacks: boolean;
}

interface Reading {
  process: Proc;
  launched: Launched | undefined;
  known: Known;
  sample: ModuleSample;
}

/** Reads the evidence on every module. */
export class ModuleReader {
  private readonly known = new WeakMap<Proc, Known>();

  constructor(
    private readonly host: Host,
    private readonly processIndex: ProcessIndex,
    private readonly sources: { trees: RunTrees; connections: Connections; results: ResultWatcher },
    private readonly onError: (error: unknown) => void,
  ) {}

  idOf(process: Proc): string | undefined {
    return this.known.get(process)?.id;
  }

  /** The directories that exist, and that may be this module's payload directory. */
  candidatesOf(process: Proc): Candidate[] {
    return this.known.get(process)?.payloads.remaining() ?? [];
  }

  /** A module that started after `youngSinceMs` since boot, and has written nothing, is not read any further. */
  read(before: Modules, { bootWallMs, youngSinceMs, hasStacks }: ReadOptions): ModuleSample[] {
    // Once a module, always: a read that fails, or a parent that dies, must not pass for its exit.
    const isModule = (process: Proc): boolean =>
      this.known.get(process)?.command === process.command || mayRunModule(this.processIndex.table, process);
    // py-spy serves the modules in this order. By pid, the same ones would come last after every restart.
    const readings = [...this.processIndex.tasks]
      .filter(isModule)
      .sort((one, other) => one.stat.startMs - other.stat.startMs)
      .map((process) => this.readProcess(process, before.get(this.knownOf(process).id)?.sample, youngSinceMs));
    const listings = new Listings(this.host, bootWallMs);
    this.sources.results.update(listings.tempDirs, hasStacks);
    for (const reading of readings) {
      const { sample } = reading;
      this.readResult(reading, listings);
      const mayHaveFinished = sample.stdout !== "empty" && sample.payload.state === "gone";
      if (mayHaveFinished || before.get(sample.id)?.finishedAt !== undefined) this.readFamily(reading);
    }
    return readings.map(({ sample }) => sample);
  }

  /** Reads one module, its ancestors and its descendants anew, with no cache. Undefined if it is gone or has become another program. */
  readAgain({ id, pid }: ModuleSample): ModuleSample | undefined {
    const { processIndex, host } = this;
    const process = processIndex.table.get(pid);
    if (!process) return undefined;
    processIndex.refresh({ again: processIndex.ancestors(process), closely: processIndex.table.subtree(process) }, 0);
    if (!isAlive(process) || this.knownOf(process).id !== id) return undefined;
    const reading = this.readProcess(process, undefined, Number.POSITIVE_INFINITY);
    reading.known.payloads.forgetRuledOut();
    this.readResult(reading, new Listings(host, readBootWallMs(host)));
    this.sources.connections.forget(processIndex.table.subtree(process));
    this.readFamily(reading);
    return reading.sample;
  }

  private knownOf(process: Proc): Known {
    const last = this.known.get(process);
    if (last && last.command === process.command) return last;
    const id = last ? `${last.id}+` : process.id;
    const known = {
      id,
      command: process.command,
      isWrapper: undefined,
      payloads: new PayloadCandidates(this.host, process),
    };
    this.known.set(process, known);
    return known;
  }

  private readProcess(process: Proc, last: ModuleSample | undefined, youngSinceMs: number): Reading {
    const { host, processIndex } = this;
    const { pid, stat, command } = process;
    const known = this.knownOf(process);
    const file = command?.kind === "module_file" ? command : undefined;
    const { stdout } = this.sources.results;
    const launched = findLaunch(processIndex.table, process);
    const sample: ModuleSample = {
      id: known.id,
      pid,
      startMs: stat.startMs,
      name: file?.name,
      inScope: processIndex.inScope(process),
      runId: this.sources.trees.of(process)?.root.id,
      launch: undefined,
      readerPid: launched?.reader.pid,
      isWrapper: known.isWrapper,
      looksLikeModule: file !== undefined || isMarkedLaunch(processIndex.table, process),
      threads: stat.threads,
      cpuMs: stat.cpuMs,
      isFinalizing: !stat.handlesSigint,
      hasReapedChild: stat.hasReapedChild,
      unreadable: process.stale ? "read failed" : undefined,
      counters: undefined,
      stdout: "unknown",
      payload: { state: "unpacking" },
      family: undefined,
    };
    if (!sample.inScope) return { process, launched, known, sample };
    sample.unreadable ??= this.guard(() => {
      if (launched && shimPassesPipes(host, pid, launched)) {
        sample.launch = launched.launch;
        stdout.follow(process, launched.reader.pid);
      }
      if (stat.startMs > youngSinceMs && !last?.counters && stdout.stateOf(process, undefined) === "empty") return;
      sample.counters = { main: readThreadStatus(host, pid, pid), io: readIo(host, pid), wchan: readWchan(host, pid) };
      if (file) known.isWrapper ??= file.script !== undefined && isWrapperScript(host, pid, file.script);
    });
    return { process, launched, known, sample };
  }

  /** Reads the two signs of a result: the payload directory and stdout. */
  private readResult({ process, launched, known, sample }: Reading, listings: Listings): void {
    const { counters } = sample;
    const { results } = this.sources;
    const error = this.guard(() => {
      if (!counters || known.isWrapper === false) return;
      sample.payload = known.payloads.read(counters.io.writtenBytes, listings);
      if (known.isWrapper || sample.name !== undefined || !launched || sample.payload.state === "unpacking") return;
      const viaShell = (launched.shim ?? process).stat.ppid !== launched.reader.pid;
      if (sample.launch && wasFedPayload(this.host, process.pid, launched.reader.pid, viaShell)) known.isWrapper = true;
    });
    if (error !== undefined) sample.payload = { state: "unknown", error };
    const tempDir = chooseTempDir(known.payloads.tempDirs);
    if (tempDir) results.starts?.add(tempDir);
    sample.isWrapper = known.isWrapper;
    sample.stdout = results.stdout.stateOf(process, tempDir?.id);
  }

  private readFamily({ process, sample }: Reading): void {
    sample.unreadable ??= this.guard(() => {
      const members = this.processIndex.table.subtree(process);
      sample.family = readFamily(this.host, members, this.sources.connections.of(members));
    });
  }

  /** Returns the errno if `read` fails. */
  private guard(read: () => void): string | undefined {
    try {
      read();
      return undefined;
    } catch (error) {
      // Vanishing is normal, and a refusal shows in the verdict and in can_inspect.
      if (!isGone(error) && !isDenied(error)) this.onError(error);
      return errorCode(error);
    }
  }
}
