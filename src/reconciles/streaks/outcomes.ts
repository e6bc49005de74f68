import type { Ending, MissedRun, ResourceMetadata } from "../../ansible/artifacts/types.ts";
import { resourceKey } from "../../ansible/resource.ts";
import type { RunResult } from "../../model/events.ts";
import { type Effects, seconds } from "../../model/scan.ts";
import type { ClosedRun } from "../operator/oom-kills-and-exits.ts";
import { identify } from "../runs/run.ts";
import type { CountedRun } from "./streak.ts";

/** A run that has ended, whether a scan saw it or only its artifacts show it. */
export interface RunOutcome extends Omit<CountedRun, "resource"> {
  /** Undefined for a run that no scan saw. */
  runId: string | undefined;
  /** The run ended before the watchdog started, so it counts for a streak but is not logged. */
  isBeforeStart: boolean;
  /** The run is the last of its resource's missed runs, and this scan closes no other run of the resource. */
  isNewest: boolean;
}

/** The outcomes of one scan, each resource's in their order. Also logs the end of the stalls of these runs. */
export function collectOutcomes(
  closed: readonly ClosedRun[],
  missed: readonly MissedRun[],
  effects: Effects,
): RunOutcome[] {
  const closedKeys = new Set(closed.map(({ run }) => resourceKey(run.sample.resource)));
  const ofMissed = missed.map((run, index) => {
    const key = resourceKey(run.resource);
    const isNewest = resourceKey(missed[index + 1]?.resource) !== key && !closedKeys.has(key);
    return { ...fromMissed(run), isNewest };
  });
  const all = [...ofMissed, ...closed.map((run) => fromClosed(run, effects))];
  return missed.length > 0 ? all.sort((a, b) => a.endedWallMs - b.endedWallMs) : all;
}

function fromMissed(run: MissedRun): Omit<RunOutcome, "isNewest"> {
  const { resource, job, startedMs, endedMs, ending, facts, slackMs, startupMs, isBeforeStart } = run;
  const result = { resource, job, runSeconds: seconds(endedMs - startedMs), ...describeEnding(ending, facts) };
  return {
    result,
    startedWallMs: startedMs,
    endedWallMs: endedMs,
    slackMs,
    startupMs,
    runId: undefined,
    isBeforeStart,
  };
}

function fromClosed(closed: ClosedRun, effects: Effects): RunOutcome {
  const { run, answer } = closed;
  const result = describeResult(closed);
  if (run.loggedReasons.length > 0 && !closed.playbookAlive && !closed.diedWithOperator) {
    effects.events.push({ event: "stall_over", ...identify(run), outcome: result.outcome });
  }
  // A runner that is short of CPU takes seconds to exit after it has written its status.
  const endedWallMs = Math.max(answer?.ending.endedMs ?? closed.wallMs, closed.lastSeenWallMs);
  const { id: runId, startedWallMs } = run.sample;
  return { result, startedWallMs, endedWallMs, slackMs: 0, startupMs: 0, runId, isBeforeStart: false, isNewest: false };
}

function describeResult({ run, at, answer, cause, limitBytes, wasAborted }: ClosedRun): RunResult {
  const { ending = { outcome: "unknown" }, facts = run.facts } = answer ?? {};
  const identity = identify(run);
  const result = {
    ...identity,
    ...describeEnding(ending, facts),
    cause,
    limitBytes,
    runSeconds: seconds(at - run.startedAt),
    peakMemoryBytes: run.usage.peakMemoryBytes,
  };
  if (!wasAborted || ending.outcome === "successful") return result;
  const taskSeconds = seconds(at - run.progress.eventAt);
  return { ...result, outcome: "aborted", cause: undefined, task: identity.task ?? ending.task, taskSeconds };
}

function describeEnding(ending: Ending, facts: ResourceMetadata | undefined): Omit<RunResult, "runSeconds"> {
  const toSeconds = (ms: number | undefined): number | undefined => (ms === undefined ? undefined : seconds(ms));
  return {
    uid: facts?.uid,
    finalizer: facts?.finalizer,
    task: ending.task,
    outcome: ending.outcome,
    cause: ending.cause,
    taskSeconds: toSeconds(ending.taskQuietMs),
    taskTotalSeconds: toSeconds(ending.taskTotalMs),
  };
}
