import { type Files, unlessGone } from "./host.ts";
import { isZombie, listPids, readIo, readStat, readThreadStatus, type ThreadStatus, TICK_MS } from "./proc.ts";

const IDLE_CPU_SHARE = 0.02;
/** CPU time comes in whole ticks, of user and of system time, so one short interval cannot show a share. */
const CPU_ALLOWANCE_MS = 2 * TICK_MS;

/** The counters of a group of processes at one moment, which show work when two samples differ. */
export interface Activity {
  /** The ids of the processes, joined. */
  members: string;
  /** The sum of all I/O counters. */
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
      // Any thread but the main thread may end between the listing and the read.
      const read = (): ThreadStatus => readThreadStatus(host, pid, tid);
      const status = tid === pid ? read() : unlessGone(read);
      if (status) threads.set(tid, status);
    }
  }
  return activity;
}

/** The CPU time used beyond the idle share. The carry-over between readings is capped, so that it ends with the work. */
export function cpuExcess(excessMs: number, usedMs: number, elapsedMs: number): number {
  return Math.max(0, Math.min(excessMs, CPU_ALLOWANCE_MS) + usedMs - IDLE_CPU_SHARE * elapsedMs);
}

export function usesCpu(excessMs: number): boolean {
  return excessMs > CPU_ALLOWANCE_MS;
}

/** The work that was done between two samples, if any. */
export function findWork(before: Activity, after: Activity, cpuExcessMs: number): Work | undefined {
  const threads = [...before.threads.values(), ...after.threads.values()];
  // Any state but sleeping, running or zombie: stopped by a signal or a tracer, or waiting for a disk.
  if (threads.some(({ state }) => !"SRZ".includes(state))) return "stopped";
  if (before.io !== after.io) return "io";
  if (before.members !== after.members) return "processes";
  const isComputing = usesCpu(cpuExcessMs) || neverSlept(before, after) || isStarved(before, after);
  return isComputing ? "cpu" : undefined;
}

/** Whether a thread stayed runnable without sleeping. Such a thread computes, however little CPU it gets. */
export function neverSlept(before: Activity, after: Activity): boolean {
  return runnableInBoth(before, after).some(([then, now]) => then.sleeps === now.sleeps);
}

/** Whether a thread computes between sleeps, but gets too little CPU for that to show in its CPU time. */
function isStarved(before: Activity, after: Activity): boolean {
  return runnableInBoth(before, after).some(([then, now]) => then.preemptions !== now.preemptions);
}

function runnableInBoth(before: Activity, after: Activity): [ThreadStatus, ThreadStatus][] {
  return [...after.threads].flatMap(([tid, now]) => {
    const then = before.threads.get(tid);
    return then?.state === "R" && now.state === "R" ? [[then, now]] : [];
  });
}

export function anyThreadWoke(before: Activity, after: Activity): boolean {
  for (const [tid, now] of after.threads) {
    if (now.state === "R" || before.threads.get(tid)?.sleeps !== now.sleeps) return true;
  }
  return before.threads.size !== after.threads.size;
}
