import type { RunIdentity } from "../../model/events.ts";
import { durationFor, type Policy } from "../../model/policy.ts";
import { type Scan, seconds } from "../../model/scan.ts";
import type { StallReason, Wait } from "../../model/wait.ts";
import type { Waiting } from "../stalls/waiting.ts";
import type { Progress } from "./progress.ts";
import type { RunSample } from "./sample.ts";

/** All that is known of one run, as of the last scan. */
export interface Run {
  sample: RunSample;
  uid: string | undefined;
  limits: Limits;
  startedAt: number;
  progress: Progress;
  waiting: Waiting | undefined;
  /** `waiting`, as it is reported. */
  wait: Wait | undefined;
  stalled: boolean;
  /** The reasons logged for the present stall. */
  logged: readonly StallReason[];
  /** It has passed --abort-after. The next scan reads all its processes, and only that one may end it. */
  overdue: boolean;
  abort: "announced" | "sent" | undefined;
  usage: RunUsage;
}

export interface Limits {
  stallMs: number;
  abortMs: number;
  /** For how long work that came in a burst is remembered. */
  busyMs: number;
  /** How long a new reason must hold, and how often a quiet run is looked at. */
  holdMs: number;
}

export interface RunUsage {
  peakMemoryBytes: number;
  /** Two earlier readings, of which the older is the start of the span for `cpuCores`. */
  marks: readonly [CpuMark, CpuMark];
}

interface CpuMark {
  at: number;
  cpuMs: number;
}

const MAX_BUSY_MS = 30_000;
const MAX_HOLD_MS = 10_000;
const CPU_SPAN_MS = 15_000;
const MIN_CPU_SPAN_MS = 200;

export function limitsFor({ resource }: RunSample, policy: Policy): Limits {
  const stallMs = durationFor(policy.stallAfter, resource?.kind);
  const abortMs = durationFor(policy.abortAfter, resource?.kind);
  const quarterMs = Math.min(stallMs, abortMs) / 4;
  return { stallMs, abortMs, busyMs: Math.min(MAX_BUSY_MS, quarterMs), holdMs: Math.min(MAX_HOLD_MS, quarterMs) };
}

export function stepUsage(before: RunUsage | undefined, sample: RunSample, startedAt: number, now: number): RunUsage {
  const start = { at: startedAt, cpuMs: 0 };
  const { peakMemoryBytes, marks } = before ?? { peakMemoryBytes: 0, marks: [start, start] };
  return {
    peakMemoryBytes: Math.max(peakMemoryBytes, sample.memoryBytes),
    marks: now - marks[1].at < CPU_SPAN_MS ? marks : [marks[1], { at: now, cpuMs: sample.cpuMs }],
  };
}

export function cpuCoresOf({ usage, sample }: Run, now: number): number {
  const [{ at, cpuMs }] = usage.marks;
  return Math.round((1000 * Math.max(0, sample.cpuMs - cpuMs)) / Math.max(now - at, MIN_CPU_SPAN_MS)) / 1000;
}

export function identify({ sample, uid, progress }: Run): RunIdentity {
  return { resource: sample.resource, uid, job: sample.job, task: progress.taskState?.task };
}

/** The whole time in its task, with all attempts. */
export function taskTotalSeconds({ progress }: Run, { wallMs }: Pick<Scan, "wallMs">): number | undefined {
  const startedMs = progress.taskState?.taskStartedMs;
  return startedMs === undefined ? undefined : seconds(Math.max(0, wallMs - startedMs));
}

/** Whether a scan is to read what the run waits for. That is dear, so a quiet run is read only now and then. */
export function needsWaitSample(run: Run, now: number, membersChanged: boolean, policy: Policy): boolean {
  const { stallMs, abortMs, busyMs, holdMs } = run.limits;
  const { waiting } = run;
  const quietMs = now - run.progress.at;
  // Ahead of the stall, so that its first reason already knows of work that comes in bursts.
  if (quietMs < stallMs - busyMs && !(Number.isFinite(abortMs) && quietMs >= holdMs)) return false;
  if (!waiting || waiting.samples < 2 || membersChanged) return true;
  // A stall can last for days. Work that it showed must not be forgotten before the next look.
  const isSettled = run.logged.includes(waiting.current.wait.reason) && waiting.current === waiting.reported;
  if (now - waiting.sampledAt >= (isSettled ? busyMs : holdMs) / 2) return true;
  return Number.isFinite(abortMs) && policy.abortReasons.includes(waiting.current.wait.reason);
}
