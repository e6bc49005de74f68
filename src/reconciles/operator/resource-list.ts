import { kindKeyOf, parseResourceKey } from "../../ansible/resource.ts";
import { durationFor, type Policy } from "../../model/policy.ts";
import { type Effects, type Scan, seconds } from "../../model/scan.ts";
import type { OperatorMetrics } from "./metrics-text.ts";

// Follows the resources that the operator lists, to tell which have been deleted and which have never had a run.

/** An operator lists its resources within this time of starting its controllers. Until then none counts as deleted. */
const FIRST_LIST_MS = 30_000;
/** File times and process start times can be this far behind the wall clock. */
const CLOCK_SLACK_MS = 1000;
/** A new leader can have thousands of resources to reconcile, and their records must not overrun the log's buffer. */
const MAX_RECORDS_PER_SCAN = 100;

export interface ResourceList {
  /** When the request for this list was sent. */
  readWallMs: number;
  /** When the operator was first seen with its controllers running. */
  startedWallMs: number | undefined;
  /** Each resource's creation time, by `resourceKey`. */
  createdMs: ReadonlyMap<string, number>;
  /** How many resources there are, by `kindKey`. A Kind stays, with 0, after its last resource has gone. */
  counts: ReadonlyMap<string, number>;
  /** The resources that have had no run under this operator, by `resourceKey`. */
  withoutRun: ReadonlyMap<string, WithoutRun>;
}

interface WithoutRun {
  /** An earlier run was for another resource of the same name, or under an earlier operator. */
  listedAfterWallMs: number;
  waitingSinceWallMs: number;
  logged: boolean;
}

export function updateResourceList(
  before: ResourceList | undefined,
  { resources, controllers }: OperatorMetrics,
  readWallMs: number,
  operatorStartedWallMs: number,
): ResourceList {
  const listedAfterWallMs = before?.readWallMs ?? operatorStartedWallMs;
  const counts = new Map([...(before?.counts.keys() ?? [])].map((kind) => [kind, 0]));
  const withoutRun = new Map<string, WithoutRun>();
  for (const [key, createdMs] of resources) {
    const kind = kindKeyOf(key);
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    const isNew = before?.createdMs.get(key) !== createdMs;
    // The creation time is by the API server's clock, which may differ from this node's.
    const waitingSinceWallMs = Math.min(readWallMs, Math.max(createdMs, listedAfterWallMs));
    const entry = isNew ? { listedAfterWallMs, waitingSinceWallMs, logged: false } : before.withoutRun.get(key);
    if (entry) withoutRun.set(key, entry);
  }
  const startedWallMs = before?.startedWallMs ?? (controllers.size > 0 ? readWallMs : undefined);
  return { readWallMs, startedWallMs, createdMs: resources, counts, withoutRun };
}

/** Whether the list shows that a resource, which existed at `existedWallMs`, has been deleted since. */
export function isDeleted(list: ResourceList, key: string, existedWallMs: number): boolean {
  if (list.readWallMs <= existedWallMs || list.createdMs.has(key) || list.startedWallMs === undefined) return false;
  return list.counts.has(kindKeyOf(key)) || list.readWallMs - list.startedWallMs >= FIRST_LIST_MS;
}

/** Drops from `withoutRun` the resources that have had a run. `lastRunWallMs` gives the latest sign of one. */
export function dropResourcesWithRun(list: ResourceList, lastRunWallMs: (key: string) => number): ResourceList {
  const withoutRun = [...list.withoutRun].filter(
    ([key, { listedAfterWallMs }]) => lastRunWallMs(key) < listedAfterWallMs - CLOCK_SLACK_MS,
  );
  return withoutRun.length === list.withoutRun.size ? list : { ...list, withoutRun: new Map(withoutRun) };
}

/** Logs each resource once, when it has had no run for --stall-after. */
export function emitWaiting(
  list: ResourceList,
  isFull: (kindKey: string) => boolean,
  { scan, policy, effects }: { scan: Scan; policy: Policy; effects: Effects },
): ResourceList {
  const logged: [string, WithoutRun][] = [];
  for (const [key, entry] of list.withoutRun) {
    if (entry.logged) continue;
    const waitingMs = scan.wallMs - entry.waitingSinceWallMs;
    const leftMs = durationFor(policy.stallAfter, key.split("/")[2]) - waitingMs;
    const resource = leftMs <= 0 && logged.length < MAX_RECORDS_PER_SCAN ? parseResourceKey(key) : undefined;
    if (!resource) continue;
    const allSlotsBusy = isFull(kindKeyOf(key));
    effects.events.push({ event: "resource_waiting", resource, waitingSeconds: seconds(waitingMs), allSlotsBusy });
    logged.push([key, { ...entry, logged: true }]);
  }
  return logged.length === 0 ? list : { ...list, withoutRun: new Map([...list.withoutRun, ...logged]) };
}
