import { NEVER } from "../../model/scan.ts";

// The operator counts an error for each failed run, and also for reconciles that fail before or after the playbook.
// This file takes the failed runs away from that count.

/** The operator counts a failed run's error only after it has updated the resource's status, which can be slow. */
const FAILURE_MEMORY_MS = 60_000;
/** Longer than the operator's longest backoff, so that an error which repeats never counts as over. */
export const ERRORS_OVER_AFTER_MS = 20 * 60_000;

/** The errors of one Kind. */
export interface KindErrors {
  /** The operator's count at the last reading. */
  counted: number | undefined;
  /** Errors that a failed run may still explain, since the watchdog can learn of a run later than the operator. */
  pending: number;
  /** When each failed run that has explained no error yet was recorded. */
  failuresAt: readonly number[];
  /** All unexplained errors, and those since the last quiet time. */
  total: number;
  recent: number;
  lastAt: number;
}

export const NO_ERRORS: KindErrors = {
  counted: undefined,
  pending: 0,
  failuresAt: [],
  total: 0,
  recent: 0,
  lastAt: NEVER,
};

export function addFailure(errors: KindErrors, now: number): KindErrors {
  return { ...errors, failuresAt: [...errors.failuresAt.filter((at) => now - at < FAILURE_MEMORY_MS), now] };
}

/** `isSettled` says that every run which ended before the previous reading has been recorded. */
export function addReading(before: KindErrors, counted: number, isSettled: boolean, now: number): KindErrors {
  const open = before.pending + Math.max(0, counted - (before.counted ?? counted));
  const explained = Math.min(open, before.failuresAt.length);
  const unexplained = isSettled ? Math.max(0, before.pending - explained) : 0;
  const recent = now - before.lastAt < ERRORS_OVER_AFTER_MS ? before.recent : 0;
  return {
    counted,
    pending: open - explained - unexplained,
    failuresAt: before.failuresAt.slice(explained).filter((at) => now - at < FAILURE_MEMORY_MS),
    total: before.total + unexplained,
    recent: recent + unexplained,
    lastAt: unexplained > 0 ? now : before.lastAt,
  };
}
