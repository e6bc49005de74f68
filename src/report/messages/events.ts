import type { HangOutcome, RunHit, RunResult, WatchdogEvent } from "../../model/events.ts";
import { describeAccess, describeWatchProblem } from "./access.ts";
import { count, formatBytes, formatDuration, formatResource } from "./format.ts";
import { describeWait } from "./stalls.ts";

const HANG_OUTCOMES: Record<HangOutcome, string> = {
  killed: "ended the hung module; the task keeps its result",
  dry_run: "dry run: left the hung module running",
  excluded: "left the hung module running, because of --exclude-module",
  failed: 'could not end the hung module; run "ansible-watchdog doctor"',
  gone: "the hung module ended without a signal from the watchdog",
};

export const CAUSES: Record<NonNullable<RunResult["cause"]>, string> = {
  rescued: "the playbook rescued the task, but the operator ignores rescue and retries",
  oom_kill: "the kernel killed one of its processes because the container ran out of memory",
  operator_died: "the operator died",
  worker_killed: "a worker was killed",
  process_killed: "the task's process was killed",
  playbook_killed: "the playbook was killed",
  runner_killed: "its ansible-runner was killed",
};

/**
 * One sentence for each event that is told to people. Undefined for those that only count.
 * Kubernetes Events carry it too, so it never names a task: a name can hold a secret.
 */
export function describeEvent(event: WatchdogEvent): string | undefined {
  switch (event.event) {
    case "hang":
      return `a module has written its result and hangs at exit${at(event.where)}`;
    case "hang_outcome":
      return HANG_OUTCOMES[event.outcome];
    case "run_started":
      return "a reconcile started";
    case "run_ended":
      return "a reconcile ended";
    case "run_failed":
      return `a reconcile ${describeFailure(event, event.consecutiveFailures)}`;
    case "stall":
      return `a reconcile is stalled${at(event.where)}: ${describeWait(event, event).summary}`;
    case "stall_over":
      return event.outcome ? "the stalled reconcile ended" : "the stalled reconcile makes progress again";
    case "abort":
      return `${event.dryRun ? "dry run: would abort" : "aborting"} a stuck reconcile: ${describeWait(event, event).summary}`;
    case "abort_outcome":
      return event.outcome === "aborted"
        ? "nothing is left of the aborted run"
        : "could not end every process of the aborted run; look for a stuck mount on the node";
    case "looping":
      return `a resource is reconciled over and over: ${describeLoop(event.runs, event.changedTasks.length)}`;
    case "oom_kill": {
      const hit =
        event.runs.length > 0 ? `it hit ${listRuns(event.runs)}` : "it is not known which run this hit, if any";
      const killed = event.kills === 1 ? "a process" : `${event.kills} processes`;
      return `the kernel killed ${killed} in the operator's container, which ran out of memory${limit(event.limitBytes)}; ${hit}`;
    }
    case "operator_died": {
      const cutOff = event.runs.length > 0 ? `, which cut off ${listRuns(event.runs)}` : "";
      return `the operator died${event.cause ? ` after an OOM kill${limit(event.limitBytes)}` : ""}${cutOff}`;
    }
    case "blind": {
      const { summary, nextStep } = describeAccess(event.cause);
      return `${summary}. ${nextStep}`;
    }
    case "cannot_see_results": {
      const { summary, nextStep } = describeWatchProblem(event);
      return `${summary}; such a module is ended only if its stack can be read. ${nextStep}`;
    }
    case "sighted":
      return "the watchdog can inspect the operator's processes again";
    case "scan_error":
      return "a read failed during a scan; the watchdog ends nothing that it could not read, and tries again at the next scan";
    case "dry_run":
      return event.trouble
        ? `--dry-run-file ${event.trouble}, so dry run is on`
        : `dry run is ${event.dryRun ? "on" : "off"}`;
    case "kube_events_failed":
      return `cannot post Kubernetes Events (${event.error}). ${event.fix}`;
    default:
      return undefined;
  }
}

export function describeFailure(
  { outcome, runSeconds, cause, finalizer }: RunResult,
  inARow = 0,
  atLeast = false,
): string {
  return [
    `${outcome === "failed" ? "failed" : `was ${outcome}`} after ${atLeast ? "at least " : ""}${formatDuration(1000 * runSeconds)}`,
    inARow > 1 ? `, ${inARow} times in a row` : "",
    cause ? `: ${CAUSES[cause]}` : "",
    finalizer ? "; it is a finalizer's run, so the resource cannot be deleted" : "",
  ].join("");
}

export function describeLoop(runs: number, changedTasks: number): string {
  const changed =
    changedTasks > 0
      ? `${count(changedTasks, "task")} changed in each of the latest runs`
      : "no one task changed in every run";
  return `${runs} successful runs back to back, and ${changed}`;
}

function at(where: string | undefined): string {
  return where ? ` in ${where}` : "";
}

function limit(bytes: number | undefined): string {
  return bytes === undefined ? "" : ` (limit ${formatBytes(bytes)})`;
}

function listRuns(runs: RunHit[]): string {
  const [only] = runs;
  return runs.length === 1 && only?.resource ? formatResource(only.resource) : count(runs.length, "run");
}
