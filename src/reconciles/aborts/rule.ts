import type { StallReason } from "../../model/wait.ts";

/** A container that hits its CPU limit in this share of all periods is starved. */
export const STARVED_SHARE = 0.25;

export interface AbortEvidence {
  /** `no_worker` shows even without access, but a watchdog that cannot see ends nothing. */
  canInspect: boolean;
  reason: StallReason | undefined;
  /** How long that reason has held at every look, with no progress in the events that were read. */
  heldMs: number;
  /** Events have come that were not read yet. */
  hasUnread: boolean;
  cpuThrottled: number | undefined;
}

/** The abort rule. Unlike the kill rule it has no proof: `explainWait` says what each reason takes. */
export function mayAbort(evidence: AbortEvidence, reasons: readonly StallReason[], afterMs: number): boolean {
  const { reason } = evidence;
  if (!evidence.canInspect) return false;
  if (reason === undefined || !reasons.includes(reason)) return false;
  if (reason === "no_worker" && (evidence.cpuThrottled ?? 0) >= STARVED_SHARE) return false;
  // Those of a retry never stop, so there the events that were read must do.
  if (evidence.hasUnread && reason !== "retrying") return false;
  return evidence.heldMs >= afterMs;
}
