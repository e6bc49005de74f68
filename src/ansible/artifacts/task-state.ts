import { attempt, type Host } from "../../linux/host.ts";
import { printable, printableBytes } from "../../linux/printable.ts";
import { readTail } from "./directory.ts";
import { type Event, hostOf, isFailure, isInTask, isResult, member, taskIdOf, taskOf } from "./event.ts";
import { type EventFile, listEvents, listLiveEvents, visitEvents, visitFiles } from "./event-files.ts";
import type { Task, TaskState } from "./types.ts";

// Folds a run's events into its position in the play.

// A read opens the newest task's events. If there are too many, it opens only the first and the last ones.
const FIRST_EVENTS = 200;
const LAST_EVENTS = 1000;
/** For a loop on one host, this many events at each end tell all. */
const EDGE_EVENTS = 5;
/** Ansible's `forks` setting keeps the number of busy hosts far below this. */
const MAX_HOSTS = 500;
export const SHOWN_HOSTS = 5;
const STDOUT_BYTES = 256 * 1024;
const BANNER = /^(?:TASK \[|RUNNING HANDLER \[|PLAY \[|PLAY RECAP ).*/gm;
const PAUSE_ACTION = /^(ansible\.(builtin|legacy)\.)?pause$/;

/** Task ids and host names are raw text. */
interface PlayPosition extends Partial<Pick<TaskState, "progress" | "lastCounter" | "unreadBefore">> {
  /** Hosts may be in different tasks, as under the `free` strategy. */
  hostsDiverge: boolean;
  /** The tasks that some host is still in, followed by the newest task. */
  tasks: TaskPosition[];
}

interface TaskPosition {
  id: string;
  task: Task;
  startedMs: number;
  /** The time of the task's last event that was not a result. */
  lastActiveMs: number;
  waiting: { name: string; attempts: number }[];
  answered: number;
  /** What a `pause` task has said that it waits for. */
  pause?: "timer" | "prompt";
}

/**
 * A run that keeps no events, as in a job pod, shows at most its task's name. Undefined if it shows nothing.
 * `earlier` is the previous reading of the same run.
 */
export async function readTaskState(host: Host, runDir: string, earlier?: TaskState): Promise<TaskState | undefined> {
  const position = await readPosition(host, runDir);
  // If the earlier reading reached past the events that this one skips, its progress stands. A new guess about those
  // events would change at every reading, and so pass for new progress.
  if (position?.unreadBefore && position.unreadBefore <= (earlier?.lastCounter ?? 0))
    position.progress = earlier?.progress;
  if (position) return toTaskState(position);
  const task = readTaskFromStdout(host, runDir);
  return task && { task, taskStartedMs: undefined, progress: undefined, attempts: 0, hosts: [], answered: 0 };
}

/** The task of the last banner. With `suppress_output_file` the runner keeps no stdout. */
function readTaskFromStdout(host: Host, runDir: string): Task | undefined {
  const tail = attempt(() => host.withFile(`${runDir}/stdout`, (file) => readTail(file, STDOUT_BYTES))) ?? "";
  const banners = [...tail.matchAll(BANNER)];
  // With display_args_to_stdout, a banner holds the task's arguments. One of several lines can imitate another banner.
  if (banners.some(([line]) => !/ \*{3,}$/.test(line))) return undefined;
  const title = /^(?:TASK|RUNNING HANDLER) \[(.*)\] \*+$/.exec(banners.at(-1)?.[0] ?? "")?.[1];
  if (title === undefined) return undefined;
  // Arguments follow the name as key=value, so the name ends before the first word that has an equals sign.
  const equalsAt = title.indexOf("=");
  const name = equalsAt < 0 ? title : title.slice(0, Math.max(0, title.lastIndexOf(" ", equalsAt)));
  return name ? { name: printableBytes(name), action: undefined, path: undefined } : undefined;
}

/** Whether a task has failed after the event with this counter, and its errors are not ignored. */
export async function hasFailedSince(host: Host, runDir: string, counter: number): Promise<boolean> {
  const { found } = await visitEvents(host, runDir, { from: "oldest", after: counter }, isFailure);
  return found !== undefined;
}

export async function readPosition(host: Host, runDir: string): Promise<PlayPosition | undefined> {
  const { files, count, hostsDiverge, lastStart } = await listLiveEvents(host, runDir, LAST_EVENTS);
  // A runner that streams its events numbers none.
  if (count === 0) return undefined;

  // Unless hosts go at their own pace, nothing before the newest task matters.
  const after = hostsDiverge || lastStart === undefined ? 0 : lastStart - 1;
  const last = files.filter((file) => file.counter > after).reverse();
  const before = last[0]?.counter ?? 0;
  const first =
    count > LAST_EVENTS && before > after + 1
      ? await listEvents(host, runDir, { after, before, from: "oldest", limit: FIRST_EVENTS })
      : { files: [], count: 0 };
  const ofLoop = hostsDiverge ? undefined : await readLoopOnOneHost(host, runDir, [...first.files, ...last]);
  if (ofLoop) return ofLoop;

  const position: PlayPosition = { hostsDiverge, tasks: [] };
  await visitFiles(host, runDir, first.files, (event) => advance(position, event));
  await advanceOverGap(host, runDir, position, last, first.count - first.files.length);
  return position;
}

/** Undefined unless the ends of a task's events show one host, and recent progress. */
async function readLoopOnOneHost(
  host: Host,
  runDir: string,
  files: readonly EventFile[],
): Promise<PlayPosition | undefined> {
  if (files.length <= 4 * EDGE_EVENTS) return undefined;
  const position: PlayPosition = { hostsDiverge: false, tasks: [] };
  const newest = files.slice(-EDGE_EVENTS);
  await visitFiles(host, runDir, [...files.slice(0, EDGE_EVENTS), ...newest], (event) => advance(position, event));
  const task = currentTask(position);
  const hasOneHost = task !== undefined && task.waiting.length + task.answered === 1;
  return hasOneHost && newest.some(({ counter }) => counter === position.progress?.counter) ? position : undefined;
}

/** Advances over the `last` events, which follow `unread` events that were skipped. */
async function advanceOverGap(
  host: Host,
  runDir: string,
  position: PlayPosition,
  last: EventFile[],
  unread: number,
): Promise<void> {
  const { progress, tasks, hostsDiverge } = position;
  // Any of several hosts may have answered in the gap. A host that is still in a loop reappears in later events.
  if (unread > 0 && (hostsDiverge || tasks.some((task) => task.waiting.length > 1))) {
    for (const task of tasks) task.waiting = [];
  }
  let oldest: TaskState["progress"];
  let firstAttempt: number | undefined;
  let lastAttempt = 0;
  await visitFiles(host, runDir, last, (event) => {
    oldest ??= { counter: event.counter, writtenMs: event.writtenMs };
    firstAttempt ??= attemptOf(event);
    lastAttempt = attemptOf(event) ?? lastAttempt;
    advance(position, event);
  });
  if (unread === 0 || position.progress !== progress) return;

  position.unreadBefore = oldest?.counter;
  // If Ansible's count of attempts accounts for the unread events, they were retries too.
  // Otherwise there may have been progress as late as the last of them.
  const attemptsPerEvent = (lastAttempt - (firstAttempt ?? 0) + 1) / last.length;
  if ((firstAttempt ?? 0) < unread * attemptsPerEvent) position.progress = oldest ?? progress;
  const retrying = currentTask(position)?.waiting.find((host) => host.attempts > 0);
  if (retrying && lastAttempt > 0) retrying.attempts = lastAttempt;
}

function advance(position: PlayPosition, event: Event): void {
  const { kind, counter, writtenMs } = event;
  position.lastCounter = counter;
  if (kind === "other" || kind === "item") followPause(position.tasks.at(-1), event);
  if (kind === "other") return;
  if (kind !== "retry") {
    position.progress = { counter, writtenMs };
    for (const task of position.tasks) for (const host of task.waiting) host.attempts = 0;
  }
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
function attemptOf(event: Event): number | undefined {
  const attempts = member(event.data.res, "attempts");
  return event.kind === "retry" && Number.isSafeInteger(attempts) ? Number(attempts) : undefined;
}

function toTaskState(position: PlayPosition): TaskState {
  const current = currentTask(position);
  const waiting = current?.waiting ?? [];
  return {
    task: current?.task,
    taskStartedMs: current?.startedMs,
    progress: position.progress,
    lastCounter: position.lastCounter,
    unreadBefore: position.unreadBefore,
    attempts: Math.max(0, ...waiting.map((host) => host.attempts)),
    hosts: waiting.slice(0, SHOWN_HOSTS).flatMap(({ name }) => (name ? [printable(name)] : [])),
    answered: current?.answered ?? 0,
    awaitsPrompt: (waiting.length > 0 && current?.pause === "prompt") || undefined,
  };
}
