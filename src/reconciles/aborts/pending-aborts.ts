import type { Actor, RunIdentity } from "../../model/events.ts";
import { CONFIRM_WITHIN_MS, confirmDelayMs, type Effects, type Scan, seconds } from "../../model/scan.ts";
import { identify, type Run } from "../runs/run.ts";

/** The runs that are being ended, by id. */
export type Aborts = ReadonlyMap<string, { identity: RunIdentity; signalledAt: number; by: Actor }>;

/**
 * Signals each run that the sidecar aborts at every scan until nothing is left, since it may fork while it is being
 * ended. A run that the `abort` command has announced is only watched: the command sends those signals itself.
 */
export function stepAborts(
  before: Aborts,
  started: readonly Run[],
  runs: ReadonlyMap<string, Run>,
  scan: Scan,
  effects: Effects,
): Aborts {
  const after = new Map(before);
  for (const run of started)
    after.set(run.sample.id, { identity: identify(run), signalledAt: scan.now, by: "sidecar" });
  for (const run of scan.answers.announcedAborts.flatMap((id) => runs.get(id) ?? [])) {
    if (after.has(run.sample.id)) continue;
    after.set(run.sample.id, { identity: identify(run), signalledAt: scan.now, by: "command" });
    effects.events.push({
      event: "abort",
      ...identify(run),
      by: "command",
      runPid: run.sample.pid,
      quietSeconds: seconds(scan.now - run.progress.at),
      dryRun: false,
      repeated: run.abort === "announced",
      ...(run.wait ?? { reason: "other" }),
    });
  }
  for (const [id, { identity, signalledAt, by }] of after) {
    const stillRunning = [runs.get(id)?.sample.pid ?? []].flat();
    const survivors = by === "sidecar" ? scan.answers.survivors.get(id) : stillRunning;
    if (survivors?.length === 0) {
      effects.events.push({ event: "abort_outcome", ...identity, outcome: "aborted" });
      after.delete(id);
    } else if (scan.now - signalledAt >= CONFIRM_WITHIN_MS) {
      effects.events.push({ event: "abort_outcome", ...identity, outcome: "failed", survivors });
      after.delete(id);
    } else {
      if (by === "sidecar") effects.actions.push({ kind: "abort", id });
      effects.scanWithin(confirmDelayMs(scan.now - signalledAt));
    }
  }
  return after;
}
