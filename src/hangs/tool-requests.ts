import type { Effects, Scan } from "../model/scan.ts";
import { trafficMeasuredAt } from "./idle.ts";
import type { Module } from "./module.ts";
import { lacksSocketPeers } from "./self-pipes.ts";

// When to run py-spy and ss. Each run costs as much as ten scans, so it is made only where it can change a decision.

/** Most modules that have finished exit within this time. */
const EXITS_WITHIN_MS = 2000;
const MIN_REREAD_MS = 1000;
const MAX_TRAFFIC_AGE_MS = 60_000;

export function requestTools(module: Module, scan: Scan, effects: Effects): void {
  const { id, pid } = module.sample;
  if (scan.canReadStacks && needsStack(module, scan)) effects.requests.push({ kind: "stack", id, pid });
  if (needsTraffic(module, scan)) effects.requests.push({ kind: "traffic" });
  if (scan.canMeasureTraffic && needsSocketPeers(module, scan))
    effects.requests.push({ kind: "socketPeers", urgent: true });
}

function lingers({ finishedAt, graces }: Module, scan: Scan): boolean {
  const afterMs = scan.inDetail ? 0 : Math.min(EXITS_WITHIN_MS, graces.stillMs / 2);
  return finishedAt !== undefined && scan.now - finishedAt >= afterMs;
}

function needsStack(module: Module, scan: Scan): boolean {
  const { sample, evidence, decision, reading, mainThread, graces } = module;
  // Only a stack can show that a bare Python is a wrapper. No other matter of scope is changed by one.
  const mayBeWrapper = decision.gate === "scope" && decision.why === "no_wrapper" && evidence.isWrapper === undefined;
  if (!mayBeWrapper && (decision.gate === "scope" || evidence.stdout === "empty")) return false;
  if (evidence.stack === "exit" || !sample.counters) return false;

  const isLongQuiet = scan.now - mainThread.quietSince >= graces.stillMs / 2;
  const lacksOnlyWrite =
    decision.gate === "proof" && (decision.why === "write_not_seen" || decision.why === "unwatched");
  const mayHaveFinished = lingers(module, scan) || lacksOnlyWrite || isLongQuiet;
  if (!mayHaveFinished || !reading) return mayHaveFinished;

  const then = reading.sample;
  const hasMovedOn =
    then.stdout !== sample.stdout ||
    then.payload.state !== sample.payload.state ||
    then.isFinalizing !== sample.isFinalizing;
  if (hasMovedOn && reading.at === reading.readAt)
    return scan.now - reading.at >= Math.min(MIN_REREAD_MS, graces.stillMs / 2);
  if (module.finishedAt !== undefined) return false;
  if (reading.stack && !hasMovedOn && mainThread.ranScan < reading.scan) return false;
  // Each attempt waits as long again as all those before it.
  return scan.now - reading.at >= Math.max(graces.stillMs, reading.at - mainThread.quietSince);
}

function needsTraffic(module: Module, scan: Scan): boolean {
  const { idle } = module;
  const measuredAt = idle?.work === undefined ? undefined : trafficMeasuredAt(idle, scan);
  return measuredAt !== undefined && lingers(module, scan) && isOutdated(measuredAt, module, scan);
}

/** Asked at once, since a self-pipe counts as work until the answer has come. */
function needsSocketPeers(module: Module, scan: Scan): boolean {
  const { idle } = module;
  if (!idle || !lacksSocketPeers(idle.socketPeers, idle.family.connections)) return false;
  return isOutdated(idle.socketPeers.answeredAt, module, scan);
}

function isOutdated(answeredAt: number, { graces, finishedAt }: Module, { now }: Scan): boolean {
  const lingeredMs = now - (finishedAt ?? now);
  return now - answeredAt >= Math.max(graces.stillMs / 2, Math.min(MAX_TRAFFIC_AGE_MS, lingeredMs / 10));
}
