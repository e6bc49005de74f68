import { type Effects, NEVER, type Scan, seconds } from "../core/scan.ts";
import type { Traffic } from "../proc/traffic.ts";
import type { Stack } from "../python/stack.ts";
import { type Efforts, stepEfforts } from "./effort.ts";
import { type Explanation, explainWait, type Facts } from "./explain.ts";
import type { WaitSample } from "./sample.ts";
import type { Wait } from "./wait.ts";

const MAX_PEERS = 5;
const MAX_TRAFFIC_AGE_MS = 60_000;

/** What a quiet run has waited for since its last progress. */
export interface Waiting {
  sample: WaitSample;
  sampledAt: number;
  samples: number;
  efforts: Efforts;
  /** As of this scan, and since when its reason has held. */
  current: Explanation;
  since: number;
  /** What is reported. It follows `current` once that has held for a while, so that reasons do not flap. */
  reported: Explanation;
  stack: { id: string; reason: string; stack: Stack | undefined } | undefined;
  traffic: { at: number; byInode: ReadonlyMap<string, Traffic> } | undefined;
}

export type Surroundings = Omit<Facts, "sample" | "efforts">;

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
  const efforts =
    before && fresh
      ? stepEfforts(before.efforts, before.sample, fresh, now, now - before.sampledAt)
      : (before?.efforts ?? new Map());
  const current = explainWait({ ...surroundings, sample, efforts });
  const { reason } = current.wait;
  const since = before?.current.wait.reason === reason ? Math.min(before.since, now) : now;
  const follows = !before || before.reported.wait.reason === reason || reason === "exit_hang" || now - since >= holdMs;
  const asked = before?.reported;
  return {
    sample,
    sampledAt: fresh || !before ? now : before.sampledAt,
    samples: (before?.samples ?? 0) + (fresh ? 1 : 0),
    efforts,
    current,
    since,
    reported: follows ? current : before.reported,
    stack:
      asked?.subject && answers.stacks.has(asked.subject.id)
        ? { id: asked.subject.id, reason: asked.wait.reason, stack: answers.stacks.get(asked.subject.id) }
        : before?.stack,
    traffic: answers.traffic ? { at: now, byInode: pick(answers.traffic, current) } : before?.traffic,
  };
}

/** Asks for the stack and the traffic that a report needs. True if it has all that can be had. */
export function requestDetails(waiting: Waiting, quietMs: number, scan: Scan, effects: Effects): boolean {
  const { subject, connections = [] } = waiting.reported;
  const needsStack = scan.canReadStacks && subject !== undefined && !hasStack(waiting);
  if (needsStack) effects.requests.push({ kind: "stack", id: subject.id, pid: subject.pid });
  const measurable = scan.canMeasureTraffic && connections.some(({ protocol }) => protocol === "tcp");
  if (measurable && scan.now - (waiting.traffic?.at ?? NEVER) >= Math.min(MAX_TRAFFIC_AGE_MS, quietMs)) {
    effects.requests.push({ kind: "traffic" });
  }
  return !needsStack && (!measurable || waiting.traffic !== undefined);
}

/** The reported wait with all that is known of it. Data counts as moving if it did within `busyMs`. */
export function describeWaiting(waiting: Waiting, now: number, busyMs: number): Wait {
  const stack = hasStack(waiting) ? waiting.stack?.stack : undefined;
  return {
    ...waiting.reported.wait,
    ...describeConnections(waiting, now, busyMs),
    where: stack?.where,
    stack: stack?.threads,
  };
}

function describeConnections({ reported, traffic, sample }: Waiting, now: number, busyMs: number): Partial<Wait> {
  const all = reported.connections ?? [];
  // One that is still being made is what it waits for, whatever others it keeps open.
  const connecting = all.filter(({ state }) => state === "connecting");
  const peers = [...new Set((connecting.length > 0 ? connecting : all).map(({ address }) => address))].slice(
    0,
    MAX_PEERS,
  );
  if (peers.length === 0) return {};
  const named = { peers, apiProxy: peers.find((peer) => peer === sample.apiProxy) };
  if (connecting.length > 0) return { ...named, connection: "connecting" };
  const measured = all.flatMap(({ inode }) => traffic?.byInode.get(inode) ?? []);
  if (!traffic || measured.length === 0) return { ...named, connection: "open" };
  const silentMs = Math.min(...measured.map((one) => one.silentMs));
  if (silentMs < busyMs) return { ...named, connection: "moving", silentSeconds: seconds(silentMs) };
  return { ...named, connection: "silent", silentSeconds: seconds(silentMs + now - traffic.at) };
}

function hasStack({ stack, reported }: Waiting): boolean {
  return stack !== undefined && stack.id === reported.subject?.id && stack.reason === reported.wait.reason;
}

function pick(traffic: ReadonlyMap<string, Traffic>, { connections = [] }: Explanation): Map<string, Traffic> {
  return new Map([...traffic].filter(([inode]) => connections.some((connection) => connection.inode === inode)));
}
