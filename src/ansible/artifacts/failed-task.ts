import type { TimeSlices } from "../../linux/time-slices.ts";
import { type Event, hostOf, isInTask, readEvent, taskIdOf, taskOf } from "./event.ts";
import { type EventFile, eventsPath, listEvents, visitEvents, visitFiles } from "./event-files.ts";
import { member } from "./json.ts";
import type { Ending } from "./types.ts";

/** The exit code of a failure is worth parsing one large event for. */
const PARSE_BYTES = 1024 * 1024;
/** How far before a failure its task is followed. */
const TASK_EVENTS = 200;

export type Failure = Omit<Ending, "outcome" | "endedMs">;

/** The newest event that `matches`, with its task. It need not be the last: `rescue` and `always` follow it. */
export async function findFailure(
  reader: TimeSlices,
  runDir: string,
  matches: (event: Event) => boolean,
  after?: number,
): Promise<Failure | undefined> {
  let found: { event: Event; file: EventFile } | undefined;
  await visitEvents(reader, runDir, { from: "newest", after }, (event, file) => {
    if (matches(event)) found = { event, file };
    return found !== undefined;
  });
  if (!found) return undefined;
  const { event, file } = found;
  const whole = event.data.res ? event : readEvent(reader.host, `${eventsPath(runDir)}/${file.name}`, 0, PARSE_BYTES);
  const killed = diedOfSigkill(whole?.data.res);
  return { cause: killed ? "process_killed" : undefined, ...(await followTask(reader, runDir, event)) };
}

/** A shell reports 137 for a child that SIGKILL ended, and Python -9. */
function diedOfSigkill(result: unknown): boolean {
  const items = member(result, "results");
  const failed = Array.isArray(items) ? items.filter((item) => member(item, "failed") === true) : [];
  return [result, ...failed].some((one) => member(one, "rc") === -9 || member(one, "rc") === 137);
}

async function followTask(reader: TimeSlices, runDir: string, failure: Event): Promise<Failure> {
  const id = taskIdOf(failure);
  const since = (event: Event): number => Math.max(0, failure.writtenMs - event.writtenMs);
  const found: Failure = { task: taskOf(failure) };
  const visit = (event: Event): boolean => {
    if (!isInTask(event) || (id !== undefined && taskIdOf(event) !== id)) return false;
    // Another host's retries are not this one's.
    if (event.kind !== "task" && id !== undefined && hostOf(event) !== hostOf(failure)) return false;
    found.task ??= taskOf(event);
    found.taskQuietMs ??= since(event);
    if (event.kind === "task") found.taskTotalMs = since(event);
    return event.kind === "task";
  };
  const range = { before: failure.counter, from: "newest", limit: TASK_EVENTS } as const;
  for (const startsOnly of [false, true]) {
    const { files } = await listEvents(reader, runDir, { ...range, startsOnly });
    if (await visitFiles(reader, runDir, files, visit)) break;
  }
  return found;
}
