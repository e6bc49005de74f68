import type { StallReason } from "../../model/wait.ts";
import { hasUnreadEvents } from "../runs/progress.ts";
import { MIN_WAIT_SAMPLES, type Run } from "../runs/run.ts";

/** A container that hits its CPU limit in this share of all periods is starved. */
const STARVED_SHARE = 0.25;

/** The abort rule. Unlike the kill rule it has no proof; `explainWait` defines the evidence for each reason. */
export function mayAbort(
  { sample, progress, waiting, limits }: Pick<Run, "sample" | "progress" | "waiting" | "limits">,
  reasons: readonly StallReason[],
  canInspect: boolean,
  cpuThrottled: number | undefined,
): boolean {
  // `no_worker` shows even without access, but a watchdog that cannot see ends nothing.
  if (!canInspect || !waiting) return false;
  const { reason } = waiting.current.wait;
  if (!reasons.includes(reason)) return false;
  if (reason === "no_worker" && isStarved(cpuThrottled)) return false;
  // A retrying task always has unread events, so do not wait for them.
  if (hasUnreadEvents(progress, sample) && reason !== "retrying") return false;
  // The reason must have held at every sample, with no progress in the events that were read.
  const heldMs = waiting.samples < MIN_WAIT_SAMPLES ? 0 : progress.knownAt - Math.max(waiting.since, progress.at);
  return heldMs >= limits.abortMs;
}

export function isStarved(cpuThrottled: number | undefined): boolean {
  return (cpuThrottled ?? 0) >= STARVED_SHARE;
}
