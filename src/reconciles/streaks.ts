import type { Task } from "../ansible/artifacts/types.ts";
import type { RunResult } from "../model/events.ts";
import type { EndedRun } from "./ended-runs.ts";

// A streak is a resource's latest runs that were alike: failures in a row, or successes back to back.

/** The operator starts a run at once if the resource changed during the last run. A reconcilePeriod is longer. */
const BACK_TO_BACK_MS = 2000;
/** Start and end times are only this exact. Runs that overlap by more are side by side. */
const OVERLAP_MS = 250;
export const LOOPING_RUNS = 10;
/** The operator's backoff after n failures is 5 ms × 2ⁿ, up to this. */
const MAX_BACKOFF_MS = 1_000_000;
const FIRST_BACKOFF_MS = 5;
const OVERDUE_FACTOR = 1.5;
const OVERDUE_SLACK_MS = 60_000;

export interface Streak {
  failures: number;
  /** The longest wait for a retry. */
  longestGapMs?: number;
  /** The resource seems to have been deleted, so its failures are not reported unless it fails again. */
  isOverdue?: boolean;
  backToBack: number;
  /** The jobs of the latest runs that were back to back. */
  jobs: readonly string[];
  /** The tasks that changed in all of those jobs, once the resource is looping. */
  changedTasks?: readonly Task[];
  /** How many of its Kind's errors no failed run explained when the runs began to come back to back. */
  errorsAtStart?: number;
  last: RunResult;
  endedWallMs: number;
  /** By how much a pause before or after the last run may seem longer than it was. */
  slackMs: number;
}

/** An unknown outcome neither adds to a streak nor ends it. */
export function extendStreak(last: Streak | undefined, run: EndedRun, slackMs: number): Streak | undefined {
  const { result, startedWallMs, endedWallMs } = run;
  const wasRecreated = result.uid !== undefined && result.uid !== (last?.last.uid ?? result.uid);
  const before = wasRecreated ? undefined : last;
  if (result.outcome === "unknown") return before && { ...before, endedWallMs };
  const gapMs = startedWallMs - (before?.endedWallMs ?? 0);
  const fresh: Streak = { failures: 0, backToBack: 0, jobs: [], last: result, endedWallMs, slackMs };
  if (result.outcome !== "successful") {
    const longestGapMs = before?.failures ? Math.max(gapMs, before.longestGapMs ?? 0) : undefined;
    return { ...fresh, failures: (before?.failures ?? 0) + 1, longestGapMs };
  }
  const isBackToBack = gapMs > -OVERLAP_MS && gapMs <= BACK_TO_BACK_MS + slackMs;
  // A finalizer runs again only because the operator could not remove it, and that is no loop of the playbook's making.
  const { backToBack, jobs, changedTasks, errorsAtStart } =
    before && isBackToBack && !result.finalizer ? before : fresh;
  const latestJobs = [...jobs, result.job ?? ""].slice(-LOOPING_RUNS);
  return { ...fresh, backToBack: backToBack + 1, jobs: latestJobs, changedTasks, errorsAtStart };
}

/** Whether a resource that succeeds has paused for this long, and so is not looping. */
export function hasComeToRest({ slackMs }: Streak, pausedMs: number): boolean {
  return pausedMs > 2 * BACK_TO_BACK_MS + slackMs;
}

/** Where the operator's list does not show a deletion, a retry that is clearly overdue is the only sign of one. */
export function isRetryOverdue({ failures, longestGapMs, last }: Streak, pausedMs: number): boolean {
  // The operator takes a run that reached no host for a success, and never retries it.
  if (last.cause === "unreachable") return false;
  // The artifacts may not reach back to the first failure, so the observed waits say more than the count.
  const backoffMs = Math.max(FIRST_BACKOFF_MS * 2 ** failures, 2 * (longestGapMs ?? 0));
  return pausedMs > OVERDUE_FACTOR * Math.min(MAX_BACKOFF_MS, backoffMs) + OVERDUE_SLACK_MS;
}

/** Successful runs also come back to back when the operator fails after each, as in updating the status. That is no loop. */
export function isRetriedAfterErrors({ backToBack, errorsAtStart }: Streak, errors: number): boolean {
  return backToBack > 1 && errors - (errorsAtStart ?? errors) >= Math.max(2, backToBack / 2);
}
