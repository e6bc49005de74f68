import type { Outcome } from "../ansible/artifacts/types.ts";
import { kindKeyOf, parseKindKey, parseResourceKey } from "../ansible/resource.ts";
import { seconds } from "../linux/time.ts";
import type { WatchdogEvent } from "../model/events.ts";
import { isOnlySlow } from "../model/wait.ts";
import { describeAffected, type EndedRun, SAME_EVENT_MS } from "../reconciles/ended-runs.ts";
import type { Operator } from "../reconciles/operator.ts";
import { identify, quietMsOf, type Run, taskTotalSeconds } from "../reconciles/run.ts";
import { isFull, type Workload } from "../reconciles/workload.ts";
import { type Inspection, isExitSettled } from "./inspect.ts";

// A log record is a difference between two inspections. `last` is undefined for the first.

export function findChanges(last: Inspection | undefined, next: Inspection): WatchdogEvent[] {
  return [
    ...ofWatchdog(last, next),
    ...next.runs.flatMap((run) =>
      ofRun(
        last?.runs.find(({ root }) => root.id === run.root.id),
        run,
        next,
      ),
    ),
    ...next.operators.flatMap((operator) => ofOperator(last, operator, next)),
    ...ofLostPlaybooks(last, next),
    ...next.ended.flatMap(ofEndedRun),
    ...ofLoops(last, next),
    ...ofWorkload(last?.workload, next),
  ];
}

function* ofWatchdog(
  last: Inspection | undefined,
  { dryRun, watchProblem, access }: Inspection,
): Generator<WatchdogEvent> {
  const { on, file, trouble } = dryRun;
  const hasSwitched = on !== (last?.dryRun.on ?? false) || (trouble !== undefined && trouble !== last?.dryRun.trouble);
  if (file !== undefined && hasSwitched) yield { event: "dry_run", dryRun: on, file, trouble };
  if (watchProblem && !last?.watchProblem) yield { event: "cannot_see_results", ...watchProblem };
  if (access.lacksLockWaits && !last?.access.lacksLockWaits) yield { event: "cannot_see_lock_waits" };
  const lasting = last?.access.lasting.length ?? 0;
  if (access.problem && access.lasting.length > lasting) yield { event: "blind", cause: access.problem };
  if (!access.problem && lasting > 0) yield { event: "sighted" };
}

function ofRun(last: Run | undefined, run: Run, { moment }: Inspection): WatchdogEvent[] {
  const events: WatchdogEvent[] = [];
  const { waiting } = run;
  if (!last && run.runner !== "lost") events.push({ event: "run_started", ...identify(run), pid: run.root.pid });
  const [before, reasons] = [last?.waiting?.reasons ?? [], waiting?.reasons ?? []];
  if (last && before.length > 0 && reasons.length === 0)
    events.push(stallOver(last, { taskFailed: waiting?.taskFailed }));
  if (waiting && reasons.length > before.length) {
    events.push({
      event: "stall",
      ...identify(run),
      quietSeconds: seconds(quietMsOf(run)),
      taskTotalSeconds: taskTotalSeconds(run, moment.wallMs),
      finalizer: run.metadata?.finalizer,
      ...waiting.wait,
    });
  }
  return events;
}

function stallOver(run: Run, how: { outcome?: Outcome; taskFailed?: true }): WatchdogEvent {
  return { event: "stall_over", ...identify(run), ...how, wasOnlySlow: run.waiting?.reasons.every(isOnlySlow) };
}

function ofOperator(last: Inspection | undefined, operator: Operator, next: Inspection): WatchdogEvent[] {
  const events: WatchdogEvent[] = [];
  const { process, role, limitBytes, loggedOomKills = 0, exitedWallMs = 0, lastOomWallMs } = operator;
  const before = last?.operators.find((one) => one.process.id === process.id);
  const kills = loggedOomKills - (before?.loggedOomKills ?? loggedOomKills);
  if (kills > 0) {
    const runs = describeAffected(next.ended.filter(({ result }) => result.cause === "oom_kill"));
    events.push({ event: "oom_kill", kills, runs, limitBytes, inJobPod: role === "job" || undefined });
  }
  const runs = describeAffected(next.ended.filter(({ cutOffBy }) => cutOffBy === operator));
  if (isExitSettled(operator, next) && (role === "ansible-operator" || runs.length > 0)) {
    const cause = Math.abs(exitedWallMs - lastOomWallMs) <= SAME_EVENT_MS ? "oom_kill" : undefined;
    events.push({ event: "operator_died", pid: process.pid, runs, limitBytes, cause });
  }
  return events;
}

/** The outcome of a playbook that has outlived its runner was logged when it did, so only its stall is left to end. */
function ofLostPlaybooks(last: Inspection | undefined, { runs }: Inspection): WatchdogEvent[] {
  return (last?.runs ?? [])
    .filter(({ runner, waiting }) => runner === "lost" && waiting?.reasons.length)
    .filter(({ root }) => !runs.some((run) => run.root.id === root.id))
    .map((run) => stallOver(run, { outcome: "interrupted" }));
}

function ofEndedRun({ result, seen, cutOffBy, consecutiveFailures }: EndedRun): WatchdogEvent[] {
  const { outcome, resource, uid, job } = result;
  const hasFailed = outcome !== "successful" && outcome !== "unknown";
  return [
    ...(seen ? [] : [{ event: "run_started", resource, uid, job } as const]),
    ...(seen?.waiting?.reasons.length && !cutOffBy ? [stallOver(seen, { outcome })] : []),
    hasFailed ? { event: "run_failed", ...result, consecutiveFailures } : { event: "run_ended", ...result },
  ];
}

function* ofLoops(last: Inspection | undefined, { histories }: Inspection): Generator<WatchdogEvent> {
  for (const [key, { resource, streak }] of histories) {
    if (!streak?.changedTasks || streak.changedTasks === last?.histories.get(key)?.streak?.changedTasks) continue;
    const { uid, job } = streak.last;
    yield { event: "looping", resource, uid, job, runs: streak.backToBack, changedTasks: [...streak.changedTasks] };
  }
}

function* ofWorkload(last: Workload | undefined, { workload, moment }: Inspection): Generator<WatchdogEvent> {
  const { problem, lastingProblems, list, slots, errors } = workload;
  if (problem && lastingProblems.length > (last?.lastingProblems.length ?? 0))
    yield { event: "cannot_read_operator_metrics", problem };
  for (const [key, { isOverdue, sinceWallMs }] of list?.withoutRun ?? []) {
    const resource = isOverdue && !last?.list?.withoutRun.get(key)?.isOverdue && parseResourceKey(key);
    if (!resource) continue;
    const allSlotsBusy = isFull(slots.get(kindKeyOf(key)));
    yield { event: "resource_waiting", resource, waitingSeconds: seconds(moment.wallMs - sinceWallMs), allSlotsBusy };
  }
  for (const [kind, { counted, total, recent }] of errors) {
    const before = last?.operatorId === workload.operatorId ? last?.errors.get(kind) : undefined;
    const added = total - (before?.total ?? 0);
    const about = { ...parseKindKey(kind), errors: added, repeated: recent > added };
    if (added > 0) yield { event: "operator_errors", ...about };
    else if (counted !== undefined && before?.counted === undefined) yield { event: "kind_listed", ...about };
  }
}
