import type { TimeSlices } from "../../linux/time-slices.ts";
import { type Event, isChange, isResult, taskIdOf, taskOf } from "./event.ts";
import { eventsPath, visitEvents } from "./event-files.ts";
import type { Task } from "./types.ts";

const MAX_TASKS = 2000;

/** All that one task did in one run, however often it was included. */
export interface TaskTotal {
  task: Task;
  ms: number;
  changed: boolean;
}

/** By file and line: ids differ from run to run, and a name can be a template. */
export type TaskTotals = Map<string, TaskTotal>;

interface Started {
  total: TaskTotal;
  /** Its last event, by Ansible's clock and by the file's. */
  atMs: number;
  writtenMs: number;
  hostsAtWork: number;
}

/** Undefined if no event can be read, or if the run was rotated away meanwhile. */
export async function readTaskTotals(
  reader: TimeSlices,
  runDir: string,
  endedMs?: number,
): Promise<TaskTotals | undefined> {
  const totals: TaskTotals = new Map();
  const started = new Map<string, Started>();
  let lastFile: string | undefined;
  const read = await visitEvents(reader, runDir, { from: "oldest" }, (event, file) => {
    lastFile = file.name;
    const id = event.kind === "other" ? undefined : taskIdOf(event);
    if (id === undefined) return;
    if (event.kind === "task") {
      for (const [other, { hostsAtWork }] of started) if (hostsAtWork <= 0) started.delete(other);
    }
    const current = started.get(id) ?? (started.size < MAX_TASKS ? start(totals, event) : undefined);
    if (!current) return;
    started.set(id, current);
    const atMs = timeOf(event);
    current.total.ms += Math.max(0, atMs - current.atMs);
    current.total.changed ||= isChange(event);
    current.atMs = atMs;
    current.writtenMs = event.writtenMs;
    current.hostsAtWork += event.kind === "start" ? 1 : isResult(event) ? -1 : 0;
  });
  if (lastFile === undefined || !reader.host.exists(`${eventsPath(runDir)}/${lastFile}`)) return undefined;
  // A task that was cut off ran until the end.
  for (const { total, writtenMs, hostsAtWork } of started.values()) {
    if (read === "all" && hostsAtWork > 0 && endedMs !== undefined) total.ms += Math.max(0, endedMs - writtenMs);
  }
  return totals;
}

function start(totals: TaskTotals, event: Event): Started | undefined {
  const task = taskOf(event);
  if (!task) return undefined;
  const key = task.path || task.name;
  if (!totals.has(key) && totals.size < MAX_TASKS) totals.set(key, { task, ms: 0, changed: false });
  const total = totals.get(key);
  return total && { total, atMs: timeOf(event), writtenMs: event.writtenMs, hostsAtWork: 0 };
}

/** A file is written late when the runner lags behind. The stamp is in UTC, and older runners do not say so. */
function timeOf({ created = "", writtenMs }: Event): number {
  return Date.parse(`${created.replace("+00:00", "")}Z`) || writtenMs;
}
