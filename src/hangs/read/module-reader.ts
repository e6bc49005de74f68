import { chooseTempDir } from "../../ansible/modules/temp-dirs.ts";
import { isWrapperScript, shimPassesPipes, wasPipelined } from "../../ansible/modules/wrapper.ts";
import type { Proc } from "../../ansible/processes/command-line.ts";
import type { ProcessIndex } from "../../ansible/processes/process-index.ts";
import {
  findLaunch,
  hasAnsibleShell,
  hasKind,
  type Launch,
  type LaunchChain,
  mayRunModule,
} from "../../ansible/processes/roles.ts";
import type { RunTrees } from "../../ansible/processes/run-trees.ts";
import type { Connections } from "../../linux/caches/connections.ts";
import { isAlive } from "../../linux/caches/process-table.ts";
import { errorCode, isDenied, isGone } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";
import { readBootWallMs } from "../../linux/proc/clock.ts";
import { readIo, readThreadStatus, readWchan } from "../../linux/proc/process.ts";
import type { Module, Modules } from "../module.ts";
import type { ModuleSample } from "../sample.ts";
import { type Deferral, NO_DEFERRAL } from "./deferral.ts";
import { readFamily } from "./family.ts";
import { type Candidate, Listings, PayloadCandidates } from "./payload-candidates.ts";
import type { ResultWatcher } from "./result-watcher.ts";

/** What is kept of a module between scans. An exec starts a new program, which gets a new entry and a new id. */
interface CachedModule {
  id: string;
  command: Proc["command"];
  isWrapper?: boolean;
  /** A task's `timeout` ends the worker, after which nothing shows that Ansible started the module. */
  launched?: LaunchChain;
  payloads: PayloadCandidates;
}

interface ReadOptions {
  bootWallMs: number;
  deferral: Deferral;
  hasStacks: boolean;
}

interface ModuleReading {
  process: Proc;
  launched: LaunchChain | undefined;
  cached: CachedModule;
  sample: ModuleSample;
  /** Undefined if the payload directory is not to be read at this scan. */
  writtenBytes?: number;
}

/** A launch outlasts the module's reader. It ends if the reader lives on as another program, which may mind a kill. */
function rememberedLaunch(launched: LaunchChain | undefined): Launch | undefined {
  if (!launched) return undefined;
  const { launch, reader } = launched;
  return !isAlive(reader) || hasKind(reader, launch === "async" ? "async_wrapper" : "playbook") ? launch : undefined;
}

/** Reads the evidence on every module. */
export class ModuleReader {
  private readonly cache = new WeakMap<Proc, CachedModule>();

  constructor(
    private readonly host: Host,
    private readonly processIndex: ProcessIndex,
    private readonly sources: { trees: RunTrees; connections: Connections; results: ResultWatcher },
    private readonly onError: (error: unknown) => void,
  ) {}

  idOf(process: Proc): string | undefined {
    return this.cache.get(process)?.id;
  }

  /** The directories that exist, and that may be this module's payload directory. */
  candidatesOf(process: Proc): Candidate[] {
    return this.cache.get(process)?.payloads.remaining() ?? [];
  }

  read(
    before: Modules,
    { bootWallMs, deferral, hasStacks }: ReadOptions,
    tasks: Iterable<Proc> = this.processIndex.tasks,
  ): ModuleSample[] {
    // A module stays a module, so that a failed read or a dead parent is not mistaken for the module's exit.
    const isModule = (process: Proc): boolean =>
      this.cache.get(process)?.command === process.command || mayRunModule(this.processIndex.table, process);
    // py-spy reads the modules in this order. Sorted by pid, the same modules would come last after every restart.
    const readings = [...tasks]
      .filter(isModule)
      .sort((a, b) => a.stat.startMs - b.stat.startMs)
      .map((process) => this.readProcess(process, before.get(this.cacheOf(process).id), deferral));
    const listings = new Listings(this.host, bootWallMs);
    this.sources.results.update(listings.tempDirs, hasStacks);
    for (const reading of readings) {
      const { sample } = reading;
      this.readResult(reading, listings, before.get(sample.id)?.reading?.payload);
      const mayHaveFinished = sample.stdout !== "empty" && sample.payload.state === "gone";
      if (mayHaveFinished || before.get(sample.id)?.finishedAt !== undefined) this.readFamily(reading);
    }
    return readings.map(({ sample }) => sample);
  }

  /** Reads a module, its ancestors and its descendants with no cache. Undefined if the module has exited or exec'd. */
  readAgain({ id, pid }: ModuleSample, ownPayload: string | undefined): ModuleSample | undefined {
    const { processIndex, host } = this;
    const process = processIndex.table.get(pid);
    if (!process) return undefined;
    processIndex.refresh(
      { reread: processIndex.ancestors(process), rereadWithChildren: processIndex.table.subtree(process) },
      0,
    );
    if (!isAlive(process) || this.cacheOf(process).id !== id) return undefined;
    const reading = this.readProcess(process, undefined, NO_DEFERRAL);
    reading.cached.payloads.forgetRuledOut();
    this.readResult(reading, new Listings(host, readBootWallMs(host)), ownPayload);
    this.sources.connections.forget(processIndex.table.subtree(process));
    this.readFamily(reading);
    return reading.sample;
  }

  private cacheOf(process: Proc): CachedModule {
    const last = this.cache.get(process);
    if (last && last.command === process.command) return last;
    const id = last ? `${last.id}+` : process.id;
    const payloads = new PayloadCandidates(this.host, process);
    const cached = { id, command: process.command, payloads };
    this.cache.set(process, cached);
    return cached;
  }

  private readProcess(process: Proc, last: Module | undefined, deferral: Deferral): ModuleReading {
    const { host, processIndex } = this;
    const { pid, stat, command } = process;
    const cached = this.cacheOf(process);
    const file = command?.kind === "module_file" ? command : undefined;
    const { stdout } = this.sources.results;
    const launched = findLaunch(processIndex.table, process);
    const sample: ModuleSample = {
      id: cached.id,
      pid,
      startMs: stat.startMs,
      name: file?.name,
      inScope: processIndex.inScope(process),
      runId: this.sources.trees.of(process)?.root.id,
      launch: rememberedLaunch(cached.launched),
      readerPid: launched?.reader.pid,
      isWrapper: cached.isWrapper,
      looksLikeModule: file !== undefined || hasAnsibleShell(processIndex.table, process),
      threads: stat.threads,
      cpuMs: stat.cpuMs,
      isFinalizing: !stat.handlesSigint,
      hasReapedChild: stat.hasReapedChild,
      unreadable: process.stale ? "read failed" : undefined,
      stdout: "unknown",
      payload: { state: "unpacking" },
    };
    const reading: ModuleReading = { process, launched, cached, sample };
    if (!sample.inScope) return reading;
    sample.unreadable ??= this.tryRead(() => {
      if (launched && shimPassesPipes(host, pid, launched)) {
        sample.launch = launched.launch;
        stdout.attachAndConfirm(process, launched.reader.pid);
        cached.launched = launched;
      }
      if (last?.sample.counters && this.keepsLastReading(process, last, deferral)) {
        Object.assign(sample, { counters: last.sample.counters, payload: last.sample.payload });
        return;
      }
      const extent = last?.sample.counters ? "all" : this.chooseExtent(process, cached, deferral);
      if (extent === "nothing") return;
      const main = extent === "all" && readThreadStatus(host, pid, pid);
      const io = readIo(host, pid);
      if (main) sample.counters = { main, io, wchan: readWchan(host, pid) };
      reading.writtenBytes = io.writtenBytes;
      if (file) cached.isWrapper ??= file.script !== undefined && isWrapperScript(host, pid, file.script);
    });
    return reading;
  }

  /**
   * A module that has written nothing to stdout is never killed, so its counters only explain why its run waits.
   * The counters are cumulative, so the next reading still shows any work that the module did in between.
   */
  private keepsLastReading(process: Proc, { evidence, sample }: Module, deferral: Deferral): boolean {
    const isSilent = evidence.stdout === "empty" && this.sources.results.stdout.stateOf(process) === sample.stdout;
    return isSilent && sample.runId !== undefined && deferral.isBetweenWaitSamples(sample.runId);
  }

  /** How much of a module to read. "files" is the wrapper and the payload directory, which cannot wait. */
  private chooseExtent(process: Proc, { payloads }: CachedModule, deferral: Deferral): "nothing" | "files" | "all" {
    const { state, startMs } = process.stat;
    const { stdout } = this.sources.results;
    const tempDir = chooseTempDir(payloads.tempDirs);
    if (stdout.stateOf(process, tempDir?.id) !== "empty")
      return state !== "S" && stdout.hasJustWritten(process, deferral.exitingWithinMs) ? "nothing" : "all";
    if (startMs > deferral.youngSinceMs) return "nothing";
    if (startMs <= deferral.silentSinceMs) return "all";
    return tempDir ? "nothing" : "files";
  }

  /** Reads the two signs of a result: the payload directory and stdout. `ownPayload` is a name that a stack showed. */
  private readResult(reading: ModuleReading, listings: Listings, ownPayload: string | undefined): void {
    const { process, launched, cached, sample, writtenBytes } = reading;
    const { results } = this.sources;
    const error = this.tryRead(() => {
      if (writtenBytes === undefined || cached.isWrapper === false) return;
      sample.payload =
        ownPayload === undefined
          ? cached.payloads.read(writtenBytes, listings)
          : cached.payloads.readOwn(ownPayload, writtenBytes, listings);
      if (cached.isWrapper || sample.name !== undefined || !launched || sample.payload.state === "unpacking") return;
      const viaShell = (launched.shim ?? process).stat.ppid !== launched.reader.pid;
      if (sample.launch && wasPipelined(this.host, process.pid, launched.reader.pid, viaShell)) cached.isWrapper = true;
    });
    if (error !== undefined) sample.payload = { state: "unknown", error };
    const tempDir = chooseTempDir(cached.payloads.tempDirs);
    if (tempDir) results.tempDirs?.add(tempDir);
    sample.isWrapper = cached.isWrapper;
    sample.stdout = results.stdout.stateOf(process, tempDir?.id);
  }

  private readFamily({ process, sample }: ModuleReading): void {
    sample.unreadable ??= this.tryRead(() => {
      const { table } = this.processIndex;
      const members = table.subtree(process);
      sample.family = readFamily(this.host, members, this.sources.connections.of(members), table.unread);
    });
  }

  /** Returns the errno if `read` fails. */
  private tryRead(read: () => void): string | undefined {
    try {
      read();
      return undefined;
    } catch (error) {
      // A process that exits is normal, and a denied read shows in the verdict and in can_inspect.
      if (!isGone(error) && !isDenied(error)) this.onError(error);
      return errorCode(error);
    }
  }
}
