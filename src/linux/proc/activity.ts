import { isGone } from "../errors.ts";
import type { Files } from "../host.ts";
import { listPids, readIo, readThreadStatus, type ThreadStatus } from "./process.ts";
import { isZombie, readStat, TICK_MS } from "./stat.ts";

const IDLE_CPU_SHARE = 0.02;
/** CPU time comes in whole ticks, of user and of system time, so one short interval cannot show a share. */
const CPU_ALLOWANCE_MS = 2 * TICK_MS;

/** Every sign of life in a group of processes, at one moment. */
export interface Activity {
  /** Changes when a process comes or goes. */
  members: string;
  io: number;
  cpuMs: number;
  threads: ReadonlyMap<number, ThreadStatus>;
}

export type Work = "io" | "cpu" | "stopped" | "processes";

export function readActivity(host: Files, pids: readonly number[]): Activity {
  const threads = new Map<number, ThreadStatus>();
  const activity: Activity = { members: "", io: 0, cpuMs: 0, threads };
  for (const pid of pids) {
    const stat = readStat(host, pid);
    if (isZombie(stat)) continue;
    activity.members += `${pid}@${stat.startMs} `;
    activity.cpuMs += stat.cpuMs + stat.childCpuMs;
    activity.io += readIo(host, pid).total;
    for (const tid of stat.threads === 1 ? [pid] : listPids(host, `/proc/${pid}/task`)) {
      try {
        threads.set(tid, readThreadStatus(host, pid, tid));
      } catch (error) {
        if (!isGone(error) || tid === pid) throw error;
      }
    }
  }
  return activity;
}

/** CPU used beyond the idle share. It carries over between scans, and is capped so that it ends with the work. */
export function cpuExcess(excessMs: number, usedMs: number, elapsedMs: number): number {
  return Math.max(0, Math.min(excessMs, CPU_ALLOWANCE_MS) + usedMs - IDLE_CPU_SHARE * elapsedMs);
}

export function usesCpu(excessMs: number): boolean {
  return excessMs > CPU_ALLOWANCE_MS;
}

/** The work that was done between two samples, if any. */
export function findWork(before: Activity, after: Activity, cpuExcessMs: number): Work | undefined {
  const threads = [...before.threads.values(), ...after.threads.values()];
  if (threads.some(({ state }) => !"SRZ".includes(state))) return "stopped";
  if (before.io !== after.io) return "io";
  if (before.members !== after.members) return "processes";
  return usesCpu(cpuExcessMs) || neverSlept(before, after) || isStarved(before, after) ? "cpu" : undefined;
}

/** A thread wants the CPU and has not slept: it computes, however little of a core it is given. */
export function neverSlept(before: Activity, after: Activity): boolean {
  for (const [tid, now] of after.threads) {
    const then = before.threads.get(tid);
    if (then?.state === "R" && now.state === "R" && then.sleeps === now.sleeps) return true;
  }
  return false;
}

/** A thread that computes between sleeps, and gets too little of a core for that to show. */
function isStarved(before: Activity, after: Activity): boolean {
  for (const [tid, now] of after.threads) {
    const then = before.threads.get(tid);
    if (then?.state === "R" && now.state === "R" && then.preemptions !== now.preemptions) return true;
  }
  return false;
}

export function anyThreadWoke(before: Activity, after: Activity): boolean {
  for (const [tid, now] of after.threads) {
    if (now.state === "R" || before.threads.get(tid)?.sleeps !== now.sleeps) return true;
  }
  return before.threads.size !== after.threads.size;
}
