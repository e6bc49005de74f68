import type { DurationByName, Policy } from "../../model/policy.ts";

// Which modules a scan leaves unread, as no decision can depend on them yet.

const MAX_YOUNG_MS = 10_000;

export interface Deferral {
  /** A module that has written nothing, and started after this time since boot. */
  youngSinceMs: number;
  /** The same for a module whose wrapper and payload directory have been read. */
  silentSinceMs: number;
  /** A module that wrote less than this long ago and is not asleep. It is most likely on its way out. */
  exitingWithinMs: number;
  /** Whether this scan skips reading what a quiet run waits for. If so, it skips the run's silent modules too. */
  isBetweenWaitSamples(runId: string): boolean;
}

export const NO_DEFERRAL: Deferral = {
  youngSinceMs: Number.POSITIVE_INFINITY,
  silentSinceMs: Number.POSITIVE_INFINITY,
  exitingWithinMs: 0,
  isBetweenWaitSamples: () => false,
};

/**
 * A module's files are read early, because the sooner its payload directories are listed, the fewer of its twins' can
 * pass for its own. Where a stack will decide, the rest of a silent module matters only once its run may stall.
 */
export function planDeferral(
  policy: Policy,
  sinceBootMs: number,
  hasStacks: boolean,
  isBetweenWaitSamples: Deferral["isBetweenWaitSamples"],
): Deferral {
  const beforeStallMs = Math.min(shortestOf(policy.stallAfter), shortestOf(policy.abortAfter)) / 3;
  const youngMs = Math.min(MAX_YOUNG_MS, beforeStallMs, shortestOf(policy.grace) / 3);
  return {
    youngSinceMs: sinceBootMs - youngMs,
    silentSinceMs: sinceBootMs - (hasStacks ? beforeStallMs : youngMs),
    exitingWithinMs: hasStacks ? youngMs : 0,
    isBetweenWaitSamples,
  };
}

function shortestOf({ defaultMs, names }: DurationByName): number {
  return Math.min(defaultMs, ...names.values());
}
