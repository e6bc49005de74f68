import type { Phase } from "../model/events.ts";
import type { Policy } from "../model/policy.ts";
import type { Effects, Scan } from "../model/scan.ts";
import { awaitsAnswer, type Idle, recentWork, stepIdle } from "./idle.ts";
import { type MainThread, stepMainThread } from "./main-thread.ts";
import {
  type Decision,
  decide,
  type Evidence,
  findMissingProof,
  findOutOfScope,
  type GracePeriods,
  gracePeriodsFor,
} from "./rule.ts";
import type { ModuleSample } from "./sample.ts";
import { type StackReading, stackShows, stepStackReading } from "./stack-reading.ts";
import { requestTools } from "./tool-requests.ts";

// Gathers the evidence on each module from scan to scan, and puts it to the kill rule.

/** All that is known of one module, as of the last scan. */
export interface Module {
  sample: ModuleSample;
  mainThread: MainThread;
  reading: StackReading | undefined;
  idle: Idle | undefined;
  graces: GracePeriods;
  evidence: Evidence;
  decision: Decision;
  /** Since when the module is proven finished. */
  finishedAt: number | undefined;
}

export type Modules = ReadonlyMap<string, Module>;

export function stepModules(
  before: Modules,
  samples: readonly ModuleSample[],
  scan: Scan,
  policy: Policy,
  effects: Effects,
): Modules {
  const after = new Map<string, Module>();
  for (const sample of samples) {
    const module = stepModule(before.get(sample.id), sample, scan, policy);
    after.set(sample.id, module);
    requestTools(module, scan, effects);
  }
  return after;
}

export function stepModule(before: Module | undefined, sample: ModuleSample, scan: Scan, policy: Policy): Module {
  const graces = before?.graces ?? gracePeriodsFor(policy, sample.name);
  const mainThread = stepMainThread(before?.mainThread, sample, scan);
  const reading = stepStackReading(before?.reading, before?.sample ?? sample, sample, scan);
  const evidence = gatherEvidence(sample, reading, before?.evidence);
  const isFinished = !findOutOfScope(evidence) && !findMissingProof(evidence);
  const idle =
    isFinished && sample.family ? stepIdle(before?.idle, sample.family, mainThread.onFutex, scan) : undefined;
  if (idle) {
    evidence.work = recentWork(idle, scan.now, graces.stillMs / 2);
    evidence.awaitsAnswer = awaitsAnswer(idle);
    evidence.idleMs = Math.max(0, scan.now - idle.idleSince);
    evidence.stillMs = Math.max(0, scan.now - idle.stillSince);
  }
  return {
    sample,
    mainThread,
    reading,
    idle,
    graces,
    evidence,
    decision: decide(evidence, policy, scan.dryRun),
    finishedAt: isFinished ? (before?.finishedAt ?? scan.now) : undefined,
  };
}

/** Leaves out idleness, which takes two samples of a finished module. */
function gatherEvidence(sample: ModuleSample, reading: StackReading | undefined, last: Evidence | undefined): Evidence {
  const { name, family, stdout } = sample;
  return {
    name,
    underRootPid: sample.inScope,
    unreadable: sample.unreadable,
    launch: sample.launch,
    isWrapper: sample.isWrapper ?? (name === undefined && reading?.sawModule ? true : undefined),
    stack: stackShows(reading, sample),
    stdout: stdout === "unknown" && reading?.sawResultToCome ? "empty" : stdout,
    payload: sample.payload.state,
    isFinalizing: sample.isFinalizing,
    work: undefined,
    hasChildProgram: family?.hasChildProgram === true,
    hasForks: family !== undefined && family.forks.length > 0,
    hadChild: sample.hasReapedChild || family?.hasChild === true || last?.hadChild === true,
    hasTimer: reading?.hasTimer === true,
    awaitsAnswer: false,
    idleMs: 0,
    stillMs: 0,
  };
}

/** A Python that a plugin started is sampled too, but counts as a module only once there is evidence. */
export function isModule({ sample, evidence }: Module): boolean {
  return sample.inScope && (sample.looksLikeModule || evidence.isWrapper === true);
}

export function labelOf({ sample }: Module): string {
  return sample.name ?? "unknown";
}

export function phaseOf({ sample }: Module): Phase {
  return sample.isFinalizing ? "finalization" : "shutdown";
}
