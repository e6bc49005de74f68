import { kindKey, type Resource, resourceKey } from "../../ansible/resource.ts";
import type { Effects, Scan } from "../../model/scan.ts";
import { isDeleted } from "../operator/resource-list.ts";
import { currentList, isFull, type Workload } from "../operator/workload.ts";
import type { RunOutcome } from "./outcomes.ts";
import { extendStreak, LOOPING_RUNS, MAX_OVERDUE_MS, overdueAfterMs, type Streak } from "./streak.ts";

export const MAX_STREAKS = 200;
const MIN_SCAN_DELAY_MS = 1000;

interface LiveStreak extends Streak {
  /** The last time at which the resource had a run, or had to wait for a slot. */
  busyAt: number;
  /** While `changedTasks` is being read: the id of the run beside whose artifacts the earlier ones are found. */
  changesRunId: string | undefined;
  /** How many of its Kind's errors no failed run explained when the streak began. */
  errorsAtStart: number;
}

/** By `resourceKey`. */
export type LiveStreaks = ReadonlyMap<string, LiveStreak>;

interface Runs {
  outcomes: readonly RunOutcome[];
  /** The runs that hold a slot, or whose outcome has not been logged yet. */
  running: readonly { resource: Resource | undefined; startedWallMs: number }[];
  workload: Workload;
}

export function stepStreaks(before: LiveStreaks, runs: Runs, scan: Scan, effects: Effects): LiveStreaks {
  const after = new Map(before);
  for (const outcome of runs.outcomes) recordOutcome(after, outcome, runs, scan, effects);
  const running = new Set(runs.running.map(({ resource }) => resourceKey(resource)));
  const list = currentList(runs.workload);
  for (const [key, last] of after) {
    const waitsForSlot = last.failures > 0 && isFull(runs.workload.slots.get(kindKey(last.resource)));
    const isBusy = running.has(key) || waitsForSlot;
    // The operator retries every resource that it lists, so its backoff need not be estimated.
    const leftMs = last.busyAt + (last.failures > 0 && list ? MAX_OVERDUE_MS : overdueAfterMs(last)) - scan.now;
    const isOver = (list && isDeleted(list, key, last.endedWallMs)) || isRetriedAfterErrors(last, runs.workload);
    if (isOver || (leftMs <= 0 && !isBusy && !last.changesRunId)) {
      after.delete(key);
      continue;
    }
    const streak = emitLooping(last, scan, effects);
    after.set(key, isBusy ? { ...streak, busyAt: scan.now } : streak);
    // Without a minimum delay, each streak of a busy operator would cost a scan of its own.
    if (!isBusy) effects.scanWithin(Math.max(leftMs, MIN_SCAN_DELAY_MS));
  }
  if (after.size <= MAX_STREAKS) return after;
  // A crowd of single runs must not push out a real loop.
  const length = ({ failures, backToBack }: LiveStreak): number => failures || backToBack - 1;
  return new Map([...after].sort(([, a], [, b]) => length(b) - length(a) || b.busyAt - a.busyAt).slice(0, MAX_STREAKS));
}

function recordOutcome(
  streaks: Map<string, LiveStreak>,
  outcome: RunOutcome,
  runs: Runs,
  scan: Scan,
  effects: Effects,
): void {
  const { result, runId, isBeforeStart } = outcome;
  const { resource } = result;
  const key = resourceKey(resource);
  const last = streaks.get(key);
  const streak = resource && extendStreak(last, { ...outcome, resource });
  if (streak) {
    const startsLooping = streak.backToBack >= LOOPING_RUNS && !streak.changedTasks;
    // A run from the artifacts ended some time ago, and the resource has rested since, until now or its next run.
    const next = runs.running.find((run) => resourceKey(run.resource) === key);
    const restedMs = (next?.startedWallMs ?? scan.wallMs) - outcome.endedWallMs - outcome.slackMs;
    streaks.set(key, {
      ...streak,
      busyAt: scan.now - (runId === undefined ? Math.max(0, restedMs) : 0),
      changesRunId: startsLooping ? (runId ?? key) : undefined,
      errorsAtStart: last && streak.backToBack > 1 ? last.errorsAtStart : countErrors(resource, runs.workload),
    });
    const isStaleLoop = outcome.isNewest && streak.failures === 0 && restedMs > overdueAfterMs(streak);
    if (isStaleLoop) streaks.delete(key);
  }
  if (isBeforeStart) return;
  const failed = result.outcome !== "successful" && result.outcome !== "unknown";
  if (failed) effects.events.push({ event: "run_failed", ...result, consecutiveFailures: streak?.failures });
  else effects.events.push({ event: "run_ended", ...result });
}

function countErrors(resource: Resource, { errors }: Workload): number {
  const { total = 0, pending = 0 } = errors.get(kindKey(resource)) ?? {};
  return total + pending;
}

/** Successful runs also come back to back when the operator fails after each, as in updating the status. That is no loop. */
function isRetriedAfterErrors({ resource, backToBack, errorsAtStart }: LiveStreak, workload: Workload): boolean {
  return backToBack > 1 && countErrors(resource, workload) - errorsAtStart >= Math.max(2, backToBack / 2);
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
