import { type Proc, ProcessTable } from "../ansible/process-table.ts";
import {
  findLaunch,
  hasKind,
  isWrapperScript,
  type LaunchChain,
  looksLikeModule,
  moduleName,
  shimPassesPipes,
  wasPipelined,
} from "../ansible/roles.ts";
import { errnoError, errorCode, type Host, isDenied, isGone } from "../linux/host.ts";
import { readIo, readWchan } from "../linux/proc.ts";
import { readConnections, type SocketFacts } from "../linux/sockets.ts";
import { NEVER, type ObservedClock } from "../linux/time.ts";
import type { HangIdentity, HangOutcome, HangPlan, Phase } from "../model/events.ts";
import type { Policy } from "../model/policy.ts";
import { describeIdleness, followIdleness, readFamily } from "./idle.ts";
import { chooseTempDir, Listings, type Payload, PayloadCandidates } from "./payload.ts";
import { type Decision, decide, type Evidence, findMissingProof, findOutOfScope, gracePeriodsFor } from "./rule.ts";
import { haveSameSigns, type StackSubject, stackShows } from "./stack-reading.ts";
import type { Stdout, StdoutWatcher } from "./watches.ts";

// Reads the evidence that the kill rule takes. Each call of `readEvidence` reads all of it afresh, except for:
//   - the watch on stdout, which has run since the module was found;
//   - the stack and the traffic, which the loop has awaited before the call;
//   - how the module was launched, whether it is a wrapper, and which payload directories may be its own. These were
//     read when they first could be, because what shows them may be gone later;
//   - whether it is under --root-pid, whether it has ever had a child, and the lasting facts in `StackReading`;
//   - since when it has been idle, which `followIdleness` carries from one reading to the next.

/** A process that may be a module, and what the hang loop remembers of it. */
export interface Module extends StackSubject {
  /** The process as of `readAt`. */
  process: Proc;
  foundAt: number;
  /** Its argv, or its shell's, is that of a module. A Python that a plugin has started is followed too. */
  looksLikeModule: boolean;
  /** How Ansible started the module. It is remembered, as nothing shows it once a task's `timeout` ends the worker. */
  launched: LaunchChain | undefined;
  /** The worker or async wrapper that reads the module's output, while that process lives. */
  readerPid: number | undefined;
  payloads: PayloadCandidates;
  payload: Payload;
  decision: Decision;
  /** Whether the module would be killed if it were hung, or spared by --exclude-module or by dry run. */
  plan: HangPlan;
  cure: Cure;
}

/** What has been logged of a module's hang, and whether the sidecar or a command has signalled it. */
export interface Cure {
  /** The phase for which the start of a grace period was reported. */
  phase?: Phase;
  /** The last record that was logged. The outcome repeats its identity, as the run is at its next task by then. */
  logged?: HangIdentity;
  /** Since when the module had been idle at its first record. */
  hungSince?: number;
  signalledAt?: number;
  /** No attempt to signal the module begins before this time. */
  retryAt: number;
  /** The outcomes reported so far, so that none is reported twice. */
  outcomes: HangOutcome[];
}

interface EvidenceSources {
  host: Host;
  clock: ObservedClock;
  stdout: StdoutWatcher;
  onError(error: unknown): void;
}

export function createModule(
  host: Host,
  settings: Policy,
  process: Proc,
  underRootPid: boolean,
  foundAt: number,
): Module {
  const name = moduleName(process);
  const evidence: Evidence = { ...NO_EVIDENCE, name, underRootPid };
  return {
    process,
    foundAt,
    readAt: undefined,
    graces: gracePeriodsFor(settings, name),
    looksLikeModule: name !== undefined,
    launched: undefined,
    readerPid: undefined,
    payloads: new PayloadCandidates(host, process),
    payload: { state: "unpacking" },
    wchan: "",
    signs: { stdout: "unknown", payload: "unpacking", isFinalizing: false, since: foundAt },
    stackReading: undefined,
    idle: undefined,
    evidence,
    decision: decide(evidence, settings, true),
    plan: "dry_run",
    cure: { retryAt: NEVER, outcomes: [] },
  };
}

/**
 * Sets the `evidence` of each module. `sockets` is what ss has just said of the one module that is given with it.
 * Returns the modules that have exited, and those that an exec has replaced.
 */
export function readEvidence(
  sources: EvidenceSources,
  modules: readonly Module[],
  sockets?: SocketFacts,
): { ended: Module[]; replaced: Module[] } {
  const { host, clock } = sources;
  const now = clock.now();
  const table = new ProcessTable(host);
  const [ended, replaced, live]: [Module[], Module[], Module[]] = [[], [], []];
  const writtenBytes = new Map<Module, number | undefined>();
  for (const module of modules) {
    const { name, underRootPid, isWrapper, hadChild } = module.evidence;
    module.evidence = { ...NO_EVIDENCE, name, underRootPid, isWrapper, hadChild };
    const fate = tryRead(sources, module, () => readFate(table, module)) ?? "unreadable";
    if (fate === "ended") ended.push(module);
    else if (fate === "replaced") replaced.push(module);
    else live.push(module);
    if (fate === "lives")
      writtenBytes.set(
        module,
        tryRead(sources, module, () => readProcess(sources, table, module)),
      );
  }

  // Every count of written bytes is older than the listings, so a module that has unpacked has its directory in them.
  const listings = new Listings(host);
  const families = new Map<Module, Proc[] | undefined>();
  for (const module of live) {
    readSignsOfResult(sources, module, writtenBytes.get(module), listings, now);
    const mayHaveFinished = isProvenFinished(module.evidence) || module.evidence.payload === "gone";
    if (mayHaveFinished)
      families.set(
        module,
        tryRead(sources, module, () => table.subtree(module.process)),
      );
  }

  const finished = live.filter(({ evidence }) => isProvenFinished(evidence));
  const connectionsOf = readConnections(
    host,
    finished.flatMap((module) => families.get(module) ?? []).map(({ pid }) => pid),
  );
  for (const module of live) {
    const members = families.get(module) ?? [];
    module.evidence.hadChild ||= members.length > 1;
    const family = finished.includes(module)
      ? tryRead(sources, module, () => readFamily(host, members, connectionsOf))
      : undefined;
    module.idle =
      family && followIdleness(module.idle, family, { pid: module.process.pid, now, endedAt: clock.now(), sockets });
    if (module.idle) Object.assign(module.evidence, describeIdleness(module.idle, module.graces, now));
    module.readAt = now;
  }
  return { ended, replaced };
}

function stdoutOf(watcher: StdoutWatcher, { process, payloads }: Module): Stdout {
  return watcher.stateOf(process, chooseTempDir(payloads.tempDirs)?.id);
}

const NO_EVIDENCE: Omit<Evidence, "name" | "underRootPid"> = {
  unreadable: undefined,
  launch: undefined,
  isWrapper: undefined,
  stack: "nothing",
  stdout: "unknown",
  payload: "unpacking",
  isFinalizing: false,
  work: undefined,
  hasChildProgram: false,
  hasForks: false,
  hadChild: false,
  hasTimer: false,
  awaitsAnswer: false,
  idleMs: 0,
  stillMs: 0,
};

export function isProvenFinished(evidence: Evidence): boolean {
  return !findOutOfScope(evidence) && !findMissingProof(evidence);
}

/** A read that fails makes the module unreadable, which closes the first gate. */
function tryRead<T>({ onError }: EvidenceSources, { evidence }: Module, read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    evidence.unreadable ??= errorCode(error);
    // A process that exits is normal, and a denied read shows in the verdict and in can_inspect.
    if (!isGone(error) && !isDenied(error)) onError(error);
    return undefined;
  }
}

function readFate(table: ProcessTable, module: Module): "lives" | "ended" | "replaced" {
  const process = table.findAlive(module.process);
  if (!process) return "ended";
  // An exiting process has lost its argv. One that was signalled is followed until it is gone.
  if (process.stat.exiting) {
    if (module.cure.signalledAt === undefined) return "ended";
    throw errnoError("ESRCH", "the module is exiting");
  }
  const programOf = ({ stat, command }: Proc): string => `${stat.argvAt} ${JSON.stringify(command)}`;
  if (programOf(process) !== programOf(module.process)) return "replaced";
  module.process = process;
  return "lives";
}

/**
 * Reads what the scope gate needs. Returns how many bytes the module has written to all its files, except at the first
 * reading of a module whose stdout is empty.
 */
function readProcess({ host, stdout }: EvidenceSources, table: ProcessTable, module: Module): number | undefined {
  const { process, evidence } = module;
  const { pid, stat, command } = process;
  evidence.isFinalizing = !stat.handlesSigint;
  evidence.hadChild ||= stat.hasReapedChild;
  module.looksLikeModule ||= looksLikeModule(table, process);

  const chain = module.launched ? undefined : findLaunch(table, process);
  if (chain && shimPassesPipes(host, pid, chain)) module.launched = chain;
  const reader = module.launched && table.findAlive(module.launched.reader);
  module.readerPid = reader?.pid;
  if (reader) stdout.attachAndConfirm(process, reader.pid);
  // The launch still counts once the reader has exited. It does not count if the reader has become another program,
  // which may not ignore the module's exit status.
  if (!reader || hasKind(reader, "playbook") || hasKind(reader, "async_wrapper"))
    evidence.launch = module.launched?.launch;

  if (command?.kind === "module_file")
    evidence.isWrapper ??= command.script !== undefined && isWrapperScript(host, pid, command.script);
  // Most modules end before anything more of them matters.
  if (module.readAt === undefined && stdoutOf(stdout, module) === "empty") return undefined;
  module.wchan = readWchan(host, pid);
  return readIo(host, pid).writtenBytes;
}

/** Reads what the proof gate needs: the payload directory, and after it the watch on stdout. */
function readSignsOfResult(
  sources: EvidenceSources,
  module: Module,
  writtenBytes: number | undefined,
  listings: Listings,
  now: number,
): void {
  const { process, evidence, payloads, stackReading, launched } = module;
  try {
    if (writtenBytes === undefined || evidence.isWrapper === false) module.payload = { state: "unpacking" };
    else if (stackReading?.payload === undefined) module.payload = payloads.read(writtenBytes, listings);
    else module.payload = payloads.readOwn(stackReading.payload, writtenBytes, listings);
    if (launched?.launch === "pipelined" && module.payload.state !== "unpacking" && module.readerPid !== undefined)
      evidence.isWrapper ??= wasPipelined(sources.host, process, launched) || undefined;
  } catch (error) {
    module.payload = { state: "unknown", error: errorCode(error) };
    if (!isGone(error) && !isDenied(error)) sources.onError(error);
  }
  if (evidence.name === undefined && stackReading?.sawModule) evidence.isWrapper = true;

  const signs = {
    stdout: stdoutOf(sources.stdout, module),
    payload: module.payload.state,
    isFinalizing: evidence.isFinalizing,
  };
  if (!evidence.unreadable && !haveSameSigns(signs, module.signs)) module.signs = { ...signs, since: now };
  evidence.payload = signs.payload;
  evidence.stdout = signs.stdout === "unknown" && stackReading?.sawResultToCome ? "empty" : signs.stdout;
  evidence.stack = stackShows(stackReading, signs);
  evidence.hasTimer = stackReading?.hasTimer === true;
}
