import type { TaskState } from "../../ansible/artifacts/types.ts";
import { NEVER, type Scan } from "../../model/scan.ts";
import type { RunSample } from "./sample.ts";

/**
 * When a run last made progress. A new worker is progress for certain, and costs nothing to see.
 * Other events may be mere retries, so they count once the taskState has been read.
 */
export interface Progress {
  at: number;
  wallMs: number;
  /** Up to this time there is no event that we have not read. */
  knownAt: number;
  /** When the last event of any kind came. */
  eventAt: number;
  taskState: TaskState | undefined;
  readAt: number;
  /** The `eventMs` that the taskState covers. */
  readEventMs: number | undefined;
  asked: { at: number; eventMs: number | undefined } | undefined;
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
  const hasMoved = before && sample.eventMs === undefined && sample.signature !== before.sample.signature;
  if (hasNewWorker || hasMoved) advance(scan.now, scan.wallMs);

  const answer = scan.answers.taskStates.get(sample.id);
  if (answer && progress.asked) {
    const { taskState } = answer;
    const { eventMs = scan.wallMs } = sample;
    // Where events are not kept, as in an AWX job pod, each must pass for progress.
    const writtenMs = taskState ? taskState.progress?.writtenMs : sample.eventMs;
    const isNew = !taskState || taskState.progress?.counter !== progress.taskState?.progress?.counter;
    // File times are compared only with each other, since the wall clock may have stepped.
    if (writtenMs !== undefined && isNew) advance(progress.eventAt - Math.max(0, eventMs - writtenMs), writtenMs);
    const { at: knownAt, eventMs: readEventMs } = progress.asked;
    Object.assign(progress, { taskState, knownAt, readEventMs, readAt: scan.now, asked: undefined });
  }
  if (!hasUnread(progress, sample)) progress.knownAt = scan.now;
  return progress;
}

export function hasUnread(progress: Progress, sample: RunSample): boolean {
  return sample.eventMs !== undefined && sample.eventMs !== progress.readEventMs;
}

/** It may have been stuck since before we started. */
function firstProgress(sample: RunSample, { now, wallMs }: Scan): Progress {
  const ago = (thenMs: number): number => now - Math.max(0, wallMs - Math.max(sample.startedWallMs, thenMs));
  const at = ago(sample.workerStartWallMs);
  return {
    at,
    wallMs: wallMs - (now - at),
    knownAt: at,
    eventAt: ago(sample.eventMs ?? 0),
    taskState: undefined,
    readAt: NEVER,
    readEventMs: undefined,
    asked: undefined,
  };
}
