import type { Host } from "../../linux/host.ts";
import { startTimeSlices } from "../../linux/time-slices.ts";
import { readTaskTotals, type TaskTotals } from "./task-totals.ts";
import type { Task } from "./types.ts";

const MAX_SHOWN_TASKS = 20;

/** The tasks that changed in every one of these runs that can still be read, in the order in which they run. */
export async function readAlwaysChangedTasks(host: Host, runDirs: readonly string[]): Promise<Task[]> {
  const reader = startTimeSlices(host);
  let common: TaskTotals | undefined;
  for (const runDir of runDirs) {
    const totals = await readTaskTotals(reader, runDir);
    if (totals) common = keepChanged(totals, common);
    if (common?.size === 0) break;
  }
  return firstTasks(common);
}

/** The tasks of a run that changed, and that are also in `earlier` if it is given. */
export function keepChanged(totals: TaskTotals, earlier: TaskTotals | undefined): TaskTotals {
  return new Map([...totals].filter(([key, { changed }]) => changed && (earlier?.has(key) ?? true)));
}

export function firstTasks(totals: TaskTotals | undefined): Task[] {
  return [...(totals?.values() ?? [])].slice(0, MAX_SHOWN_TASKS).map(({ task }) => task);
}
