import type { Module } from "../../hangs/module.ts";
import type { Socket } from "../../linux/proc/sockets.ts";
import type { Policy } from "../../model/policy.ts";
import { type Effects, type Scan, seconds } from "../../model/scan.ts";
import type { KillPlan, Wait } from "../../model/wait.ts";
import { mayAbort, STARVED_SHARE } from "../aborts/rule.ts";
import { describeWaiting, requestDetails, stepWaiting, type Waiting } from "../stalls/waiting.ts";
import { hasUnread, type Progress, stepProgress } from "./progress.ts";
import { identify, type Limits, limitsFor, type Run, stepUsage, taskTotalSeconds } from "./run.ts";
import type { RunSample } from "./sample.ts";

/** What the steps before this one have found. */
export interface RunContext {
  scan: Scan;
  policy: Policy;
  effects: Effects;
  canInspect: boolean;
  modules: ReadonlyMap<string, Module>;
  /** The runs with a hung module, whose record will need the task. */
  curing: ReadonlySet<string | undefined>;
  killPlanOf(module: Module): KillPlan;
  cpuThrottled(operatorId: string | undefined): number | undefined;
}

export function stepRun(before: Run | undefined, sample: RunSample, context: RunContext): Run {
  const { scan, policy, effects } = context;
  const limits = before?.limits ?? limitsFor(sample, policy);
  const startedAt = before?.startedAt ?? scan.now - Math.max(0, scan.wallMs - sample.startedWallMs);
  const seen = stepProgress(before, sample, scan);
  const uid = scan.answers.taskStates.get(sample.id)?.facts?.uid ?? before?.uid;
  const waiting = follow(before, sample, seen, limits, context);
  // Telling busy from quiet takes two samples.
  const isExplained = waiting !== undefined && waiting.samples > 1;
  const stalled = isExplained && seen.knownAt - seen.at >= limits.stallMs;
  const progress = requestTaskState(seen, sample, limits, stalled, uid, context);
  const cpuThrottled = context.cpuThrottled(sample.operatorId);
  const evidence = {
    canInspect: context.canInspect,
    reason: waiting?.current.wait.reason,
    heldMs: isExplained ? progress.knownAt - Math.max(waiting.since, progress.at) : 0,
    hasUnread: hasUnread(progress, sample),
    cpuThrottled,
  };
  const run: Run = {
    sample,
    uid,
    limits,
    startedAt,
    progress,
    waiting,
    wait: waiting && describe(waiting, progress, limits, cpuThrottled, scan),
    stalled,
    logged: before?.logged ?? [],
    overdue: mayAbort(evidence, policy.abortReasons, limits.abortMs),
    abort: before?.abort,
    usage: stepUsage(before?.usage, sample, startedAt, scan.now),
  };
  if (!before) effects.events.push({ event: "run_started", ...identify(run), pid: sample.pid });
  const hasDetails =
    (stalled || run.overdue) && waiting !== undefined && requestDetails(waiting, limits, scan, effects);
  const told = emitStall(run, hasDetails, context);
  return run.overdue ? abortIfConfirmed(told, hasDetails && before?.overdue === true, context) : told;
}

function follow(
  before: Run | undefined,
  sample: RunSample,
  progress: Progress,
  limits: Limits,
  { scan, modules, killPlanOf }: RunContext,
): Waiting | undefined {
  const last = before?.waiting;
  if (!last && !sample.wait) return undefined;
  // A taskState can date a progress back to before the wait began, which then goes on.
  const movedOn = before && progress.at !== before.progress.at && progress.at >= (last?.since ?? 0);
  const surroundings = {
    modules,
    killPlanOf,
    taskState: progress.taskState,
    runnerLost: sample.runner === "lost",
    hasEvents: scan.now - progress.eventAt < Math.min(limits.stallMs, limits.abortMs),
    busySince: scan.now - limits.busyMs,
    // Traffic is measured again after this long, so the measurements leave no gap.
    isSilent: ({ inode }: Socket) => (last?.traffic?.byInode.get(inode)?.silentMs ?? 0) >= 2 * limits.busyMs,
    now: scan.now,
  };
  return stepWaiting(
    movedOn ? undefined : last,
    sample.wait,
    surroundings,
    before?.logged.length ? limits.holdMs : 0,
    scan,
  );
}

/** Events are read only when someone needs the task, or they alone can tell whether the run is stuck. */
function requestTaskState(
  progress: Progress,
  sample: RunSample,
  { stallMs, holdMs }: Limits,
  stalled: boolean,
  uid: string | undefined,
  { scan, policy, effects, curing }: RunContext,
): Progress {
  const { now } = scan;
  if (!progress.asked) {
    if (!hasUnread(progress, sample)) return progress;
    const sinceReadMs = now - progress.readAt;
    const isDue = now - progress.at >= 2 * holdMs && sinceReadMs >= holdMs;
    const decidesStall = !stalled && now - progress.at >= stallMs;
    const isWanted = scan.inDetail || (curing.has(sample.id) && sinceReadMs > 0);
    if (!isDue && !decidesStall && !isWanted) return progress;
  }
  const withFacts = policy.kubeEvents && uid === undefined;
  effects.requests.push({ kind: "taskState", id: sample.id, previous: progress.taskState, withFacts });
  return progress.asked ? progress : { ...progress, asked: { at: now, eventMs: sample.eventMs } };
}

function describe(
  waiting: Waiting,
  { taskState }: Progress,
  limits: Limits,
  throttled: number | undefined,
  scan: Scan,
): Wait {
  const hasHosts = taskState !== undefined && taskState.hosts.length > 0;
  return {
    ...describeWaiting(waiting, scan.now, limits.busyMs),
    hosts: hasHosts ? taskState.hosts : undefined,
    answered: hasHosts ? taskState.answered : undefined,
    cpuThrottled: (throttled ?? 0) >= STARVED_SHARE ? throttled : undefined,
  };
}

/** A stall is told once its details are in, and once per reason. One that ends before that is not told at all. */
function emitStall(run: Run, hasDetails: boolean, { scan, effects }: RunContext): Run {
  const { wait, logged, progress } = run;
  if (!run.stalled || !wait) {
    if (logged.length > 0) effects.events.push({ event: "stall_over", ...identify(run) });
    return logged.length > 0 ? { ...run, logged: [] } : run;
  }
  if (!hasDetails || logged.includes(wait.reason) || run.abort === "sent") return run;
  effects.events.push({
    event: "stall",
    ...identify(run),
    quietSeconds: seconds(scan.now - progress.at),
    taskTotalSeconds: taskTotalSeconds(run, scan),
    ...wait,
  });
  return { ...run, logged: [...logged, wait.reason] };
}

/** An abort is not urgent, and its record is all that tells of it, so it waits for the details. */
function abortIfConfirmed(run: Run, confirmed: boolean, { scan, effects }: RunContext): Run {
  const { dryRun } = scan;
  if (!run.wait || run.abort === "sent" || (dryRun && run.abort === "announced")) return run;
  if (!confirmed) return run;
  effects.events.push({
    event: "abort",
    ...identify(run),
    by: "sidecar",
    runPid: run.sample.pid,
    quietSeconds: seconds(scan.now - run.progress.at),
    dryRun,
    repeated: run.abort === "announced",
    ...run.wait,
  });
  return { ...run, abort: dryRun ? "announced" : "sent" };
}
