import type { Module } from "../../hangs/module.ts";
import type { Socket } from "../../linux/proc/sockets.ts";
import type { Policy } from "../../model/policy.ts";
import { type Effects, type Scan, seconds } from "../../model/scan.ts";
import type { KillPlan } from "../../model/wait.ts";
import { mayAbort } from "../aborts/rule.ts";
import { describeWaiting, requestDetails, stepWaitState, type WaitState } from "../stalls/wait-state.ts";
import { hasUnreadEvents, stepProgress } from "./progress.ts";
import { identify, limitsFor, MIN_WAIT_SAMPLES, type Run, stepUsage, taskTotalSeconds } from "./run.ts";
import type { RunSample } from "./sample.ts";

const EXIT_HANG_DETAILS_WITHIN_MS = 2500;

/** What the earlier steps of a scan have found. */
export interface RunContext {
  scan: Scan;
  policy: Policy;
  effects: Effects;
  canInspect: boolean;
  modules: ReadonlyMap<string, Module>;
  /** The ids of the runs with a hung module, whose log record will need the task. */
  curing: ReadonlySet<string | undefined>;
  killPlanOf(module: Module): KillPlan;
  cpuThrottled(operatorId: string | undefined): number | undefined;
}

/** Brings a run up to date with one scan, and logs its stall or starts its abort when either is due. */
export function stepRun(before: Run | undefined, sample: RunSample, context: RunContext): Run {
  const { scan, effects } = context;
  const run = updateRun(before, sample, context);
  if (!before) effects.events.push({ event: "run_started", ...identify(run), pid: sample.pid });
  if (run.progress.pendingRead || needsTaskState(run, context)) requestTaskState(run, context);
  const needsDetails = run.stalled || run.abortDue;
  const hasDetails = needsDetails && run.waiting && requestDetails(run.waiting, run.limits, scan, effects);
  if (!run.stalled) emitStallOver(run, context);
  else if (hasDetails || isExitHangOverdue(run, context)) emitStall(run, context);
  // An abort is not urgent, and its record is the only trace of the run, so it waits for the details.
  if (hasDetails && run.abortDue && before?.abortDue) startAbort(run, context);
  return run;
}

/** Returns a new run with a new `progress`, which the rest of the step may change without touching `before`. */
function updateRun(before: Run | undefined, sample: RunSample, context: RunContext): Run {
  const { scan, policy, canInspect } = context;
  const limits = before?.limits ?? limitsFor(sample, policy);
  const startedAt = before?.startedAt ?? scan.now - Math.max(0, scan.wallMs - sample.startedWallMs);
  const progress = stepProgress(before, sample, scan);
  const waiting = updateWaiting(before, { sample, progress, limits }, context);
  const isExplained = waiting !== undefined && waiting.samples >= MIN_WAIT_SAMPLES;
  const cpuThrottled = context.cpuThrottled(sample.operatorId);
  const stalled = isExplained && progress.knownAt - progress.at >= limits.stallMs;
  return {
    sample,
    facts: scan.answers.taskStates.get(sample.id)?.facts ?? before?.facts,
    limits,
    startedAt,
    progress,
    waiting,
    wait: waiting && describeWaiting(waiting, progress.taskState, cpuThrottled, scan.now, limits.busyMs),
    stalled,
    stalledAt: stalled ? (before?.stalledAt ?? scan.now) : undefined,
    loggedReasons: before?.loggedReasons ?? [],
    abortDue: mayAbort({ sample, progress, waiting, limits }, policy.abortReasons, canInspect, cpuThrottled),
    abort: before?.abort,
    usage: stepUsage(before?.usage, sample, startedAt, scan.now),
  };
}

function updateWaiting(
  before: Run | undefined,
  { sample, progress, limits }: Pick<Run, "sample" | "progress" | "limits">,
  { scan, modules, killPlanOf }: RunContext,
): WaitState | undefined {
  const last = before?.waiting;
  // The events can date new progress to before the wait began. Such progress does not end the wait.
  const hasProgressed = before && progress.at !== before.progress.at && progress.at >= (last?.since ?? 0);
  const waitContext = {
    modules,
    killPlanOf,
    taskState: progress.taskState,
    runnerLost: sample.runner === "lost",
    hasRecentEvents: scan.now - progress.eventAt < Math.min(limits.stallMs, limits.abortMs),
    busySince: scan.now - limits.busyMs,
    // Traffic is measured at this interval, so a silence this long leaves no gap between measurements.
    isSilent: ({ inode }: Socket) => (last?.traffic?.byInode.get(inode)?.silentMs ?? 0) >= 2 * limits.busyMs,
    now: scan.now,
  };
  const holdMs = before?.loggedReasons.length ? limits.holdMs : 0;
  return stepWaitState(hasProgressed ? undefined : last, sample.wait, waitContext, holdMs, scan);
}

/** Events are read only when a report needs the task, or when they alone can show whether the run is stuck. */
function needsTaskState(
  { sample, progress, limits, stalled, loggedReasons }: Run,
  { scan, curing }: RunContext,
): boolean {
  const quietMs = scan.now - progress.at;
  const sinceReadMs = scan.now - progress.readAt;
  const isDue = quietMs >= 2 * limits.holdMs && sinceReadMs >= limits.holdMs;
  const decidesStall = !stalled && (quietMs >= limits.stallMs || loggedReasons.length > 0);
  const isForReport = scan.inDetail || (curing.has(sample.id) && sinceReadMs > 0);
  return hasUnreadEvents(progress, sample) && (isDue || decidesStall || isForReport);
}

function requestTaskState(run: Run, { scan, effects, curing }: RunContext): void {
  const { sample, progress, facts, loggedReasons, waiting } = run;
  const routine = waiting === undefined && !curing.has(sample.id) && loggedReasons.length === 0;
  const failedSince = loggedReasons.length > 0 ? progress.taskState?.progress?.counter : undefined;
  effects.requests.push({ kind: "taskState", id: sample.id, withFacts: facts === undefined, failedSince, routine });
  progress.pendingRead ??= { at: scan.now, eventMs: sample.eventMs };
}

/** The stack of a hung module may be far back in the queue, so the record of its stall does not wait long for it. */
function isExitHangOverdue({ wait, stalledAt, loggedReasons }: Run, { scan }: RunContext): boolean {
  const isFirstReason = loggedReasons.length === 0 && stalledAt !== undefined;
  return wait?.reason === "exit_hang" && isFirstReason && scan.now - stalledAt >= EXIT_HANG_DETAILS_WITHIN_MS;
}

/** A stall is logged once per reason. */
function emitStall(run: Run, { scan, effects }: RunContext): void {
  const { wait, loggedReasons } = run;
  if (!wait || loggedReasons.includes(wait.reason) || run.abort === "sent") return;
  effects.events.push({
    event: "stall",
    ...identify(run),
    quietSeconds: seconds(scan.now - run.progress.at),
    taskTotalSeconds: taskTotalSeconds(run, scan),
    finalizer: run.facts?.finalizer,
    ...wait,
  });
  run.loggedReasons = [...loggedReasons, wait.reason];
}

/** Waits for the events that ended the stall. A run that ends first has its stall ended with its outcome. */
function emitStallOver(run: Run, { scan, effects }: RunContext): void {
  const { progress, loggedReasons } = run;
  const hasReadEnd = progress.readAt === scan.now || !hasUnreadEvents(progress, run.sample);
  if (loggedReasons.length === 0 || !hasReadEnd) return;
  effects.events.push({
    event: "stall_over",
    ...identify(run),
    taskFailed: scan.answers.taskStates.get(run.sample.id)?.hasFailed || undefined,
  });
  run.loggedReasons = [];
}

function startAbort(run: Run, { scan: { now, dryRun }, effects }: RunContext): void {
  if (!run.wait || run.abort === "sent" || (dryRun && run.abort === "announced")) return;
  effects.events.push({
    event: "abort",
    ...identify(run),
    by: "sidecar",
    runPid: run.sample.pid,
    quietSeconds: seconds(now - run.progress.at),
    dryRun,
    repeated: run.abort === "announced",
    ...run.wait,
  });
  run.abort = dryRun ? "announced" : "sent";
}
