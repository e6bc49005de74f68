import type { Task } from "../../ansible/artifacts/types.ts";
import type { Resource } from "../../ansible/resource.ts";
import type { RunResult } from "../../model/events.ts";

/** The operator starts a run at once if the resource changed during the last run. A reconcilePeriod is longer. */
export const BACK_TO_BACK_MS = 2000;
/** Start and end times are only this exact. Runs that overlap by more are side by side. */
const OVERLAP_MS = 250;
export const LOOPING_RUNS = 10;
/** The operator's backoff after n failures is 5 ms × 2ⁿ, up to this. */
const MAX_BACKOFF_MS = 1_000_000;
const FIRST_BACKOFF_MS = 5;
const OVERDUE_FACTOR = 1.5;
const OVERDUE_SLACK_MS = 60_000;
export const MAX_OVERDUE_MS = OVERDUE_FACTOR * MAX_BACKOFF_MS + OVERDUE_SLACK_MS;

/** A resource's latest runs that were alike: failures in a row, or successes back to back. */
export interface Streak {
  resource: Resource;
  failures: number;
  backToBack: number;
  /** The jobs of the latest runs that were back to back. */
  jobs: readonly string[];
  /** The tasks that changed in all of those jobs, once the resource is looping. */
  changedTasks: readonly Task[] | undefined;
  last: RunResult;
  endedWallMs: number;
  /** The longest wait for a retry. */
  longestGapMs: number | undefined;
}

export interface CountedRun {
  resource: Resource;
  result: RunResult;
  startedWallMs: number;
  endedWallMs: number;
  /** By how much the rest before the run may seem longer than it was. */
  slackMs: number;
  /** The runner's estimated start-up time, which `startedWallMs` includes. 0 if a scan saw the runner. */
  startupMs: number;
}

/** An unknown outcome neither adds to a streak nor ends it. */
export function extendStreak(last: Streak | undefined, run: CountedRun): Streak | undefined {
  const { resource, result, endedWallMs, slackMs, startupMs } = run;
  const wasRecreated = result.uid !== undefined && result.uid !== (last?.last.uid ?? result.uid);
  const before = wasRecreated ? undefined : last;
  if (result.outcome === "unknown") return before && { ...before, endedWallMs };
  const gapMs = run.startedWallMs - (before?.endedWallMs ?? 0);
  const fresh = { resource, failures: 0, backToBack: 0, jobs: [], changedTasks: undefined, last: result, endedWallMs };
  if (result.outcome !== "successful") {
    const longestGapMs = before?.failures ? Math.max(gapMs, before.longestGapMs ?? 0) : undefined;
    return { ...fresh, failures: (before?.failures ?? 0) + 1, longestGapMs };
  }
  // The start-up time is only an estimate, so it cannot show that two runs overlap.
  const overlapsLastRun = gapMs + startupMs <= -OVERLAP_MS;
  // A finalizer runs again only because the operator could not remove it, and that is no loop of the playbook's making.
  const isBackToBack = !result.finalizer && !overlapsLastRun && gapMs <= BACK_TO_BACK_MS + slackMs;
  const from = before?.backToBack && isBackToBack ? before : fresh;
  const jobs = [...from.jobs, ...(result.job ? [result.job] : [])].slice(-LOOPING_RUNS);
  return { ...fresh, backToBack: from.backToBack + 1, jobs, changedTasks: from.changedTasks, longestGapMs: undefined };
}

/** How long with no run, though a slot is free, ends the streak: the resource has come to rest, or was deleted. */
export function overdueAfterMs({ failures, longestGapMs, last }: Streak): number {
  if (failures === 0) return 2 * BACK_TO_BACK_MS;
  // The operator does not retry such a run, so the waits so far say nothing of the next.
  if (last.cause === "unreachable") return MAX_OVERDUE_MS;
  // Failures from before the watchdog started are not counted, so the observed waits say more than the count.
  const backoffMs =
    longestGapMs === undefined ? MAX_BACKOFF_MS : Math.max(FIRST_BACKOFF_MS * 2 ** failures, 2 * longestGapMs);
  return Math.min(MAX_OVERDUE_MS, OVERDUE_FACTOR * backoffMs + OVERDUE_SLACK_MS);
}
