import type { ResourceMetadata } from "../../ansible/artifacts/types.ts";
import type { RunIdentity } from "../../model/events.ts";
import { durationFor, type Policy } from "../../model/policy.ts";
import { type Scan, seconds } from "../../model/scan.ts";
import type { StallReason, Wait } from "../../model/wait.ts";
import type { WaitState } from "../stalls/wait-state.ts";
import type { Progress } from "./progress.ts";
import type { RunSample } from "./sample.ts";

/** All that is known of one run, as of the last scan. */
export interface Run {
  sample: RunSample;
  facts: ResourceMetadata | undefined;
  limits: Limits;
  startedAt: number;
  progress: Progress;
  waiting: WaitState | undefined;
  /** `waiting`, as it is reported. */
  wait: Wait | undefined;
  stalled: boolean;
  /** Since when the run has counted as stalled. */
  stalledAt: number | undefined;
  /** The reasons that have been logged for the present stall. */
  loggedReasons: readonly StallReason[];
  /** The run has passed --abort-after. The next scan reads all its processes, and only that scan may abort it. */
  abortDue: boolean;
  /** `announced` in a dry run. */
  abort: "announced" | "sent" | undefined;
  usage: RunUsage;
}

export interface Limits {
  stallMs: number;
  abortMs: number;
  /** For how long work that came in a burst is remembered. */
  busyMs: number;
  /** How long a new reason must hold before it is reported. Also paces the reads of a quiet run. */
  holdMs: number;
}

interface RunUsage {
  peakMemoryBytes: number;
  /** Two earlier readings, of which the older is the start of the span for `cpuCores`. */
  cpuReadings: readonly [CpuReading, CpuReading];
}

type CpuReading = { at: number; cpuMs: number };

/** Distinguishing a busy process from an idle one takes two samples. */
export const MIN_WAIT_SAMPLES = 2;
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
  const { peakMemoryBytes, cpuReadings } = before ?? { peakMemoryBytes: 0, cpuReadings: [start, start] };
  return {
    peakMemoryBytes: Math.max(peakMemoryBytes, sample.memoryBytes),
    cpuReadings:
      now - cpuReadings[1].at < CPU_SPAN_MS ? cpuReadings : [cpuReadings[1], { at: now, cpuMs: sample.cpuMs }],
  };
}

export function cpuCoresOf({ usage, sample }: Run, now: number): number {
  const [{ at, cpuMs }] = usage.cpuReadings;
  return Math.round((1000 * Math.max(0, sample.cpuMs - cpuMs)) / Math.max(now - at, MIN_CPU_SPAN_MS)) / 1000;
}

export function identify({ sample, facts, progress }: Run): RunIdentity {
  return { resource: sample.resource, uid: facts?.uid, job: sample.job, task: progress.taskState?.task };
}

/** The time that the run has spent in its current task, over all attempts. */
export function taskTotalSeconds({ progress }: Run, { wallMs }: Pick<Scan, "wallMs">): number | undefined {
  const startedMs = progress.taskState?.taskStartedMs;
  return startedMs === undefined ? undefined : seconds(Math.max(0, wallMs - startedMs));
}

/** Whether a scan should read what the run waits for. The read is costly, so it is done only now and then. */
export function needsWaitSample(run: Run, now: number, membersChanged: boolean, policy: Policy): boolean {
  const { waiting, limits } = run;
  const { stallMs, abortMs, busyMs, holdMs } = limits;
  const canAbort = Number.isFinite(abortMs);
  const quietMs = now - run.progress.at;
  // Sampling starts ahead of the stall, so that the first reason accounts for work that comes in bursts.
  if (quietMs < stallMs - busyMs && !(canAbort && quietMs >= holdMs)) return false;
  if (!waiting || waiting.samples < MIN_WAIT_SAMPLES || membersChanged) return true;
  // A stall can last for days, so a logged one is sampled less often, but before its last work is forgotten.
  const isLogged = run.loggedReasons.includes(waiting.current.wait.reason) && waiting.current === waiting.reported;
  if (now - waiting.sampledAt >= (isLogged ? busyMs : holdMs) / 2) return true;
  return canAbort && policy.abortReasons.includes(waiting.current.wait.reason);
}
