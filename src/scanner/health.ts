import type { AccessProblem, WatchProblem } from "../model/events.ts";
import type { Effects } from "../model/scan.ts";
import { mayBeOperatorDown } from "./access-check.ts";
import type { DryRunReading } from "./dry-run.ts";

// Problems with the watchdog's own access are reported when they change, and not at every scan.

/** A native sidecar starts before the other containers, and ends after them. */
const ALONE_AFTER_MS = 10_000;

export interface Health {
  problem?: AccessProblem;
  /** Since when the watchdog has had one access problem or another. */
  since?: number;
  /** The keys of the problems that were reported since then. */
  reported: readonly string[];
  dryRun: DryRunReading;
  watchProblem?: WatchProblem;
  /** The kernel does not name a wait on a lock in /proc/PID/wchan. */
  lacksLockWaits?: boolean;
}

export type HealthSample = Pick<Health, "problem" | "dryRun" | "watchProblem" | "lacksLockWaits">;

export const HEALTHY: Health = { reported: [], dryRun: { on: false } };

export function stepHealth(before: Health, sample: HealthSample, now: number, effects: Effects): Health {
  const { problem, dryRun, watchProblem, lacksLockWaits } = sample;
  const { on, file, trouble } = dryRun;
  const hasChanged = on !== before.dryRun.on || (trouble !== undefined && trouble !== before.dryRun.trouble);
  if (file !== undefined && hasChanged) effects.events.push({ event: "dry_run", dryRun: on, file, trouble });
  if (watchProblem && !before.watchProblem) effects.events.push({ event: "cannot_see_results", ...watchProblem });
  if (lacksLockWaits && !before.lacksLockWaits) effects.events.push({ event: "cannot_see_lock_waits" });
  const abilities = { dryRun, watchProblem, lacksLockWaits };
  if (!problem) {
    if (before.reported.length > 0) effects.events.push({ event: "sighted" });
    return { ...HEALTHY, ...abilities };
  }
  const health = { problem, since: before.since ?? now, reported: before.reported, ...abilities };
  // A denial is reported once per owner, and not for each new run of an operator that cannot be read.
  const key = problem.problem === "denied" ? `${problem.owner?.uid}:${problem.owner?.gid}` : problem.problem;
  const isOperatorAbsent = problem.problem === "alone" ? problem.shared : mayBeOperatorDown(problem);
  const mayBeTransient = isOperatorAbsent && now - health.since < ALONE_AFTER_MS;
  if (mayBeTransient) effects.scanWithin(health.since + ALONE_AFTER_MS - now);
  if (mayBeTransient || before.reported.includes(key)) return health;
  effects.events.push({ event: "blind", cause: problem });
  return { ...health, reported: [...before.reported, key] };
}
