import type { AccessProblem } from "../events/events.ts";
import type { Effects } from "./scan.ts";

// What is wrong with the watchdog's own situation is told when it changes, and not at every scan.

export interface DryRunReading {
  on: boolean;
  /** Set if --dry-run-file decides. `trouble` says what is wrong with it. */
  file?: string;
  trouble?: string;
}

export interface Health {
  problem: AccessProblem | undefined;
  /** The problems told since it was last able to see. */
  told: readonly string[];
  dryRun: DryRunReading;
}

export const HEALTHY: Health = { problem: undefined, told: [], dryRun: { on: false } };

export function stepHealth(
  before: Health,
  problem: AccessProblem | undefined,
  dryRun: DryRunReading,
  effects: Effects,
): Health {
  const { on, file, trouble } = dryRun;
  if (file !== undefined && (on !== before.dryRun.on || (trouble !== undefined && trouble !== before.dryRun.trouble))) {
    effects.events.push({ event: "dry_run", dryRun: on, file, trouble });
  }
  if (!problem) {
    if (before.problem) effects.events.push({ event: "sighted" });
    return { problem, told: [], dryRun };
  }
  // Once per fix, and not for each new run of an operator that we cannot read.
  const key = problem.problem === "denied" ? `${problem.owner?.uid}:${problem.owner?.gid}` : problem.problem;
  if (before.told.includes(key)) return { problem, told: before.told, dryRun };
  effects.events.push({ event: "blind", cause: problem });
  return { problem, told: [...before.told, key], dryRun };
}
