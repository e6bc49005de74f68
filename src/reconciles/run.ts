import { holdArtifacts, readLastEventMs } from "../ansible/artifacts/directory.ts";
import { readRunMetadata } from "../ansible/artifacts/extravars.ts";
import { readTaskState } from "../ansible/artifacts/task-state.ts";
import type { ResourceMetadata, TaskState } from "../ansible/artifacts/types.ts";
import type { Proc } from "../ansible/process-table.ts";
import type { Resource } from "../ansible/resource.ts";
import { hasKind } from "../ansible/roles.ts";
import type { Stack } from "../ansible/stack.ts";
import { attempt, type HeldDirectory, type Host } from "../linux/host.ts";
import { readAnonymousBytes, readPrivateBytes } from "../linux/proc.ts";
import { type Moment, NEVER, seconds } from "../linux/time.ts";
import type { RunIdentity } from "../model/events.ts";
import { durationFor, type Policy } from "../model/policy.ts";
import type { StallReason, Wait } from "../model/wait.ts";
import type { RunProcesses } from "./run-processes.ts";
import type { Waiter } from "./waiters.ts";

const MAX_BUSY_MS = 30_000;
const MAX_HOLD_MS = 10_000;
const CPU_SPAN_MS = 15_000;
const MIN_CPU_SPAN_MS = 200;

/** A run as one inspection read it. */
export interface Run extends RunProcesses {
  readAt: number;
  /** Held open until the run's end is logged. */
  artifacts: HeldDirectory | undefined;
  metadata: ResourceMetadata | undefined;
  /** The id of the process that started the run's runner, or of a job's worker. */
  operatorId: string | undefined;
  startedWallMs: number;
  limits: Thresholds;
  taskState: TaskState | undefined;
  progress: Progress;
  memoryBytes: number;
  peakMemoryBytes: number;
  cpuCores: number;
  cpuReadings: readonly { at: number; cpuMs: number }[];
  /** What the run waits for. `explainRuns` sets this. */
  waiting?: Waiting;
}

/** What a run has waited for since its last progress. */
export interface Waiting {
  wait: Wait;
  /** The process whose stack can say more of the wait. */
  subject?: Proc;
  waiters: readonly Waiter[];
  /** The reason as of this inspection, and since when it has held. `wait` follows once it has held for a while. */
  reason: StallReason;
  since: number;
  stalled: boolean;
  /** The stack of `subject`. It is undefined if py-spy failed. */
  stackReading?: { of: string; at: number; stack: Stack | undefined };
  /** Each reason that the present stall has had. The last is added once its stack is known. */
  reasons: readonly StallReason[];
  /** A task has failed since the stall that the last inspection showed. */
  taskFailed?: true;
}

export interface Thresholds {
  stallMs: number;
  abortMs: number;
  /** For how long work that came in a burst is remembered. */
  busyMs: number;
  /** How long a new reason must hold before it is reported. */
  holdMs: number;
}

/** When a run last started a task, a loop item or a worker, or had a host's result. A retry is no progress. */
export interface Progress {
  /** Changes with each step of progress. */
  mark: string;
  at: number;
  wallMs: number;
  /** When the last event of any kind came. */
  eventAt: number;
  eventWallMs: number | undefined;
  /** The start of the newest worker, since the boot. */
  workerStartMs: number;
}

/** `last` is the same run at the previous inspection. */
export async function readRun(
  host: Host,
  processes: RunProcesses,
  last: Run | undefined,
  { moment, policy, operatorId }: { moment: Moment; policy: Policy; operatorId: string | undefined },
): Promise<Run> {
  const { root, members } = processes;
  // Where only the playbook's environment names the run, that name goes when the playbook exits.
  const { runner, resource, job, artifactsDir } = processes.artifactsDir === undefined && last ? last : processes;
  const startedAt = moment.now - (moment.uptimeMs - root.stat.startMs);
  const startedWallMs = last?.startedWallMs ?? moment.wallMs - (moment.now - startedAt);
  const artifacts = last?.artifacts ?? (artifactsDir ? holdArtifacts(host, root.pid, artifactsDir) : undefined);
  const eventWallMs = artifacts && readLastEventMs(host, artifacts);
  const taskState = artifacts && (await readTaskState(host, artifacts.path, last?.taskState));
  // The resource's next run replaces the file with this run's metadata, so the first reading is kept.
  const metadata = last?.metadata ?? (artifacts && resource && readRunMetadata(host, artifacts.path, resource));
  // A dying run has given up its memory, and is logged with what it had.
  const memoryBytes = last && readOwnBytes(host, root) === 0 ? last.memoryBytes : readMemoryBytes(host, members);
  const cpuMs = members.reduce((sum, { stat }) => sum + stat.cpuMs + stat.childCpuMs, 0);
  const cpuReadings = addToSpan(
    last?.cpuReadings ?? [{ at: startedAt, cpuMs: 0 }],
    { at: moment.now, cpuMs },
    CPU_SPAN_MS,
  );
  const [then = { at: startedAt, cpuMs: 0 }] = cpuReadings;
  return {
    ...processes,
    runner,
    resource,
    job,
    artifactsDir,
    readAt: moment.now,
    artifacts,
    metadata,
    operatorId: last?.operatorId ?? operatorId,
    startedWallMs,
    limits: thresholdsFor(policy, resource),
    taskState,
    progress: findProgress(processes, taskState, eventWallMs, last, moment),
    memoryBytes,
    peakMemoryBytes: Math.max(memoryBytes, last?.peakMemoryBytes ?? 0),
    cpuCores:
      Math.round((1000 * Math.max(0, cpuMs - then.cpuMs)) / Math.max(moment.now - then.at, MIN_CPU_SPAN_MS)) / 1000,
    cpuReadings,
  };
}

export function identify({ resource, metadata, job, taskState }: Run): RunIdentity {
  return { resource, uid: metadata?.uid, job, task: taskState?.task };
}

export function quietMsOf({ readAt, progress }: Run): number {
  return readAt - progress.at;
}

/** The time that the run has spent in its current task, over all attempts. */
export function taskTotalSeconds({ taskState }: Run, wallMs: number): number | undefined {
  const startedMs = taskState?.taskStartedMs;
  return startedMs === undefined ? undefined : seconds(Math.max(0, wallMs - startedMs));
}

/** Keeps two readings of a counter, so that the older lies one to two spans back, however often it is read. */
export function addToSpan<T extends { at: number }>(readings: readonly T[], latest: T, spanMs: number): readonly T[] {
  return latest.at - (readings.at(-1)?.at ?? NEVER) >= spanMs ? [...readings.slice(-1), latest] : readings;
}

/** The memory of these processes, without the files that they map and the pages that a fork shares with its parent. */
export function readMemoryBytes(host: Host, processes: readonly Proc[]): number {
  return processes.reduce((sum, process) => sum + readOwnBytes(host, process), 0);
}

function readOwnBytes(host: Host, { pid, stat }: Proc): number {
  return attempt(() => (stat.forked ? readPrivateBytes(host, pid) : readAnonymousBytes(host, pid))) ?? 0;
}

function thresholdsFor(policy: Policy, resource: Resource | undefined): Thresholds {
  const stallMs = durationFor(policy.stallAfter, resource?.kind);
  const abortMs = durationFor(policy.abortAfter, resource?.kind);
  const quarterMs = Math.min(stallMs, abortMs) / 4;
  return { stallMs, abortMs, busyMs: Math.min(MAX_BUSY_MS, quarterMs), holdMs: Math.min(MAX_HOLD_MS, quarterMs) };
}

function findProgress(
  { root, playbook, members }: RunProcesses,
  taskState: TaskState | undefined,
  eventWallMs: number | undefined,
  last: Run | undefined,
  { now, wallMs, uptimeMs }: Moment,
): Progress {
  const hasEvents = eventWallMs !== undefined;
  const isStep = (member: Proc): boolean => {
    // A job's worker may have waited for long before its job came.
    if (member.stat.ppid === root.pid && hasKind(root, "job_runner")) return true;
    if (!hasEvents) return hasKind(member, "playbook") || hasKind(member, "module_file");
    // A worker's fork or a nested playbook is no progress, since each attempt of a retry starts new ones.
    return hasKind(member, "playbook") && (member === playbook || member.stat.ppid === playbook?.pid);
  };
  const steps = members.filter(isStep);
  const workerStartMs = Math.max(
    last?.progress.workerStartMs ?? root.stat.startMs,
    ...steps.map(({ stat }) => stat.startMs),
  );
  // Where events are not kept, as in a job pod, each counts. With no events, ended workers show as CPU time of children.
  const endedSteps = steps.map((step) => (hasKind(step, "playbook") ? step.stat.childCpuMs : 0)).filter(Boolean);
  const mark = `${workerStartMs} ${taskState?.progress?.counter ?? eventWallMs ?? endedSteps}`;

  // What has changed since the last inspection did so after it, whatever the wall clock or a freeze has done meanwhile.
  const toObserved = (agoMs: number): number => Math.max(last?.readAt ?? NEVER, now - Math.max(0, agoMs));
  const writtenMs = taskState?.progress?.writtenMs ?? eventWallMs;
  const eventAgoMs = writtenMs === undefined ? (last ? 0 : Number.POSITIVE_INFINITY) : wallMs - writtenMs;
  const at =
    mark === last?.progress.mark ? last.progress.at : toObserved(Math.min(uptimeMs - workerStartMs, eventAgoMs));
  const hasNewEvent = !last || eventWallMs !== last.progress.eventWallMs;
  const eventAt = hasNewEvent ? toObserved(wallMs - (eventWallMs ?? 0)) : last.progress.eventAt;
  return {
    mark,
    at,
    wallMs: at === last?.progress.at ? last.progress.wallMs : wallMs - (now - at),
    eventAt,
    eventWallMs,
    workerStartMs,
  };
}
