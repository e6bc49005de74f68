import { NEVER } from "../core/scan.ts";
import { anyThreadWoke, cpuExcess, findWork, neverSlept } from "../proc/activity.ts";
import type { Leader, WaitSample } from "./sample.ts";

// When each worker, or the playbook itself, last showed that it is not stuck.

/** A waiting playbook wakes every millisecond and so uses CPU, but only about 0.15 ms each time. */
const WAITING_MS_PER_SLEEP = 0.6;
const MIN_COMPUTING_MS = 20;

export interface Effort {
  workedAt: number;
  wokeAt: number;
  cpuExcessMs: number;
}

/** By process id. One that was sampled only once is missing: it is not known to be idle. */
export type Efforts = ReadonlyMap<string, Effort>;

const NONE: Effort = { workedAt: NEVER, wokeAt: NEVER, cpuExcessMs: 0 };

export function stepEfforts(
  before: Efforts,
  last: WaitSample,
  sample: WaitSample,
  now: number,
  elapsedMs: number,
): Efforts {
  const after = new Map<string, Effort>();
  for (const { id, activity } of sample.workers) {
    const then = last.workers.find((worker) => worker.id === id)?.activity;
    if (!then) continue;
    const effort = before.get(id) ?? NONE;
    const cpuExcessMs = cpuExcess(effort.cpuExcessMs, activity.cpuMs - then.cpuMs, elapsedMs);
    after.set(id, {
      workedAt: findWork(then, activity, cpuExcessMs) ? now : effort.workedAt,
      wokeAt: anyThreadWoke(then, activity) ? now : effort.wokeAt,
      cpuExcessMs,
    });
  }
  const { leader } = sample;
  if (leader && last.leader?.id === leader.id) {
    const effort = before.get(leader.id) ?? NONE;
    // It adds up over scans, since a playbook that gets little CPU uses less than a clock tick in each.
    const cpuExcessMs = Math.max(0, effort.cpuExcessMs + cpuBeyondWaiting(last.leader, leader));
    const works = cpuExcessMs > MIN_COMPUTING_MS || labours(last.leader, leader);
    after.set(leader.id, {
      workedAt: works ? now : effort.workedAt,
      wokeAt: anyThreadWoke(last.leader.activity, leader.activity) ? now : effort.wokeAt,
      cpuExcessMs: works ? 0 : cpuExcessMs,
    });
  }
  return after;
}

function cpuBeyondWaiting({ activity: then }: Leader, { activity: now }: Leader): number {
  const sleeps = ({ threads }: Leader["activity"]): number =>
    [...threads.values()].reduce((sum, thread) => sum + thread.sleeps, 0);
  return now.cpuMs - then.cpuMs - WAITING_MS_PER_SLEEP * (sleeps(now) - sleeps(then));
}

/** It does I/O, runs programs, or is starved of CPU or memory. */
function labours(before: Leader, after: Leader): boolean {
  const [then, now] = [before.activity, after.activity];
  if (then.io !== now.io || then.members !== now.members || neverSlept(then, now)) return true;
  return before.majorFaults !== after.majorFaults || [...now.threads.values()].some(({ state }) => state === "D");
}
