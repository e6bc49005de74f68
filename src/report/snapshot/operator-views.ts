import { kindKey, parseKindKey, parseResourceKey } from "../../ansible/resource.ts";
import { seconds } from "../../model/scan.ts";
import { mainOperator } from "../../reconciles/operator/operator.ts";
import { ERRORS_OVER_AFTER_MS } from "../../reconciles/operator/unexplained-errors.ts";
import { currentList, isFull } from "../../reconciles/operator/workload.ts";
import type { State } from "../../scanner/state.ts";
import { describeMetricsProblem } from "../messages/abilities.ts";
import type { OperatorView, RunView, Snapshot, WaitingView } from "./views.ts";

const MAX_WAITING = 100;

export function viewOperator({ operators, operatorDownWallMs, workload, scan }: State): OperatorView | undefined {
  const sample = mainOperator(operators)?.sample;
  const sinceWallMs = sample?.startedWallMs ?? operatorDownWallMs;
  if (sinceWallMs === undefined) return undefined;
  const forSeconds = seconds(Math.max(0, scan.wallMs - sinceWallMs));
  if (!sample) return { up: false, forSeconds };
  const { metrics, problem } = workload.reading ?? { problem: { problem: "failed", error: "no reply yet" } };
  const list = currentList(workload);
  return {
    up: true,
    forSeconds,
    pid: sample.pid,
    namespaces: sample.namespaces,
    leader: metrics?.election?.isLeader,
    lease: metrics?.election?.lease,
    resources: list?.createdMs.size,
    resourcesWithoutRun: list?.withoutRun.size,
    metricsProblem: problem && describeMetricsProblem(problem),
  };
}

export function viewSlots({ workload }: State, runs: readonly RunView[]): Snapshot["slots"] {
  return [...workload.slots].map(([kind, slots]) => {
    const holders = runs.filter(
      (run) => run.resource && kindKey(run.resource) === kind && run.wait.reason !== "no_runner",
    );
    // Every slot has been busy at least since the newest of these runs began.
    const isKnown = isFull(slots) && holders.length >= slots.slots;
    const allBusySeconds = isKnown ? Math.min(...holders.map(({ ageSeconds }) => ageSeconds)) : undefined;
    const heldBy = (isFull(slots) ? holders : []).map(({ resource, job, ageSeconds, stalled, wait }) => ({
      resource,
      job,
      ageSeconds,
      stallReason: stalled ? wait.reason : undefined,
    }));
    return { ...parseKindKey(kind), ...slots, allBusySeconds, heldBy };
  });
}

/** The resources that have waited longest for their first run, out of those that `isWanted` picks by `resourceKey`. */
export function viewWaiting({ workload, scan }: State, isWanted = (_key: string): boolean => true): WaitingView[] {
  return [...(currentList(workload)?.withoutRun ?? [])]
    .filter(([key]) => isWanted(key))
    .sort(([, a], [, b]) => a.waitingSinceWallMs - b.waitingSinceWallMs)
    .slice(0, MAX_WAITING)
    .flatMap(([key, { waitingSinceWallMs }]) => {
      const resource = parseResourceKey(key);
      return resource ? { resource, waitingSeconds: seconds(Math.max(0, scan.wallMs - waitingSinceWallMs)) } : [];
    });
}

export function viewOperatorErrors({ workload, scan }: State): Snapshot["operatorErrors"] {
  return [...workload.errors]
    .filter(([, { lastAt }]) => scan.now - lastAt < ERRORS_OVER_AFTER_MS)
    .map(([kind, { recent, lastAt }]) => ({
      ...parseKindKey(kind),
      errors: recent,
      quietSeconds: seconds(scan.now - lastAt),
    }));
}
