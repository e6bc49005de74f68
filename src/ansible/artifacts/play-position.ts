import { printable } from "../../linux/printable.ts";
import { type Event, hostOf, isFailure, isInTask, isResult, taskIdOf, taskOf } from "./event.ts";
import { member } from "./json.ts";
import type { PlayPosition, TaskPosition, TaskState } from "./types.ts";

// Folds events into a run's position in its play. Only `advance` mutates a position, and callers pass it a copy.

/** Ansible's `forks` setting keeps the number of busy hosts far below this. */
const MAX_HOSTS = 500;
export const SHOWN_HOSTS = 5;
const PAUSE_ACTION = /^(ansible\.(builtin|legacy)\.)?pause$/;

export function copyPosition(position: PlayPosition | undefined): PlayPosition {
  return position ? structuredClone(position) : { counter: 0, created: "", hostsDiverge: false, tasks: [] };
}

export function advance(position: PlayPosition, event: Event): void {
  const { kind, counter, writtenMs } = event;
  if (kind === "other" || kind === "item") followPause(position.tasks.at(-1), event);
  if (kind === "other") return;
  position.created = event.created ?? position.created;
  if (kind !== "retry") {
    position.progress = { counter, writtenMs };
    for (const task of position.tasks) for (const host of task.waiting) host.attempts = 0;
  }
  if (isFailure(event)) position.hasFailed = true;
  if (kind === "play") position.tasks = [];
  const task = kind === "play" || kind === "stats" ? undefined : enterTask(position, event);
  if (!task) return;
  if (isInTask(event)) task.lastActiveMs = writtenMs;
  if (kind === "task") return;

  const name = hostOf(event) ?? "";
  const known = task.waiting.find((host) => host.name === name);
  if (!known || isResult(event)) {
    for (const other of position.tasks) other.waiting = other.waiting.filter((host) => host.name !== name);
  }
  if (isResult(event)) task.answered++;
  else if (known) known.attempts += kind === "retry" ? 1 : 0;
  else if (position.tasks.reduce((sum, other) => sum + other.waiting.length, 0) < MAX_HOSTS) {
    task.waiting.push({ name, attempts: kind === "retry" ? 1 : 0 });
  }
}

/** A `pause` prints its time limit if it has one, and then any prompt under its task's name in brackets. */
function followPause(task: TaskPosition | undefined, { kind, stdout }: Event): void {
  if (!task || !PAUSE_ACTION.test(task.task.action ?? "")) return;
  if (kind === "item") task.pause = undefined;
  else if (/^Pausing for \d+ seconds/m.test(stdout)) task.pause = "timer";
  else if (/^\[(?![A-Z ]*WARNING\]).*\]\r?$/m.test(stdout)) task.pause ??= "prompt";
}

/** Every event of a task names the task, so the position moves on even if the start event was unreadable. */
function enterTask(position: PlayPosition, event: Event): TaskPosition | undefined {
  const id = taskIdOf(event);
  const known = position.tasks.findLast((task) => task.id === id);
  // A handler starts again under its old id. Under `free`, a task starts once for each host.
  if (known && (event.kind !== "task" || known.waiting.length > 0)) return known;
  const task = taskOf(event);
  if (id === undefined || !task) {
    if (event.kind === "task") position.tasks = [];
    return undefined;
  }
  const entered = { id, task, startedMs: event.writtenMs, lastActiveMs: event.writtenMs, waiting: [], answered: 0 };
  const unfinished = position.hostsDiverge ? position.tasks.filter((other) => other.waiting.length > 0) : [];
  position.tasks = [...unfinished, entered];
  return entered;
}

/** The newest task that a host has not answered, or else the newest. */
export function currentTask({ tasks }: PlayPosition): TaskPosition | undefined {
  return tasks.findLast((task) => task.waiting.length > 0) ?? tasks.at(-1);
}

/** Ansible's own count of a retrying task's attempts, which `no_log` hides. */
export function attemptOf(event: Event): number | undefined {
  const attempts = member(event.data.res, "attempts");
  return event.kind === "retry" && Number.isSafeInteger(attempts) ? Number(attempts) : undefined;
}

export function toTaskState(position: PlayPosition): TaskState {
  const current = currentTask(position);
  const waiting = current?.waiting ?? [];
  return {
    task: current?.task,
    taskStartedMs: current?.startedMs,
    progress: position.progress,
    attempts: Math.max(0, ...waiting.map((host) => host.attempts)),
    hosts: waiting.slice(0, SHOWN_HOSTS).flatMap(({ name }) => (name ? [printable(name)] : [])),
    answered: current?.answered ?? 0,
    hasFailed: position.hasFailed === true,
    awaitsPrompt: (waiting.length > 0 && current?.pause === "prompt") || undefined,
  };
}
