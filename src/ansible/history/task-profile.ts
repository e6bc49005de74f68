import type { Host } from "../../linux/host.ts";
import { seconds } from "../../linux/time.ts";
import { firstTasks, keepChanged, readTaskTotals, type TaskTotals } from "../artifacts/task-totals.ts";
import type { Task } from "../artifacts/types.ts";
import type { PastRun } from "./past-runs.ts";

const MAX_SLOWEST = 10;
const MAX_TASKS = 5000;

interface SlowTask {
  task: Task;
  /** The times are per run, over the `runs` that reached the task. */
  meanSeconds: number;
  maxSeconds: number;
  runs: number;
  /** How often the task started in those runs, and whether under other names than that of `task` too. */
  executions: number;
  hasOtherNames: boolean;
}

export interface Profile {
  slowestTasks: SlowTask[];
  /** The tasks that reported "changed" in every one of `comparedJobs`. */
  changedTasks: Task[];
  comparedJobs: string[];
}

/** Finds the slowest tasks of these runs, and the tasks that change every time. Each event is read once. */
export async function readProfile(host: Host, runs: readonly PastRun[]): Promise<Profile> {
  // A run that stopped early would hide the changes of the tasks that it never reached.
  const successful = runs.filter((run) => run.ending.outcome === "successful");
  const comparable = successful.length > 0 ? successful : runs.filter((run) => !run.isRunning);
  const times = new Map<string, SlowTask>();
  const comparedJobs: string[] = [];
  let changed: TaskTotals | undefined;
  for (const run of runs) {
    const totals = await readTaskTotals(host, run.runDir, run.ending.endedMs);
    if (!totals) continue;
    addTimes(times, totals);
    if (!comparable.includes(run)) continue;
    comparedJobs.push(run.job);
    changed = keepChanged(totals, changed);
  }
  const slowestTasks = [...times.values()].sort((a, b) => b.meanSeconds - a.meanSeconds).slice(0, MAX_SLOWEST);
  return { slowestTasks, changedTasks: firstTasks(changed), comparedJobs };
}

function addTimes(times: Map<string, SlowTask>, totals: TaskTotals): void {
  for (const [key, { task, ms, executions, hasOtherNames }] of totals) {
    if (!times.has(key) && times.size >= MAX_TASKS) continue;
    const before = times.get(key) ?? { task, meanSeconds: 0, maxSeconds: 0, runs: 0, executions: 0, hasOtherNames };
    times.set(key, {
      task,
      meanSeconds: seconds((1000 * before.meanSeconds * before.runs + ms) / (before.runs + 1)),
      maxSeconds: Math.max(before.maxSeconds, seconds(ms)),
      runs: before.runs + 1,
      executions: before.executions + executions,
      hasOtherNames: hasOtherNames || before.hasOtherNames || task.name !== before.task.name,
    });
  }
}
