import type { Stack } from "../../ansible/python/stack.ts";
import type { Traffic } from "../../linux/ss.ts";
import { type Effects, NEVER, type Scan } from "../../model/scan.ts";
import type { Wait } from "../../model/wait.ts";
import type { Limits } from "../runs/run.ts";
import type { WaitSample } from "../runs/sample.ts";
import { describeConnections, type Measurement } from "./connections.ts";
import { type Explanation, explainWait, type Facts } from "./explain.ts";
import { stepWorkHistories, type WorkHistories } from "./work-history.ts";

/** What a quiet run has waited for since its last progress. */
export interface Waiting {
  sample: WaitSample;
  sampledAt: number;
  samples: number;
  workHistories: WorkHistories;
  /** As of this scan, and since when its reason has held. */
  current: Explanation;
  since: number;
  /** What is reported. It follows `current` once that has held for a while, so that reasons do not flap. */
  reported: Explanation;
  /** When its finished module last showed work. */
  atWorkAt: number;
  stack: { id: string; reason: string; at: number; stack: Stack | undefined } | undefined;
  traffic: Measurement | undefined;
}

export type Surroundings = Omit<Facts, "sample" | "workHistories">;

/** `holdMs` is how long a new reason must hold before it replaces the reported one. */
export function stepWaiting(
  before: Waiting | undefined,
  fresh: WaitSample | undefined,
  surroundings: Surroundings,
  holdMs: number,
  scan: Scan,
): Waiting | undefined {
  const sample = fresh ?? before?.sample;
  if (!sample) return undefined;
  const { now, answers } = scan;
  const workHistories =
    before && fresh
      ? stepWorkHistories(before.workHistories, before.sample, fresh, now, now - before.sampledAt)
      : (before?.workHistories ?? new Map());
  const current = explainWait({ ...surroundings, sample, workHistories });
  const { reason } = current.wait;
  const since = before?.current.wait.reason === reason ? Math.min(before.since, now) : scan.readBy;
  const isSame = before?.reported.wait.reason === reason;
  const atWorkAt = current.wait.killPlan?.plan === "at_work" ? now : (before?.atWorkAt ?? NEVER);
  // A healthy module can work for seconds as it exits. One that is idle is told at once.
  const follows = !before || isSame || (reason === "exit_hang" && atWorkAt < now) || Math.max(0, now - since) >= holdMs;
  // Between two bursts of work it looks idle, and the advice must not flap either.
  const isBetweenBursts = isSame && reason === "exit_hang" && atWorkAt < now && atWorkAt >= surroundings.busySince;
  const reported = before && (!follows || isBetweenBursts) ? before.reported : current;
  const asked = before?.reported;
  return {
    sample,
    sampledAt: fresh || !before ? now : before.sampledAt,
    samples: (before?.samples ?? 0) + (fresh ? 1 : 0),
    workHistories,
    current,
    since,
    reported,
    atWorkAt,
    stack:
      asked?.subject && answers.stacks.has(asked.subject.id)
        ? { id: asked.subject.id, reason: asked.wait.reason, at: now, stack: answers.stacks.get(asked.subject.id) }
        : before?.stack,
    traffic: answers.traffic ? { at: now, byInode: pick(answers.traffic, reported) } : before?.traffic,
  };
}

/** Asks for the stack and the traffic that a report needs, and again as they age. True if it has all that can be had. */
export function requestDetails(
  waiting: Waiting,
  { busyMs, holdMs }: Limits,
  scan: Omit<Scan, "answers">,
  effects: Effects,
): boolean {
  const { reported, stack, traffic } = waiting;
  const { subject, connections = [] } = reported;
  const ageMs = (reading: { at: number } | undefined): number => scan.now - (reading?.at ?? NEVER);
  const readable = scan.canReadStacks && subject !== undefined;
  const needsStack = readable && !hasStack(waiting);
  // A process that works moves on, and only /status would show it.
  if (needsStack || (readable && scan.inDetail && ageMs(stack) >= 2 * busyMs)) {
    effects.requests.push({ kind: "stack", id: subject.id, pid: subject.pid });
  }
  const tcp = scan.canMeasureTraffic ? connections.filter(({ protocol }) => protocol === "tcp") : [];
  const isMeasured = tcp.every(({ inode }) => traffic?.byInode.has(inode));
  if (tcp.length > 0 && ageMs(traffic) >= (isMeasured ? 2 * busyMs : holdMs))
    effects.requests.push({ kind: "traffic" });
  return !needsStack && isMeasured;
}

/** The reported wait with all that is known of it. Data counts as moving if it did within `busyMs`. */
export function describeWaiting(waiting: Waiting, now: number, busyMs: number): Wait {
  const stack = hasStack(waiting) ? waiting.stack?.stack : undefined;
  return {
    ...waiting.reported.wait,
    ...describeConnections(waiting.reported.connections ?? [], waiting.traffic, waiting.sample.apiProxy, now, busyMs),
    where: stack?.where,
    stack: stack?.threads,
  };
}

function hasStack({ stack, reported }: Waiting): boolean {
  return stack !== undefined && stack.id === reported.subject?.id && stack.reason === reported.wait.reason;
}

function pick(
  traffic: ReadonlyMap<string, Traffic>,
  { connections = [] }: Explanation,
): Map<string, Traffic | undefined> {
  return new Map(connections.map(({ inode }) => [inode, traffic.get(inode)]));
}
