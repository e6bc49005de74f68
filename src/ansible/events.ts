import { setImmediate } from "node:timers/promises";
import { attempt, type OpenFile, withFile } from "../proc/files.ts";
import { entries } from "../proc/paths.ts";
import { printable } from "../proc/text.ts";

// Events can be hundreds of megabytes and hold secrets, so we look at a few kilobytes and keep three fields.

const EVENT_FILE = /^(\d+)-(?!.*-partial\.json$).+\.json$/;
const HEAD_BYTES = 16 * 1024;
const TAIL_BYTES = 2 * 1024;
/** A search gives way to scans and scrapes this often. */
const SLICE_MS = 5;
/** Events that name a task which is still running. */
const IN_TASK = /"event": ?"(playbook_on_(handler_)?task_start|runner_on_start|runner_item_on_\w+|runner_retry)"/;

export interface Task {
  name: string;
  action: string | undefined;
  /** file:line */
  path: string | undefined;
}

export interface Found<T> {
  counter: number;
  writtenMs: number;
  value: T;
}

/** Quotes inside JSON strings are escaped, so these patterns match keys only. */
export function parseTask(head: string): Task | undefined {
  // A task's own fields come before its result, which may have keys of the same names.
  const text = head.split(/"res": ?/, 1)[0] ?? "";
  if (!IN_TASK.test(text)) return undefined;
  const field = (key: string, maxLength?: number): string | undefined => {
    const literal = new RegExp(`[{,]\\s*"${key}": ?("(?:[^"\\\\]|\\\\.)*")`).exec(text)?.[1];
    return literal && attempt(() => printable(String(JSON.parse(literal)), maxLength));
  };
  const name = field("task");
  return name === undefined ? undefined : { name, action: field("task_action"), path: field("task_path", 400) };
}

function readTask(file: OpenFile): Task | undefined {
  return parseTask(file.read(0, HEAD_BYTES).toString());
}

function readFailure(file: OpenFile): true | undefined {
  const event = /"event": ?"(\w+)"/.exec(file.read(0, HEAD_BYTES).toString())?.[1];
  const tail = file.read(Math.max(0, file.size - TAIL_BYTES), TAIL_BYTES).toString();
  const ignored = [...tail.matchAll(/"ignore_errors": ?(\w+)/g)].at(-1)?.[1];
  // Long output pushes the event's name out of the head; only failures end with ignore_errors.
  const failed = event ? /^runner_on_(failed|unreachable)$/.test(event) : ignored !== undefined;
  return failed && ignored !== "true" ? true : undefined;
}

/** The newest event between two counters that `read` accepts, in one pass and constant memory. */
async function newest<T>(
  directory: string,
  read: (file: OpenFile) => T | undefined,
  { after = -1, before = Number.POSITIVE_INFINITY } = {},
): Promise<Found<T> | undefined> {
  let best: Found<T> | undefined;
  let sliceEnd = performance.now() + SLICE_MS;
  try {
    for (const name of entries(directory)) {
      const counter = Number.parseInt(name, 10);
      if (counter > (best?.counter ?? after) && counter < before && EVENT_FILE.test(name)) {
        attempt(() =>
          withFile(`${directory}/${name}`, (file) => {
            const value = read(file);
            if (value !== undefined) best = { counter, writtenMs: file.mtimeMs, value };
          }),
        );
      }
      if (performance.now() > sliceEnd) {
        await setImmediate();
        sliceEnd = performance.now() + SLICE_MS;
      }
    }
  } catch {
    // A run with no readable events has no known task.
  }
  return best;
}

export async function findCurrentTask(directory: string, known?: Found<Task>): Promise<Found<Task> | undefined> {
  return (await newest(directory, readTask, { after: known?.counter })) ?? known;
}

export interface FailedTask {
  task: Task;
  /** How long it had been silent when it failed. */
  quietMs: number | undefined;
}

/** The task that failed the run. It need not be the last, as `rescue` and `always` follow it. */
export async function findFailedTask(directory: string): Promise<FailedTask | undefined> {
  const failure = await newest(directory, readFailure);
  const start = await newest(directory, readTask, { before: failure?.counter });
  return start && { task: start.value, quietMs: failure && Math.max(0, failure.writtenMs - start.writtenMs) };
}
