import type { Policy } from "../core/policy.ts";
import type { Effects, Scan } from "../core/scan.ts";
import { trafficMeasuredAt } from "./idle.ts";
import type { Module } from "./module.ts";
import { lacksFarEnds } from "./self-pipes.ts";

// A helper program costs as much as ten scans, so it runs only where its answer can change a verdict.

/** Most modules that have finished exit within this time. */
const EXITS_WITHIN_MS = 2000;
const MIN_REREAD_MS = 1000;
const MAX_TRAFFIC_AGE_MS = 60_000;

export function requestWitnesses(module: Module, scan: Scan, policy: Policy, effects: Effects): void {
  const { id, pid } = module.sample;
  if (scan.canReadStacks && needsStack(module, scan, policy)) effects.requests.push({ kind: "stack", id, pid });
  if (needsTraffic(module, scan, policy)) effects.requests.push({ kind: "traffic" });
  if (scan.canMeasureTraffic && needsFarEnds(module, scan)) effects.requests.push({ kind: "farEnds", urgent: true });
}

function lingers({ finishedAt, graces }: Module, scan: Scan, policy: Policy): boolean {
  const afterMs = policy.oneLook ? 0 : Math.min(EXITS_WITHIN_MS, graces.stillMs / 2);
  return finishedAt !== undefined && scan.now - finishedAt >= afterMs;
}

function needsStack(module: Module, scan: Scan, policy: Policy): boolean {
  const { evidence, reading, signs, graces } = module;
  if (evidence.unreadable !== undefined || evidence.launch === undefined || evidence.isWrapper === false) return false;
  if (evidence.stack === "exit" || evidence.resultMissing) return false;
  // The directories say that it has finished, or they do not and it has long been quiet.
  const suspect = lingers(module, scan, policy) || scan.now - signs.quietSince >= graces.stillMs / 2;
  if (!suspect || !reading) return suspect;
  const hasNews = signs.outputScan > reading.scan || (evidence.payload.state === "gone" && !reading.afterPayload);
  if (hasNews) return scan.now - reading.at >= Math.min(MIN_REREAD_MS, graces.stillMs / 2);
  if (module.finishedAt !== undefined || (reading.stack && signs.ranScan < reading.scan)) return false;
  // Each try waits as long again as all those before it.
  return scan.now - reading.at >= Math.max(graces.stillMs, reading.at - signs.quietSince);
}

function needsTraffic(module: Module, scan: Scan, policy: Policy): boolean {
  const { idle } = module;
  const measuredAt = idle?.work === undefined ? undefined : trafficMeasuredAt(idle, scan);
  return measuredAt !== undefined && lingers(module, scan, policy) && isOutdated(measuredAt, module, scan);
}

/** Asked at once, since a self-pipe counts as work until the answer has come. */
function needsFarEnds(module: Module, scan: Scan): boolean {
  const { idle } = module;
  if (!idle || !lacksFarEnds(idle.farEnds, idle.family.connections)) return false;
  return isOutdated(idle.farEnds.answeredAt, module, scan);
}

function isOutdated(answeredAt: number, { graces, finishedAt }: Module, { now }: Scan): boolean {
  const lingeredMs = now - (finishedAt ?? now);
  return now - answeredAt >= Math.max(graces.stillMs / 2, Math.min(MAX_TRAFFIC_AGE_MS, lingeredMs / 10));
}
