import { anyThreadWoke, cpuExcess, findWork, neverSlept } from "../../linux/proc/activity.ts";
import { NEVER } from "../../model/scan.ts";
import type { MainProcess, WaitSample } from "../runs/sample.ts";

/** A waiting playbook wakes every millisecond and so uses CPU, but only about 0.15 ms each time. */
const WAITING_MS_PER_SLEEP = 0.6;
const MAX_WAITING_SLEEP_MS = 50;
const MIN_COMPUTING_MS = 20;

/** When a worker, or the playbook itself, last showed that it is not stuck. */
interface WorkHistory {
  workedAt: number;
  wokeAt: number;
  cpuExcessMs: number;
  /** Between the last two samples, a playbook woke as often as it does while it waits for a worker. */
  wakesOften?: boolean;
}

/** By process id. A process that was sampled only once is missing, since it is not known to be idle. */
export type WorkHistories = ReadonlyMap<string, WorkHistory>;

const NO_WORK: WorkHistory = { workedAt: NEVER, wokeAt: NEVER, cpuExcessMs: 0 };

export function stepWorkHistories(
  before: WorkHistories,
  { sample: last, sampledAt }: { sample: WaitSample; sampledAt: number },
  sample: WaitSample,
  now: number,
): WorkHistories {
  const elapsedMs = now - sampledAt;
  const after = new Map<string, WorkHistory>();
  for (const { id, activity } of sample.workers) {
    const then = last.workers.find((worker) => worker.id === id)?.activity;
    if (!then) continue;
    const history = before.get(id) ?? NO_WORK;
    const cpuExcessMs = cpuExcess(history.cpuExcessMs, activity.cpuMs - then.cpuMs, elapsedMs);
    after.set(id, {
      workedAt: findWork(then, activity, cpuExcessMs) ? now : history.workedAt,
      wokeAt: anyThreadWoke(then, activity) ? now : history.wokeAt,
      cpuExcessMs,
    });
  }
  const { mainProcess } = sample;
  if (mainProcess && last.mainProcess?.id === mainProcess.id) {
    const history = before.get(mainProcess.id) ?? NO_WORK;
    const sleeps = sleepsOf(mainProcess) - sleepsOf(last.mainProcess);
    const cpuMs = mainProcess.activity.cpuMs - last.mainProcess.activity.cpuMs;
    // The excess adds up over scans, since a playbook that gets little CPU uses less than a clock tick in each.
    const cpuExcessMs = Math.max(0, history.cpuExcessMs + (cpuMs - WAITING_MS_PER_SLEEP * sleeps));
    const works = cpuExcessMs > MIN_COMPUTING_MS || isActiveOrStarved(last.mainProcess, mainProcess);
    after.set(mainProcess.id, {
      workedAt: works ? now : history.workedAt,
      wokeAt: anyThreadWoke(last.mainProcess.activity, mainProcess.activity) ? now : history.wokeAt,
      cpuExcessMs: works ? 0 : cpuExcessMs,
      wakesOften: sleeps >= elapsedMs / MAX_WAITING_SLEEP_MS,
    });
  }
  return after;
}

function sleepsOf({ activity }: MainProcess): number {
  return [...activity.threads.values()].reduce((sum, thread) => sum + thread.sleeps, 0);
}

/** Whether the process did I/O, ran programs, or was starved of CPU or memory between two samples. */
function isActiveOrStarved(before: MainProcess, after: MainProcess): boolean {
  const [then, now] = [before.activity, after.activity];
  if (then.io !== now.io || then.members !== now.members || neverSlept(then, now)) return true;
  return before.majorFaults !== after.majorFaults || [...now.threads.values()].some(({ state }) => state === "D");
}
