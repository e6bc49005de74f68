import type { Host } from "../../linux/host.ts";
import type { TimeSlices } from "../../linux/time-slices.ts";
import { type Event, hostOf, isInTask, readEvent, taskIdOf, taskOf } from "./event.ts";
import { listEvents, visitEvents, visitFiles } from "./event-files.ts";
import { member } from "./json.ts";
import type { Ending } from "./types.ts";

/** The exit code or the message of a failure is worth parsing one large event for. */
const PARSE_BYTES = 1024 * 1024;
/** How many events before a failure are searched for the start of its task. */
const TASK_EVENTS = 200;

export type Failure = Omit<Ending, "outcome" | "endedMs">;

/** The newest event that `matches`, with its task. Events of `rescue` and `always` blocks may follow a failure. */
export async function findFailure(
  reader: TimeSlices,
  runDir: string,
  matches: (event: Event) => boolean,
  after?: number,
): Promise<Failure | undefined> {
  const { found } = await visitEvents(reader, runDir, { from: "newest", after }, matches);
  if (!found) return undefined;
  const killed = diedOfSigkill(readResult(reader.host, found));
  return { cause: killed ? "process_killed" : undefined, ...(await readTaskTiming(reader, runDir, found)) };
}

/** A task's result, which can hold secrets. Undefined if it is too large to parse. */
export function readResult(host: Host, event: Event): unknown {
  return event.data.res ?? readEvent(host, event.path, event.counter, PARSE_BYTES)?.data.res;
}

export function failedItemsOf(result: unknown): unknown[] {
  const items = member(result, "results");
  return Array.isArray(items) ? items.filter((item) => member(item, "failed") === true) : [];
}

/** A shell reports 137 for a child that SIGKILL ended, and Python -9. */
function diedOfSigkill(result: unknown): boolean {
  return [result, ...failedItemsOf(result)].map((item) => member(item, "rc")).some((rc) => rc === -9 || rc === 137);
}

async function readTaskTiming(reader: TimeSlices, runDir: string, failure: Event): Promise<Failure> {
  const id = taskIdOf(failure);
  const msUntilFailure = (event: Event): number => Math.max(0, failure.writtenMs - event.writtenMs);
  const found: Failure = { task: taskOf(failure) };
  const visit = (event: Event): boolean => {
    if (!isInTask(event) || (id !== undefined && taskIdOf(event) !== id)) return false;
    // Retries on another host say nothing about the host that failed.
    if (event.kind !== "task" && id !== undefined && hostOf(event) !== hostOf(failure)) return false;
    found.task ??= taskOf(event);
    found.taskQuietMs ??= msUntilFailure(event);
    if (event.kind === "task") found.taskTotalMs = msUntilFailure(event);
    return event.kind === "task";
  };
  const range = { before: failure.counter, from: "newest", limit: TASK_EVENTS } as const;
  for (const startsOnly of [false, true]) {
    const { files } = await listEvents(reader, runDir, { ...range, startsOnly });
    if (await visitFiles(reader, runDir, files, visit)) break;
  }
  return found;
}
