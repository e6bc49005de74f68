import { isFromStdout } from "../../ansible/artifacts/task-state.ts";
import type { TaskState } from "../../ansible/artifacts/types.ts";
import { NEVER, type Scan } from "../../model/scan.ts";
import type { RunSample } from "./sample.ts";

/**
 * When a run last made progress. A new worker is progress for certain, and costs nothing to see.
 * Other events may be mere retries, so they count only once they have been read.
 */
export interface Progress {
  at: number;
  wallMs: number;
  /** Every event up to this time has been read. */
  knownAt: number;
  /** When the last event of any kind came. */
  eventAt: number;
  taskState: TaskState | undefined;
  readAt: number;
  /** The `eventMs` of the sample for which the events were last read. */
  readLastEventMs: number | undefined;
  /** The request to read the events, while it is unanswered. */
  pendingRead: { at: number; eventMs: number | undefined } | undefined;
}

export function stepProgress(
  before: { progress: Progress; sample: RunSample } | undefined,
  sample: RunSample,
  scan: Scan,
): Progress {
  const progress = before ? { ...before.progress } : firstProgress(sample, scan);
  const advance = (at: number, wallMs: number): void => {
    if (at > progress.at) Object.assign(progress, { at, wallMs });
  };
  if (before && sample.eventMs !== before.sample.eventMs) progress.eventAt = scan.now;
  const hasNewWorker = before && sample.workerStartMs > before.sample.workerStartMs;
  const hasNewProcess =
    before && sample.eventMs === undefined && sample.processSignature !== before.sample.processSignature;
  if (hasNewWorker || hasNewProcess) advance(scan.now, scan.wallMs);

  const answer = scan.answers.taskStates.get(sample.id);
  if (answer && progress.pendingRead) {
    const { taskState } = answer;
    const { eventMs = scan.wallMs } = sample;
    // Where events are not kept, as in an AWX job pod, every event counts as progress.
    const writtenMs = !taskState || isFromStdout(taskState) ? sample.eventMs : taskState.progress?.writtenMs;
    const isNew =
      !taskState || isFromStdout(taskState) || taskState.progress?.counter !== progress.taskState?.progress?.counter;
    // File times are compared only with each other, since the wall clock may have stepped.
    if (writtenMs !== undefined && isNew) advance(progress.eventAt - Math.max(0, eventMs - writtenMs), writtenMs);
    const { at: knownAt, eventMs: readLastEventMs } = progress.pendingRead;
    Object.assign(progress, { taskState, knownAt, readLastEventMs, readAt: scan.now, pendingRead: undefined });
  }
  if (!hasUnreadEvents(progress, sample)) progress.knownAt = scan.now;
  return progress;
}

export function hasUnreadEvents(progress: Progress, sample: RunSample): boolean {
  return sample.eventMs !== undefined && sample.eventMs !== progress.readLastEventMs;
}

/** A run may have been stuck since before the watchdog started, so its newest worker dates the progress. */
function firstProgress(sample: RunSample, { now, wallMs }: Scan): Progress {
  const toScanTime = (thenMs: number): number => now - Math.max(0, wallMs - Math.max(sample.startedWallMs, thenMs));
  const at = toScanTime(sample.workerStartWallMs);
  return {
    at,
    wallMs: wallMs - (now - at),
    knownAt: at,
    eventAt: toScanTime(sample.eventMs ?? 0),
    taskState: undefined,
    readAt: NEVER,
    readLastEventMs: undefined,
    pendingRead: undefined,
  };
}
