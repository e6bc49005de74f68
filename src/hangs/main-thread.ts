import { cpuExcess, usesCpu } from "../linux/proc/activity.ts";
import { isFutex } from "../linux/proc/process.ts";
import { NEVER, type Scan } from "../model/scan.ts";
import type { ModuleSample } from "./sample.ts";

/** What a module's counters have shown over its life. */
export interface MainThread {
  onFutex: boolean;
  /** The number of the last scan which found that the main thread had run. */
  lastRanScan: number;
  /** When the module last did I/O or used CPU, and since when it has done neither. */
  busyAt: number;
  quietSince: number;
  cpuExcessMs: number;
  /** The last sample whose counters could be read. */
  last: Pick<ModuleSample, "counters" | "cpuMs">;
}

export function stepMainThread(before: MainThread | undefined, sample: ModuleSample, scan: Scan): MainThread {
  const { counters, cpuMs } = sample;
  const last = { counters, cpuMs };
  const history = before ?? {
    onFutex: false,
    lastRanScan: 0,
    busyAt: NEVER,
    quietSince: scan.now,
    cpuExcessMs: 0,
    last,
  };
  if (!counters) return { ...history, onFutex: false, quietSince: scan.now };
  const previous = history.last.counters ?? counters;
  const cpuExcessMs = cpuExcess(history.cpuExcessMs, cpuMs - history.last.cpuMs, scan.sinceLastMs);
  const isBusy = previous.io.total !== counters.io.total || usesCpu(cpuExcessMs);
  const hasRun = counters.main.state === "R" || previous.main.sleeps !== counters.main.sleeps;
  return {
    onFutex: counters.main.state === "S" && isFutex(counters.wchan),
    lastRanScan: hasRun ? scan.number : history.lastRanScan,
    busyAt: isBusy ? scan.now : history.busyAt,
    quietSince: isBusy ? scan.now : history.quietSince,
    cpuExcessMs,
    last,
  };
}
