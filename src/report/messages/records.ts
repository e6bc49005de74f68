import type { AffectedRun, HangOutcome, RunIdentity, RunResult, WatchdogEvent } from "../../model/events.ts";
import { isOnlySlow } from "../../model/wait.ts";
import {
  describeAccess,
  describeLoss,
  describeMetricsLoss,
  describeMetricsProblem,
  describeWatchProblem,
  NO_LOCK_WAITS,
  SEE_OPERATOR_LOG,
} from "./abilities.ts";
import { count, formatBytes, formatDuration, formatResource } from "./format.ts";
import { commandFor, describeHeldUp, describeWait } from "./stalls.ts";

const CAUSES: Record<NonNullable<RunResult["cause"]>, string> = {
  rescued: "the playbook rescued the task, but the operator ignores rescue and retries",
  no_task: "no task ran, because the playbook could not be loaded or Ansible could not start",
  unreachable: "every host was unreachable, so the remaining tasks did not run",
  disk_full: "the volume with ansible-runner's artifacts is full",
  oom_kill: "the kernel killed one of its processes because the container ran out of memory",
  operator_died: "the operator died",
  worker_killed: "an Ansible worker process was killed",
  process_killed: "the task's process was killed",
  playbook_killed: "the playbook was killed",
  runner_killed: "its ansible-runner was killed or crashed",
};

export function describeCause(cause: keyof typeof CAUSES, byOperator: boolean): string {
  const isNotRetried = byOperator && cause === "unreachable";
  return CAUSES[cause] + (isNotRetried ? "; the operator takes this for a success, and does not retry" : "");
}

/**
 * The log message for an event. Undefined for an event that only feeds a metric.
 * Kubernetes Events carry the message too, so it never names a task: a task's name can hold a secret.
 */
export function describeEvent(event: WatchdogEvent): string | undefined {
  switch (event.event) {
    case "hang":
      if (event.forced) return '"cure --force" ends a module that is not known to have finished';
      return `a module has written its result and hangs at exit${inFrame(event.where)}${event.by === "command" ? '; the "cure" command ends it' : ""}`;
    case "hang_outcome":
      if (event.outcome !== "killed" || event.by === "sidecar") return describeHangOutcome(event.outcome, event);
      return event.forced
        ? '"cure --force" ended the module; its task fails unless the module had written its result'
        : `the "cure" command ${describeHangOutcome("killed", event)}`;
    case "run_started":
      return "a reconcile started";
    case "run_ended":
      return "a reconcile ended";
    case "run_failed": {
      const failure = `a reconcile ${describeFailure(event, event.consecutiveFailures)}`;
      if (event.cause === "oom_kill") return `${failure}; raise the container's memory limit`;
      return `${failure}; see Ansible's output in the ${event.resource ? "operator's" : "pod's"} log`;
    }
    case "stall": {
      const state = isOnlySlow(event.reason) ? "slow" : "stalled";
      const heldUp = describeHeldUp(event);
      return `a reconcile is ${state}${inFrame(event.where)}: ${describeWait(event, event).summary}${heldUp ? `; ${heldUp}` : ""}`;
    }
    case "stall_over": {
      const subject = `the ${event.wasOnlySlow ? "slow" : "stalled"} reconcile`;
      if (event.outcome) return `${subject} ended, and its outcome is ${event.outcome}`;
      return event.taskFailed
        ? `${subject} has moved on, and one of its tasks has failed`
        : `${subject} is making progress again`;
    }
    case "abort":
      if (event.by === "command") return `the "abort" command ends a reconcile: ${describeWait(event, event).summary}`;
      return `${event.dryRun ? "dry run: would abort" : "aborting"} a reconcile that has made no progress within --abort-after: ${describeWait(event, event).summary}`;
    case "abort_outcome":
      return event.outcome === "aborted"
        ? "every process of the aborted run has ended"
        : "could not end every process of the aborted run; look for a stuck mount on the node";
    case "looping":
      return `a resource is reconciled over and over: ${describeLoop(event.runs, event.changedTasks.length)}; look for a task that modifies a watched object in every run`;
    case "oom_kill": {
      const hit = event.runs.length > 0 ? `this hit ${listRuns(event.runs)}` : "the affected run, if any, is unknown";
      const killed = event.kills === 1 ? "a process" : `${event.kills} processes`;
      const ranOut = `container, which ran out of memory${limit(event.limitBytes)}`;
      if (event.inJobPod)
        return `the kernel killed ${killed} in the job's ${ranOut}. Raise the container's memory limit, or lower the job's forks`;
      return `the kernel killed ${killed} in the operator's ${ranOut}; ${hit}. Raise the container's memory limit, or lower --max-concurrent-reconciles`;
    }
    case "operator_died": {
      const cutOff = event.runs.length > 0 ? `, which cut off ${listRuns(event.runs)}` : "";
      return `the operator ${event.runs.length > 0 || event.cause ? "died" : "exited"}${event.cause ? ` after an OOM kill${limit(event.limitBytes)}` : ""}${cutOff}; see "kubectl describe pod" and "kubectl logs --previous"`;
    }
    case "resource_waiting": {
      const why = event.allSlotsBusy
        ? 'every slot for its Kind is busy; "ansible-watchdog ps" names the runs that hold them'
        : `a slot is free, so the operator fails before the playbook, or the resource is being deleted. ${SEE_OPERATOR_LOG}`;
      return `the operator lists a resource that has had no run for ${formatDuration(1000 * event.waitingSeconds)}: ${why}`;
    }
    case "operator_errors":
      if (event.repeated) return undefined;
      return `the operator counts ${count(event.errors, "error")} for ${event.kind} that no failed run explains, as when it cannot update a resource. ${SEE_OPERATOR_LOG}`;
    case "blind": {
      const { summary, nextStep } = describeAccess(event.cause);
      return `${summary}. ${nextStep}`;
    }
    case "cannot_see_results":
      return describeLoss(describeWatchProblem(event), "can_see_results");
    case "cannot_see_lock_waits":
      return describeLoss(NO_LOCK_WAITS, "can_see_lock_waits");
    case "cannot_read_operator_metrics":
      return describeMetricsLoss(describeMetricsProblem(event.problem));
    case "sighted":
      return "the watchdog can inspect the operator's processes again";
    case "scan_error":
      return "a read failed; the watchdog ends nothing that it could not read, and tries again";
    case "dry_run":
      return event.trouble
        ? `--dry-run-file ${event.trouble}, so dry run is on and nothing is ended until the file is fixed`
        : `dry run is ${event.dryRun ? "on: the watchdog reports, but ends nothing" : "off: the watchdog ends hung modules"}`;
    case "kube_events_failed":
      return `cannot post Kubernetes Events (${event.error}). ${event.fix}`;
    default:
      return undefined;
  }
}

function describeHangOutcome(outcome: HangOutcome, run: RunIdentity): string {
  const cure = commandFor("cure", run);
  switch (outcome) {
    case "killed":
      return "ended the hung module; the task keeps its result";
    case "dry_run":
      return `left the hung module running, because dry run is on${cure ? `; "${cure} --force" ends it` : ""}`;
    case "excluded":
      return `left the hung module running, because of --exclude-module${cure ? `; "${cure}" ends it` : ""}`;
    case "failed":
      return 'could not end the hung module: SIGKILL was refused or had no effect; run "ansible-watchdog doctor"';
    case "gone":
      return "the hung module exited without a signal from the watchdog; no action is needed";
  }
}

/** Where in its loop, and after how many attempts, a task failed. */
export function describeRepeats({ item, attempts }: Pick<RunResult, "item" | "attempts">): string | undefined {
  const subject = item === undefined ? "the task" : `item ${item} of the task's loop`;
  if (attempts !== undefined) return `${subject} ran out of its ${count(attempts, "attempt")}, with "until" not met`;
  return item === undefined ? undefined : `${subject} failed`;
}

/** Completes "a reconcile …". `atLeast` says that the run's duration is a lower bound. */
export function describeFailure(result: RunResult, inARow = 0, atLeast = false): string {
  const { outcome, runSeconds, cause, finalizer, resource, limitBytes, endedSecondsAgo } = result;
  const ago = endedSecondsAgo === undefined ? "" : ` ${formatDuration(1000 * endedSecondsAgo)} ago,`;
  const repeats = describeRepeats(result);
  return [
    `${outcome === "failed" ? "failed" : `was ${outcome}`}${ago} after ${atLeast ? "at least " : ""}${formatDuration(1000 * runSeconds)}`,
    inARow > 1 ? `, ${inARow} times in a row` : "",
    cause ? `: ${describeCause(cause, resource !== undefined)}${limit(limitBytes)}` : "",
    repeats ? `${cause ? ";" : ":"} ${repeats}` : "",
    finalizer && cause !== "unreachable"
      ? "; this run is the finalizer, so the resource cannot be deleted until it succeeds"
      : "",
  ].join("");
}

export function describeLoop(runs: number, changedTasks: number): string {
  const tasks = changedTasks > 0 ? count(changedTasks, "task") : "no single task";
  return `${runs} successful runs back to back, and ${tasks} reported "changed" in each of the latest runs`;
}

function inFrame(where: string | undefined): string {
  return where ? ` in ${where}` : "";
}

function limit(bytes: number | undefined): string {
  return bytes === undefined ? "" : ` (limit ${formatBytes(bytes)})`;
}

function listRuns(runs: AffectedRun[]): string {
  const [only] = runs;
  return runs.length === 1 && only?.resource ? formatResource(only.resource) : count(runs.length, "run");
}
