import { SHOWN_HOSTS } from "../../ansible/artifacts/task-state.ts";
import type { TaskState } from "../../ansible/artifacts/types.ts";
import type { Stack } from "../../ansible/python/stack.ts";
import { type Effects, NEVER, type Scan } from "../../model/scan.ts";
import type { Wait } from "../../model/wait.ts";
import { isStarved } from "../aborts/rule.ts";
import type { Limits } from "../runs/run.ts";
import type { WaitSample } from "../runs/sample.ts";
import { describeConnections, mayBePolled, type TrafficMeasurement } from "./connections.ts";
import { type Explanation, explainWait, type WaitFacts } from "./explain.ts";
import { stepWorkHistories, type WorkHistories } from "./work-history.ts";

/** What a quiet run has waited for since its last progress. */
export interface WaitState {
  sample: WaitSample;
  sampledAt: number;
  samples: number;
  workHistories: WorkHistories;
  /** The explanation as of this scan, and since when its reason has held. */
  current: Explanation;
  since: number;
  /** The explanation to report. `current` replaces it only after holding for a while, so reasons do not flap. */
  reported: Explanation;
  /** When the run's finished module last showed work. */
  atWorkAt: number;
  stack: { id: string; reason: string; at: number; stack: Stack | undefined } | undefined;
  traffic: TrafficMeasurement | undefined;
}

/** `holdMs` is how long a new reason must hold before it replaces the reported one. */
export function stepWaitState(
  before: WaitState | undefined,
  newSample: WaitSample | undefined,
  facts: Omit<WaitFacts, "sample" | "workHistories">,
  holdMs: number,
  scan: Scan,
): WaitState | undefined {
  const { now } = scan;
  const samples = newSample ? addSample(before, newSample, now) : before;
  if (!samples) return undefined;
  const current = explainWait({ ...facts, sample: samples.sample, workHistories: samples.workHistories });
  const since = before?.current.wait.reason === current.wait.reason ? Math.min(before.since, now) : scan.readsEndedAt;
  const atWorkAt = current.wait.killPlan?.plan === "at_work" ? now : (before?.atWorkAt ?? NEVER);
  const latest = { current, since, atWorkAt };
  const reported = before && keepsReport(before.reported, latest, facts, holdMs) ? before.reported : current;
  return {
    ...samples,
    ...latest,
    reported,
    stack: stepStack(before, scan),
    traffic: stepTraffic(before, reported, scan),
  };
}

function addSample(
  before: WaitState | undefined,
  sample: WaitSample,
  now: number,
): Pick<WaitState, "sample" | "sampledAt" | "samples" | "workHistories"> {
  const workHistories = before ? stepWorkHistories(before.workHistories, before, sample, now) : new Map();
  return { sample, sampledAt: now, samples: (before?.samples ?? 0) + 1, workHistories };
}

/** Whether the explanation that was reported at the last scan stands, in place of the current one. */
function keepsReport(
  reported: Explanation,
  { current, since, atWorkAt }: Pick<WaitState, "current" | "since" | "atWorkAt">,
  { now, busySince }: Pick<WaitFacts, "now" | "busySince">,
  holdMs: number,
): boolean {
  const isIdleExitHang = current.wait.reason === "exit_hang" && atWorkAt < now;
  // An exiting module looks idle between two bursts of work, and the advice must not flap.
  if (reported.wait.reason === current.wait.reason) return isIdleExitHang && atWorkAt >= busySince;
  // A healthy module can work for seconds as it exits, but an idle one is reported at once.
  return !isIdleExitHang && Math.max(0, now - since) < holdMs;
}

/** A stack that arrives belongs to the explanation for which the last scan requested it. */
function stepStack(before: WaitState | undefined, { now, answers }: Scan): WaitState["stack"] {
  const id = before?.reported.subject?.id;
  if (!before || id === undefined || !answers.stacks.has(id)) return before?.stack;
  return { id, reason: before.reported.wait.reason, at: now, stack: answers.stacks.get(id) };
}

function stepTraffic(
  before: WaitState | undefined,
  { connections = [] }: Explanation,
  scan: Scan,
): WaitState["traffic"] {
  const { traffic } = scan.answers;
  if (!traffic) return before?.traffic;
  return { at: scan.now, byInode: new Map(connections.map(({ inode }) => [inode, traffic.get(inode)])) };
}

/** Requests the stack and the traffic that a report needs, and again as they age. True if neither is missing. */
export function requestDetails(
  waiting: WaitState,
  { busyMs, holdMs }: Limits,
  scan: Omit<Scan, "answers">,
  effects: Effects,
): boolean {
  const { reported, stack, traffic } = waiting;
  const { subject, connections = [] } = reported;
  const ageMs = (reading: { at: number } | undefined): number => scan.now - (reading?.at ?? NEVER);
  const canReadStack = scan.canReadStacks && subject !== undefined;
  const lacksStack = canReadStack && !hasStack(waiting);
  // The stack of a working process goes stale, but only /status would show a newer one.
  const isStale = scan.inDetail && ageMs(stack) >= 2 * busyMs;
  // Hundreds of modules can hang at once, and their stacks must not hold up the report of any other stall.
  const urgent = reported.wait.reason !== "exit_hang";
  if (canReadStack && (lacksStack || isStale))
    effects.requests.push({ kind: "stack", id: subject.id, pid: subject.pid, urgent });

  const tcp = scan.canMeasureTraffic ? connections.filter(({ protocol }) => protocol === "tcp") : [];
  const isMeasured = tcp.every(({ inode }) => traffic?.byInode.has(inode));
  const intervalMs = isMeasured ? 2 * busyMs : holdMs;
  if (tcp.length > 0 && ageMs(traffic) >= intervalMs) effects.requests.push({ kind: "traffic", urgent });
  return !lacksStack && isMeasured;
}

/** The reported wait with all that is known of it. Data counts as moving if it did within `busyMs`. */
export function describeWaiting(
  waiting: WaitState,
  taskState: TaskState | undefined,
  cpuThrottled: number | undefined,
  now: number,
  busyMs: number,
): Wait {
  const stack = hasStack(waiting) ? waiting.stack?.stack : undefined;
  const awaitingHosts = taskState?.hosts.length ? taskState : undefined;
  const sshHosts = [...new Set(waiting.sample.workers.flatMap(({ sshHost }) => sshHost ?? []))].slice(0, SHOWN_HOSTS);
  const { wait, connections = [] } = waiting.reported;
  return {
    ...wait,
    detail: wait.detail === "polls" && !mayBePolled(connections, waiting.traffic) ? undefined : wait.detail,
    ...describeConnections(connections, waiting.traffic, waiting.sample.apiProxy, now, busyMs),
    where: stack?.where,
    stack: stack?.threads,
    hosts: awaitingHosts?.hosts ?? (sshHosts.length > 0 ? sshHosts : undefined),
    answered: awaitingHosts?.answered,
    cpuThrottled: isStarved(cpuThrottled) ? cpuThrottled : undefined,
  };
}

function hasStack({ stack, reported }: WaitState): boolean {
  return stack !== undefined && stack.id === reported.subject?.id && stack.reason === reported.wait.reason;
}
