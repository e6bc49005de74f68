import type { Host } from "../../linux/host.ts";
import { type Event, isChange, isResult, taskIdOf, taskOf } from "./event.ts";
import { visitEvents } from "./event-files.ts";
import type { Task } from "./types.ts";

const MAX_TASKS = 2000;

/** The totals of a task over a run, however often the task was included. */
interface TaskTotal {
  task: Task;
  ms: number;
  changed: boolean;
  /** How often the task started. */
  executions: number;
  /** The task's name is a template, and `task` has only the first of its names. */
  hasOtherNames: boolean;
}

/** Keyed by file and line, since task ids differ from run to run and a name can be a template. */
export type TaskTotals = Map<string, TaskTotal>;

interface RunningTask {
  total: TaskTotal;
  /** The time of the task's last event, by Ansible's time stamp and by the file's mtime. */
  atMs: number;
  writtenMs: number;
  busyHosts: number;
}

/** Undefined if no event can be read, or if the run was rotated away meanwhile. */
export async function readTaskTotals(host: Host, runDir: string, endedMs?: number): Promise<TaskTotals | undefined> {
  const totals: TaskTotals = new Map();
  const running = new Map<string, RunningTask>();
  let lastFile: string | undefined;
  const { readAll } = await visitEvents(host, runDir, { from: "oldest" }, (event) => {
    lastFile = event.path;
    const id = event.kind === "other" ? undefined : taskIdOf(event);
    if (id === undefined) return;
    if (event.kind === "task") {
      for (const [other, { busyHosts }] of running) if (busyHosts <= 0) running.delete(other);
    }
    const current = running.get(id) ?? (running.size < MAX_TASKS ? startTask(totals, event) : undefined);
    if (!current) return;
    running.set(id, current);
    const atMs = timeOf(event);
    current.total.ms += Math.max(0, atMs - current.atMs);
    current.total.changed ||= isChange(event);
    if (event.kind === "task") {
      current.total.executions++;
      current.total.hasOtherNames ||= taskOf(event)?.name !== current.total.task.name;
    }
    current.atMs = atMs;
    current.writtenMs = event.writtenMs;
    current.busyHosts += event.kind === "start" ? 1 : isResult(event) ? -1 : 0;
  });
  if (lastFile === undefined || !host.exists(lastFile)) return undefined;
  // A task that was cut off ran until the end.
  for (const { total, writtenMs, busyHosts } of running.values()) {
    if (readAll && busyHosts > 0 && endedMs !== undefined) total.ms += Math.max(0, endedMs - writtenMs);
  }
  return totals;
}

function startTask(totals: TaskTotals, event: Event): RunningTask | undefined {
  const task = taskOf(event);
  if (!task) return undefined;
  const key = task.path || task.name;
  if (!totals.has(key) && totals.size < MAX_TASKS)
    totals.set(key, { task, ms: 0, changed: false, executions: 0, hasOtherNames: false });
  const total = totals.get(key);
  return total && { total, atMs: timeOf(event), writtenMs: event.writtenMs, busyHosts: 0 };
}

/** Prefers Ansible's stamp, since a lagging runner writes files late. Old runners omit the stamp's UTC offset. */
function timeOf({ created = "", writtenMs }: Event): number {
  return Date.parse(`${created.replace("+00:00", "")}Z`) || writtenMs;
}

const MAX_SHOWN_TASKS = 20;

/** The tasks that changed in every one of these runs that can still be read, in the order in which they run. */
export async function readAlwaysChangedTasks(host: Host, runDirs: readonly string[]): Promise<Task[]> {
  let common: TaskTotals | undefined;
  for (const runDir of runDirs) {
    const totals = await readTaskTotals(host, runDir);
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
