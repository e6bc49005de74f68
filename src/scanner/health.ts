import type { AccessProblem, WatchProblem } from "../model/events.ts";
import type { Effects, Scan } from "../model/scan.ts";

// What is wrong with the watchdog's own situation is told when it changes, and not at every scan.

/** A native sidecar starts before the other containers, and ends after them. */
const ALONE_AFTER_MS = 10_000;

export interface DryRunReading {
  on: boolean;
  /** Set if --dry-run-file decides. `trouble` says what is wrong with it. */
  file?: string;
  trouble?: string;
}

export interface Health {
  problem: AccessProblem | undefined;
  /** Since when it has had any. */
  since: number | undefined;
  /** The problems told since it was last able to see. */
  told: readonly string[];
  dryRun: DryRunReading;
  watchProblem: WatchProblem | undefined;
}

export const HEALTHY: Health = {
  problem: undefined,
  since: undefined,
  told: [],
  dryRun: { on: false },
  watchProblem: undefined,
};

export function stepHealth(
  before: Health,
  {
    problem,
    dryRun,
    watchProblem,
    scan: { now },
  }: Pick<Health, "problem" | "dryRun" | "watchProblem"> & { scan: Scan },
  effects: Effects,
): Health {
  const { on, file, trouble } = dryRun;
  if (file !== undefined && (on !== before.dryRun.on || (trouble !== undefined && trouble !== before.dryRun.trouble))) {
    effects.events.push({ event: "dry_run", dryRun: on, file, trouble });
  }
  if (watchProblem && !before.watchProblem) effects.events.push({ event: "cannot_see_results", ...watchProblem });
  if (!problem) {
    if (before.told.length > 0) effects.events.push({ event: "sighted" });
    return { ...HEALTHY, dryRun, watchProblem };
  }
  const health = { problem, since: before.since ?? now, told: before.told, dryRun, watchProblem };
  // Once per fix, and not for each new run of an operator that we cannot read.
  const key = problem.problem === "denied" ? `${problem.owner?.uid}:${problem.owner?.gid}` : problem.problem;
  const mayPass = problem.problem === "alone" && problem.shared && now - health.since < ALONE_AFTER_MS;
  if (mayPass) effects.scanWithin(health.since + ALONE_AFTER_MS - now);
  if (mayPass || before.told.includes(key)) return health;
  effects.events.push({ event: "blind", cause: problem });
  return { ...health, told: [...before.told, key] };
}
