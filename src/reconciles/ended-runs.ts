import { readEnding } from "../ansible/artifacts/ending.ts";
import type { Ending } from "../ansible/artifacts/types.ts";
import { resourceKey } from "../ansible/resource.ts";
import type { Host } from "../linux/host.ts";
import { NEVER, seconds } from "../linux/time.ts";
import type { AffectedRun, RunIdentity, RunResult } from "../model/events.ts";
import type { Operator } from "./operator.ts";
import { identify, type Run } from "./run.ts";

// How a run ended comes from its artifacts. Only the operator's exit, an OOM kill and an abort leave no trace there.

/** An operator's exit or an OOM kill explains a run that was killed within this time of it, before or after. */
export const SAME_EVENT_MS = 5000;

/** A run whose runner has gone, until its end is logged. */
export interface VanishedRun {
  run: Run;
  goneWallMs: number;
}

export interface EndedRun {
  result: RunResult;
  startedWallMs: number;
  endedWallMs: number;
  /** The run as an inspection last saw it. Undefined for a run that only its artifacts show. */
  seen: Run | undefined;
  /** The operator whose exit cut the run off. */
  cutOffBy: Operator | undefined;
  /** `readHistories` sets this. */
  consecutiveFailures?: number;
}

interface EndFacts {
  ending: Ending;
  startedWallMs: number;
  /** When the run was first missed, or else when it last wrote. */
  endedWallMs: number;
  identity: RunIdentity & Pick<RunResult, "finalizer">;
  seen?: Run;
}

/**
 * Undefined for a run with no status while its operator's exit may still explain it. Blaming an OOM kill takes that kill
 * from its operator's list.
 */
export function concludeRun(facts: EndFacts, operators: readonly Operator[], wallMs: number): EndedRun | undefined {
  const { ending, startedWallMs, identity, seen } = facts;
  const endedWallMs = ending.endedMs ?? facts.endedWallMs;
  const own = operators.filter(({ process }) => !seen || process.id === seen.operatorId);
  const parents = ending.cause === "runner_killed" ? own.filter(({ role }) => role !== "job") : [];
  const killedWallMs = ending.failedMs ?? endedWallMs;
  // A run that no inspection saw, and that left no status, may have lived on until now.
  const killedByWallMs = seen || ending.endedMs !== undefined ? killedWallMs : wallMs;
  const isNear = (ms: number): boolean => ms >= killedWallMs - SAME_EVENT_MS && ms <= killedByWallMs + SAME_EVENT_MS;
  const cutOffBy = parents.find(({ exitedWallMs = NEVER }) => isNear(exitedWallMs));
  if (parents.length > 0 && wallMs < (cutOffBy?.exitedWallMs ?? endedWallMs) + SAME_EVENT_MS) return undefined;

  const outOfMemory = own.find((operator) => blameOomKill(operator, facts, isNear, cutOffBy === operator));
  const toSeconds = (ms: number | undefined): number | undefined => (ms === undefined ? undefined : seconds(ms));
  const result: RunResult = {
    ...identity,
    task: ending.task,
    outcome: ending.outcome,
    cause: outOfMemory ? "oom_kill" : cutOffBy ? "operator_died" : ending.cause,
    limitBytes: outOfMemory?.limitBytes,
    runSeconds: seconds(Math.max(0, endedWallMs - startedWallMs)),
    taskSeconds: toSeconds(ending.taskQuietMs),
    taskTotalSeconds: toSeconds(ending.taskTotalMs),
    attempts: ending.attempts,
    item: ending.item,
    peakMemoryBytes: seen?.peakMemoryBytes,
  };
  return { result, startedWallMs, endedWallMs, seen, cutOffBy };
}

/** Reads the end of each run that has vanished, oldest first. `open` are those that must wait for a later inspection. */
export async function concludeVanished(
  host: Host,
  vanished: readonly VanishedRun[],
  { operators, wallMs, wasAborted }: { operators: readonly Operator[]; wallMs: number; wasAborted(run: Run): boolean },
): Promise<{ ended: EndedRun[]; open: VanishedRun[] }> {
  const [ended, open]: [EndedRun[], VanishedRun[]] = [[], []];
  for (const one of vanished) {
    await host.yieldIfDue();
    const { run, goneWallMs } = one;
    const { artifacts, resource, startedWallMs, metadata } = run;
    // A resource's runs count in their order.
    if (resource && open.some((earlier) => resourceKey(earlier.run.resource) === resourceKey(resource))) {
      open.push(one);
      continue;
    }
    const ending: Ending = artifacts
      ? await readEnding(host, artifacts.path, resource !== undefined)
      : { outcome: "unknown" };
    const identity = { ...identify(run), finalizer: metadata?.finalizer };
    const facts = { ending, startedWallMs, endedWallMs: goneWallMs, identity, seen: run };
    const isAborted = wasAborted(run) && ending.outcome !== "successful";
    const end = concludeRun(facts, isAborted ? [] : operators, wallMs);
    if (end) ended.push(isAborted ? asAborted(end, run) : end);
    else open.push(one);
  }
  return { ended, open };
}

/** The runs that an OOM kill or the operator's exit has hit, for their records. */
export function describeAffected(ended: readonly EndedRun[]): AffectedRun[] {
  return ended.map(({ result: { resource, uid, job, task, peakMemoryBytes }, seen }) => ({
    resource,
    uid,
    job,
    task,
    memoryBytes: seen?.memoryBytes,
    peakMemoryBytes,
  }));
}

function asAborted(end: EndedRun, run: Run): EndedRun {
  const { eventWallMs = end.startedWallMs } = run.progress;
  const taskSeconds = seconds(Math.max(0, end.endedWallMs - eventWallMs));
  const task = run.taskState?.task ?? end.result.task;
  return { ...end, result: { ...end.result, outcome: "aborted", cause: undefined, task, taskSeconds } };
}

/** The kernel counts OOM kills and names no victim, so a kill is tied to a run that lost a process at that time. */
function blameOomKill(
  operator: Operator,
  { ending, seen }: EndFacts,
  isNear: (wallMs: number) => boolean,
  wasCutOff: boolean,
): boolean {
  if (operator.role === "job") {
    // A job keeps no events that would name a killed process, but it has its container to itself.
    const hasFailed = ending.outcome === "failed" || ending.outcome === "interrupted";
    const workerWallMs = seen
      ? seen.startedWallMs + seen.progress.workerStartMs - seen.root.stat.startMs
      : Number.POSITIVE_INFINITY;
    return hasFailed && (isNear(operator.lastOomWallMs) || workerWallMs <= operator.lastOomWallMs);
  }
  if (!ending.cause?.endsWith("_killed")) return false;
  // A container that dies of an OOM kill takes all its runs with it.
  if (wasCutOff) return isNear(operator.lastOomWallMs);
  const index = operator.unblamedOomWallMs.findIndex(isNear);
  if (index >= 0) operator.unblamedOomWallMs = operator.unblamedOomWallMs.toSpliced(index, 1);
  return index >= 0;
}
