import type { Host } from "../../linux/host.ts";
import { firstTasks, keepChanged, readTaskTotals, type TaskTotals } from "../artifacts/task-totals.ts";
import type { Task } from "../artifacts/types.ts";
import type { PastRun } from "./past-runs.ts";

const MAX_SLOWEST = 10;
const MAX_TASKS = 5000;

interface TaskTime {
  task: Task;
  /** The number of runs that reached the task. */
  runs: number;
  /** How often the task started in all those runs. */
  executions: number;
  hasOtherNames: boolean;
  totalMs: number;
  maxMs: number;
}

export interface Profile {
  slowest: TaskTime[];
  /** The runs that were compared. Each task in `changed` changed in all of them. */
  compared: PastRun[];
  changed: Task[];
}

/** Finds the slowest tasks of these runs, and the tasks that change every time. Each event is read once. */
export async function readProfile(host: Host, runs: readonly PastRun[]): Promise<Profile> {
  // A run that stopped early would hide the changes of the tasks that it never reached.
  const successful = runs.filter((run) => run.ending.outcome === "successful");
  const comparable = successful.length > 0 ? successful : runs.filter((run) => !run.isRunning);
  const times = new Map<string, TaskTime>();
  const compared: PastRun[] = [];
  let changed: TaskTotals | undefined;
  for (const run of runs) {
    const totals = await readTaskTotals(host, run.runDir, run.ending.endedMs);
    if (!totals) continue;
    addTimes(times, totals);
    if (!comparable.includes(run)) continue;
    compared.push(run);
    changed = keepChanged(totals, changed);
  }
  const slowest = [...times.values()].sort((a, b) => b.totalMs / b.runs - a.totalMs / a.runs).slice(0, MAX_SLOWEST);
  return { slowest, compared, changed: firstTasks(changed) };
}

function addTimes(times: Map<string, TaskTime>, totals: TaskTotals): void {
  for (const [key, { task, ms, executions, hasOtherNames }] of totals) {
    if (!times.has(key) && times.size >= MAX_TASKS) continue;
    const before = times.get(key) ?? { task, runs: 0, executions: 0, hasOtherNames, totalMs: 0, maxMs: 0 };
    times.set(key, {
      task,
      runs: before.runs + 1,
      executions: before.executions + executions,
      hasOtherNames: hasOtherNames || before.hasOtherNames || task.name !== before.task.name,
      totalMs: before.totalMs + ms,
      maxMs: Math.max(before.maxMs, ms),
    });
  }
}
