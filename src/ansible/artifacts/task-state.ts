import type { Host } from "../../linux/host.ts";
import { startTimeSlices, type TimeSlices } from "../../linux/time-slices.ts";
import { type EventFile, listEvents, listLiveEvents, visitFiles } from "./event-files.ts";
import { advanceByPartials } from "./partial-events.ts";
import { advance, attemptOf, copyPosition, currentTask, toTaskState } from "./play-position.ts";
import type { PlayPosition, TaskState } from "./types.ts";

// A read opens the newest task's unseen events. If there are too many, it opens only the first and the last ones.
const FIRST_EVENTS = 200;
const LAST_EVENTS = 1000;

/**
 * Undefined if the run keeps no events. With `previous`, which is not changed, only new events are opened.
 * Unless `skipsTasks` is false, only the newest task's are, so a failure of an earlier task may go unseen.
 */
export async function readTaskState(
  host: Host,
  runDir: string,
  previous?: TaskState,
  skipsTasks = true,
): Promise<TaskState | undefined> {
  const read = await readPosition(startTimeSlices(host), runDir, previous?.cursor, skipsTasks);
  return read && { ...toTaskState(read.position), cursor: read.cursor };
}

export async function readPosition(
  reader: TimeSlices,
  runDir: string,
  previous?: PlayPosition,
  skipsTasks = true,
): Promise<{ position: PlayPosition; cursor: PlayPosition } | undefined> {
  const cursor = copyPosition(previous);
  const listing = await listLiveEvents(reader, runDir, cursor.counter, LAST_EVENTS);
  // A runner that streams its events numbers none, and its short-lived partial events are an incomplete record.
  if (cursor.counter === 0 && listing.count === 0) return undefined;

  cursor.hostsDiverge ||= listing.hostsDiverge;
  // Unless hosts go at their own pace, nothing before the newest task matters.
  const skipTo = cursor.hostsDiverge || !skipsTasks ? undefined : listing.lastStart;
  const after = skipTo === undefined ? cursor.counter : skipTo - 1;
  if (skipTo !== undefined) cursor.tasks = [];
  const last = listing.files.filter((file) => file.counter > after).reverse();
  const before = last[0]?.counter ?? 0;
  if (listing.count > LAST_EVENTS && before > after + 1) {
    const first = await listEvents(reader, runDir, { after, before, from: "oldest", limit: FIRST_EVENTS });
    await visitFiles(reader, runDir, first.files, (event) => advance(cursor, event));
    await advanceOverGap(reader, runDir, cursor, last, first.count - first.files.length);
  } else {
    await visitFiles(reader, runDir, last, (event) => advance(cursor, event));
  }
  cursor.counter = last.at(-1)?.counter ?? cursor.counter;
  return { cursor, position: listing.hasPartials ? await advanceByPartials(reader, runDir, cursor) : cursor };
}

/** Advances over the `last` events, which follow `unread` events that were skipped. */
async function advanceOverGap(
  reader: TimeSlices,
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
  await visitFiles(reader, runDir, last, (event) => {
    oldest ??= { counter: event.counter, writtenMs: event.writtenMs };
    firstAttempt ??= attemptOf(event);
    lastAttempt = attemptOf(event) ?? lastAttempt;
    advance(position, event);
  });
  if (unread === 0 || position.progress !== progress) return;

  // If Ansible's count of attempts accounts for the unread events, they were retries too.
  // Otherwise there may have been progress as late as the last of them.
  const attemptsPerEvent = (lastAttempt - (firstAttempt ?? 0) + 1) / last.length;
  if ((firstAttempt ?? 0) < unread * attemptsPerEvent) position.progress = oldest ?? progress;
  const retrying = currentTask(position)?.waiting.find((host) => host.attempts > 0);
  if (retrying && lastAttempt > 0) retrying.attempts = lastAttempt;
}
