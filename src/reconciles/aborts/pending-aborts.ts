import type { RunIdentity } from "../../model/events.ts";
import { CONFIRM_WITHIN_MS, confirmDelayMs, type Effects, type Scan } from "../../model/scan.ts";
import { identify, type Run } from "../runs/run.ts";

/** The runs that are being ended, by id. */
export type Aborts = ReadonlyMap<string, { identity: RunIdentity; signalledAt: number }>;

/** Signals each aborted run at every scan until nothing is left, since it may fork while it is being ended. */
export function stepAborts(before: Aborts, started: readonly Run[], scan: Scan, effects: Effects): Aborts {
  const after = new Map(before);
  for (const run of started) after.set(run.sample.id, { identity: identify(run), signalledAt: scan.now });
  for (const [id, { identity, signalledAt }] of after) {
    const survivors = scan.answers.survivors.get(id);
    if (survivors?.length === 0) {
      effects.events.push({ event: "abort_outcome", ...identity, outcome: "aborted" });
      after.delete(id);
    } else if (scan.now - signalledAt >= CONFIRM_WITHIN_MS) {
      effects.events.push({ event: "abort_outcome", ...identity, outcome: "failed", survivors });
      after.delete(id);
    } else {
      effects.actions.push({ kind: "abort", id });
      effects.scanWithin(confirmDelayMs(scan.now - signalledAt));
    }
  }
  return after;
}
