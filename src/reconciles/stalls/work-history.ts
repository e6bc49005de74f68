import { anyThreadWoke, cpuExcess, findWork, neverSlept } from "../../linux/proc/activity.ts";
import { NEVER } from "../../model/scan.ts";
import type { MainProcess, WaitSample } from "../runs/sample.ts";

// When each worker, or the playbook itself, last showed that it is not stuck.

/** A waiting playbook wakes every millisecond and so uses CPU, but only about 0.15 ms each time. */
const WAITING_MS_PER_SLEEP = 0.6;
const MAX_WAITING_SLEEP_MS = 50;
const MIN_COMPUTING_MS = 20;

export interface WorkHistory {
  workedAt: number;
  wokeAt: number;
  cpuExcessMs: number;
  /** Between the last two samples, a playbook woke as often as it does while it waits for a worker. */
  wakesOften?: boolean;
}

/** By process id. One that was sampled only once is missing: it is not known to be idle. */
export type WorkHistories = ReadonlyMap<string, WorkHistory>;

const NONE: WorkHistory = { workedAt: NEVER, wokeAt: NEVER, cpuExcessMs: 0 };

export function stepWorkHistories(
  before: WorkHistories,
  last: WaitSample,
  sample: WaitSample,
  now: number,
  elapsedMs: number,
): WorkHistories {
  const after = new Map<string, WorkHistory>();
  for (const { id, activity } of sample.workers) {
    const then = last.workers.find((worker) => worker.id === id)?.activity;
    if (!then) continue;
    const history = before.get(id) ?? NONE;
    const cpuExcessMs = cpuExcess(history.cpuExcessMs, activity.cpuMs - then.cpuMs, elapsedMs);
    after.set(id, {
      workedAt: findWork(then, activity, cpuExcessMs) ? now : history.workedAt,
      wokeAt: anyThreadWoke(then, activity) ? now : history.wokeAt,
      cpuExcessMs,
    });
  }
  const { mainProcess } = sample;
  if (mainProcess && last.mainProcess?.id === mainProcess.id) {
    const history = before.get(mainProcess.id) ?? NONE;
    // It adds up over scans, since a playbook that gets little CPU uses less than a clock tick in each.
    const cpuExcessMs = Math.max(0, history.cpuExcessMs + cpuBeyondWaiting(last.mainProcess, mainProcess));
    const works = cpuExcessMs > MIN_COMPUTING_MS || labours(last.mainProcess, mainProcess);
    after.set(mainProcess.id, {
      workedAt: works ? now : history.workedAt,
      wokeAt: anyThreadWoke(last.mainProcess.activity, mainProcess.activity) ? now : history.wokeAt,
      cpuExcessMs: works ? 0 : cpuExcessMs,
      wakesOften: sleepsOf(mainProcess) - sleepsOf(last.mainProcess) >= elapsedMs / MAX_WAITING_SLEEP_MS,
    });
  }
  return after;
}

function cpuBeyondWaiting(then: MainProcess, now: MainProcess): number {
  return now.activity.cpuMs - then.activity.cpuMs - WAITING_MS_PER_SLEEP * (sleepsOf(now) - sleepsOf(then));
}

function sleepsOf({ activity }: MainProcess): number {
  return [...activity.threads.values()].reduce((sum, thread) => sum + thread.sleeps, 0);
}

/** It does I/O, runs programs, or is starved of CPU or memory. */
function labours(before: MainProcess, after: MainProcess): boolean {
  const [then, now] = [before.activity, after.activity];
  if (then.io !== now.io || then.members !== now.members || neverSlept(then, now)) return true;
  return before.majorFaults !== after.majorFaults || [...now.threads.values()].some(({ state }) => state === "D");
}
