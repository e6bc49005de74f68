import type { Host } from "../host/host.ts";
import { isChange, taskOf } from "./event.ts";
import { visitEvents } from "./listing.ts";
import { startReading } from "./reader.ts";
import type { Task } from "./types.ts";

const SHOWN = 20;
const MAX_TASKS = 2000;

/** The same task in another run: ids differ from run to run, and a name can be a template. */
export function taskKey(task: Task): string {
  return task.path || task.name;
}

/** The tasks that changed in every one of these runs that can still be read, in the order in which they run. */
export async function readChangedInAll(host: Host, runDirs: readonly string[]): Promise<Task[]> {
  const reader = startReading(host);
  let common: Map<string, Task> | undefined;
  for (const runDir of runDirs) {
    const changed = new Map<string, Task>();
    let last: string | undefined;
    await visitEvents(reader, runDir, { from: "oldest" }, (event, file) => {
      last = file.name;
      const task = isChange(event) && changed.size < MAX_TASKS ? taskOf(event) : undefined;
      if (task && (!common || common.has(taskKey(task)))) changed.set(taskKey(task), task);
    });
    // What is left of a run that was rotated away as we read says nothing of the rest.
    if (last !== undefined && host.exists(`${runDir}/job_events/${last}`)) common = changed;
    if (common?.size === 0) break;
  }
  return [...(common?.values() ?? [])].slice(0, SHOWN);
}
