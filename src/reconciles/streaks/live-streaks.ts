import { kindKey, type Resource, resourceKey } from "../../ansible/resource.ts";
import type { RunResult } from "../../model/events.ts";
import { type Effects, type Scan, seconds } from "../../model/scan.ts";
import type { ClosedRun } from "../operator/oom-kills-and-exits.ts";
import { findFullKinds, type Operator } from "../operator/operator.ts";
import { identify } from "../runs/run.ts";
import { extendStreak, LOOPING_RUNS, overdueAfterMs, type Streak } from "./streak.ts";

export const MAX_STREAKS = 200;
const MIN_SCAN_DELAY_MS = 1000;

interface LiveStreak extends Streak {
  /** The last time at which the resource had a run, or had to wait for a slot. */
  busyAt: number;
  /** While `changedTasks` is being read: the id of the run beside whose artifacts the earlier ones are found. */
  changesRunId: string | undefined;
}

/** By `resourceKey`. */
export type LiveStreaks = ReadonlyMap<string, LiveStreak>;

interface Runs {
  closed: readonly ClosedRun[];
  /** The resources with a run that holds a slot, or whose outcome has not been logged yet. */
  running: readonly Resource[];
  operators: Iterable<Operator>;
}

export function stepStreaks(before: LiveStreaks, runs: Runs, scan: Scan, effects: Effects): LiveStreaks {
  const after = new Map(before);
  for (const closed of runs.closed) recordOutcome(after, closed, scan, effects);
  const running = new Set(runs.running.map(resourceKey));
  const fullKinds = findFullKinds(runs.operators, runs.running);
  for (const [key, last] of after) {
    const streak = emitLooping(last, scan, effects);
    const waitsForSlot = streak.failures > 0 && fullKinds.has(kindKey(streak.resource));
    const leftMs = streak.busyAt + overdueAfterMs(streak) - scan.now;
    if (running.has(key) || waitsForSlot || streak.changesRunId) after.set(key, { ...streak, busyAt: scan.now });
    else if (leftMs <= 0) after.delete(key);
    else {
      after.set(key, streak);
      // Without a minimum delay, each streak of a busy operator would cost a scan of its own.
      effects.scanWithin(Math.max(leftMs, MIN_SCAN_DELAY_MS));
    }
  }
  if (after.size <= MAX_STREAKS) return after;
  // A crowd of single runs must not push out a real loop.
  const length = ({ failures, backToBack }: LiveStreak): number => failures || backToBack - 1;
  return new Map([...after].sort(([, a], [, b]) => length(b) - length(a) || b.busyAt - a.busyAt).slice(0, MAX_STREAKS));
}

function recordOutcome(streaks: Map<string, LiveStreak>, closed: ClosedRun, scan: Scan, effects: Effects): void {
  const { sample, loggedReasons } = closed.run;
  const { resource, startedWallMs } = sample;
  const result = describeResult(closed);
  if (loggedReasons.length > 0 && !closed.playbookAlive && !closed.diedWithOperator) {
    effects.events.push({ event: "stall_over", ...identify(closed.run), outcome: result.outcome });
  }
  const key = resourceKey(resource);
  // A runner that is short of CPU takes seconds to exit after it has written its status.
  const endedWallMs = Math.max(closed.answer?.ending.endedMs ?? closed.wallMs, closed.lastSeenWallMs);
  const streak = resource && extendStreak(streaks.get(key), { resource, result, startedWallMs, endedWallMs });
  if (streak) {
    const startsLooping = streak.backToBack >= LOOPING_RUNS && !streak.changedTasks;
    streaks.set(key, { ...streak, busyAt: scan.now, changesRunId: startsLooping ? sample.id : undefined });
  }
  const failed = result.outcome !== "successful" && result.outcome !== "unknown";
  if (failed) effects.events.push({ event: "run_failed", ...result, consecutiveFailures: streak?.failures });
  else effects.events.push({ event: "run_ended", ...result });
}

function describeResult({ run, at, answer, cause }: ClosedRun): RunResult {
  const { ending = { outcome: "unknown" }, facts } = answer ?? {};
  const aborted = run.abort === "sent" && ending.outcome !== "successful";
  const toSeconds = (ms: number | undefined): number | undefined => (ms === undefined ? undefined : seconds(ms));
  const identity = identify(run);
  return {
    ...identity,
    uid: run.uid ?? facts?.uid,
    task: aborted ? (identity.task ?? ending.task) : ending.task,
    outcome: aborted ? "aborted" : ending.outcome,
    cause: aborted ? undefined : cause,
    runSeconds: seconds(at - run.startedAt),
    taskSeconds: toSeconds(aborted ? at - run.progress.eventAt : ending.taskQuietMs),
    taskTotalSeconds: toSeconds(ending.taskTotalMs),
    finalizer: facts?.finalizer,
    peakMemoryBytes: run.usage.peakMemoryBytes,
  };
}

function emitLooping(streak: LiveStreak, scan: Scan, effects: Effects): LiveStreak {
  const { changesRunId, resource, last, jobs, backToBack } = streak;
  if (changesRunId === undefined) return streak;
  const changedTasks = scan.answers.changes.get(changesRunId);
  if (!changedTasks) {
    effects.requests.push({ kind: "changes", id: changesRunId, jobs });
    return streak;
  }
  effects.events.push({ event: "looping", resource, uid: last.uid, job: last.job, runs: backToBack, changedTasks });
  return { ...streak, changedTasks, changesRunId: undefined };
}
