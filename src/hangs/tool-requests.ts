import type { Effects, Scan } from "../model/scan.ts";
import { trafficMeasuredAt } from "./idle.ts";
import type { Module } from "./module.ts";
import { stackProvesExit } from "./rule.ts";
import { lacksSocketPeers } from "./self-pipes.ts";

// When to run py-spy and ss. A call costs as much as ten scans, so it is made only where it can change a decision.

/** Most modules that have finished exit within this time. */
const EXITS_WITHIN_MS = 2000;
const MIN_REREAD_MS = 1000;
/** An answer from ss lasts for a tenth of the time since the module finished, up to a minute. */
const TRAFFIC_AGE_DIVISOR = 10;
const MAX_TRAFFIC_AGE_MS = 60_000;

export function requestTools(module: Module, scan: Scan, effects: Effects): void {
  const { id, pid } = module.sample;
  if (scan.canReadStacks && needsStack(module, scan)) effects.requests.push({ kind: "stack", id, pid });
  if (needsTraffic(module, scan)) effects.requests.push({ kind: "traffic" });
  if (needsSocketPeers(module, scan)) effects.requests.push({ kind: "socketPeers", urgent: true });
}

function isSlowToExit({ finishedAt, graces }: Module, scan: Scan): boolean {
  const afterMs = scan.inDetail ? 0 : Math.min(EXITS_WITHIN_MS, graces.stillMs / 2);
  return finishedAt !== undefined && scan.now - finishedAt >= afterMs;
}

function needsStack(module: Module, scan: Scan): boolean {
  const { sample, evidence, decision, reading, mainThread, graces } = module;
  // Only a stack can show that a bare Python is a wrapper. A stack changes nothing else about scope.
  const mayBeWrapper = decision.gate === "scope" && decision.why === "no_wrapper" && evidence.isWrapper === undefined;
  if (!mayBeWrapper && (decision.gate === "scope" || evidence.stdout === "empty")) return false;
  if (stackProvesExit(evidence) || !sample.counters) return false;

  const isLongQuiet = scan.now - mainThread.quietSince >= graces.stillMs / 2;
  const lacksOnlyWrite =
    decision.gate === "proof" && (decision.why === "write_not_seen" || decision.why === "unwatched");
  const mayHaveFinished = isSlowToExit(module, scan) || lacksOnlyWrite || isLongQuiet;
  if (!mayHaveFinished || !reading) return mayHaveFinished;

  const previous = reading.sample;
  const hasChanged =
    previous.stdout !== sample.stdout ||
    previous.payload.state !== sample.payload.state ||
    previous.isFinalizing !== sample.isFinalizing;
  const sinceAttemptMs = scan.now - reading.attemptedAt;
  const keptOldStack = reading.attemptedAt !== reading.readAt;
  if (hasChanged && !keptOldStack) return sinceAttemptMs >= Math.min(MIN_REREAD_MS, graces.stillMs / 2);
  if (module.finishedAt !== undefined) return false;
  if (reading.stack && !hasChanged && mainThread.lastRanScan < reading.scan) return false;
  // Back off: each attempt waits as long as the module had been quiet by the previous attempt.
  return sinceAttemptMs >= Math.max(graces.stillMs, reading.attemptedAt - mainThread.quietSince);
}

function needsTraffic(module: Module, scan: Scan): boolean {
  const { idle } = module;
  const measuredAt = idle?.work === undefined ? undefined : trafficMeasuredAt(idle, scan);
  return measuredAt !== undefined && isSlowToExit(module, scan) && isOutdated(measuredAt, module, scan);
}

/** Peers are requested without delay, since a self-pipe counts as work until ss has answered. */
function needsSocketPeers(module: Module, scan: Scan): boolean {
  const { idle } = module;
  if (!scan.canMeasureTraffic || !idle || !lacksSocketPeers(idle.socketPeers, idle.family.connections)) return false;
  return isOutdated(idle.socketPeers.answeredAt, module, scan);
}

function isOutdated(answeredAt: number, { graces, finishedAt }: Module, { now }: Scan): boolean {
  const finishedForMs = now - (finishedAt ?? now);
  return (
    now - answeredAt >= Math.max(graces.stillMs / 2, Math.min(MAX_TRAFFIC_AGE_MS, finishedForMs / TRAFFIC_AGE_DIVISOR))
  );
}
