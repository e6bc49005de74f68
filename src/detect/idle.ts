import type { Activity } from "../proc/activity.ts";
import { TICK_MS } from "../proc/stat.ts";

const IDLE_CPU_SHARE = 0.02;
/** CPU time comes in whole ticks, of user and of system time, so one short interval cannot show a share. */
const CPU_ALLOWANCE_MS = 2 * TICK_MS;

export type Work = "io" | "cpu" | "stopped" | "network" | "processes";

/** CPU used beyond the idle share. It carries over between scans, and is capped so that it ends with the work. */
export function cpuExcess(excessMs: number, usedMs: number, elapsedMs: number): number {
  return Math.max(0, Math.min(excessMs, CPU_ALLOWANCE_MS) + usedMs - IDLE_CPU_SHARE * elapsedMs);
}

export function usesCpu(excessMs: number): boolean {
  return excessMs > CPU_ALLOWANCE_MS;
}

/** The work that a module and its descendants did between two samples, if any. */
export function findWork(before: Activity, after: Activity, cpuExcessMs: number): Work | undefined {
  const threads = [...before.threads.values(), ...after.threads.values()];
  if (threads.some(({ state }) => !"SRZ".includes(state))) return "stopped";
  if (before.io !== after.io) return "io";
  if (before.members !== after.members) return "processes";
  if (usesCpu(cpuExcessMs)) return "cpu";
  let woke = before.threads.size !== after.threads.size;
  for (const [tid, now] of after.threads) {
    const then = before.threads.get(tid);
    // It wants the CPU and has not slept: it computes, however little of a core it is given.
    if (then?.state === "R" && now.state === "R" && then.sleeps === now.sleeps) return "cpu";
    woke ||= now.state === "R" || then?.sleeps !== now.sleeps;
  }
  // send and recv do not show in the I/O counters.
  return woke && (before.hasSocket || after.hasSocket) ? "network" : undefined;
}
