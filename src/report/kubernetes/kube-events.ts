import type { Resource } from "../../ansible/resource.ts";
import type { RunIdentity, RunResult, WatchdogEvent } from "../../model/events.ts";
import { isOnlySlow } from "../../model/wait.ts";
import { describeEvent } from "../messages/records.ts";
import { commandFor } from "../messages/stalls.ts";

/** The same threshold as the Prometheus alert's. The operator reports a single failure itself. */
const FAILURE_STREAK = 3;
const RUNNER_LOST: RunResult["cause"][] = ["runner_killed", "disk_full"];

/** The content of a Kubernetes Event on a custom resource. */
export interface KubeEvent {
  resource: Resource;
  uid: string | undefined;
  type: "Normal" | "Warning";
  reason: string;
  /** Events with the same resource, reason and topic are repeats of each other. */
  topic: string;
  message: string;
}

export function toKubeEvents(event: WatchdogEvent): KubeEvent[] {
  const about = (run: RunIdentity, type: KubeEvent["type"], reason: string, topic = ""): KubeEvent[] => {
    const { resource, uid } = run;
    return resource ? [{ resource, uid, type, reason, topic, message: describe(event, run) }] : [];
  };
  switch (event.event) {
    case "hang_outcome":
      if (event.outcome === "gone") return [];
      if (event.forced && event.outcome === "killed") return about(event, "Warning", "ModuleKilled", event.module);
      return event.outcome === "killed"
        ? about(event, "Normal", "ModuleHangCured", event.module)
        : about(event, "Warning", "ModuleHangNotCured", event.module);
    case "stall":
      return about(event, isOnlySlow(event.reason) ? "Normal" : "Warning", "ReconcileStalled", event.reason);
    case "stall_over":
      if (event.taskFailed || event.outcome === "failed")
        return about(event, event.wasOnlySlow ? "Normal" : "Warning", "ReconcileFailedAfterStall");
      // An abort or an interruption has an Event of its own.
      return (event.outcome ?? "successful") === "successful" ? about(event, "Normal", "ReconcileStallOver") : [];
    case "abort":
      return event.dryRun ? [] : about(event, "Warning", "ReconcileAborted");
    case "run_failed":
      return reasonsOfFailure(event).flatMap((reason) => about(event, "Warning", reason));
    case "looping":
      return about({ ...event, task: event.changedTasks[0] }, "Warning", "ReconcileLooping");
    case "operator_died":
      return event.runs.flatMap((run) => about(run, "Warning", "ReconcileInterrupted"));
    default:
      return [];
  }
}

function reasonsOfFailure({ cause, consecutiveFailures = 0 }: RunResult & { consecutiveFailures?: number }): string[] {
  // The operator reports a run that reached no host as a success, and makes no second attempt.
  const isFailing = consecutiveFailures >= FAILURE_STREAK || cause === "unreachable";
  if (cause === "oom_kill") return isFailing ? ["OutOfMemory", "ReconcileFailing"] : ["OutOfMemory"];
  if (isFailing) return ["ReconcileFailing"];
  // After a runner has ended with no status, the operator sets no condition on the resource.
  return RUNNER_LOST.includes(cause) ? ["ReconcileInterrupted"] : [];
}

/** Gives the task's path and never its name, which can hold a secret: more people may read Events than the log. */
function describe(event: WatchdogEvent, { task, job }: RunIdentity): string {
  const hang = event.event === "hang_outcome" ? event : undefined;
  const advice =
    event.event === "stall"
      ? `run "${commandFor("ps", event, event) ?? "ansible-watchdog ps"}" in the sidecar`
      : undefined;
  const facts = { Module: hang?.module, "Hung in": hang?.where, Task: task?.path, Job: job, "Next step": advice };
  const sentence = (describeEvent(event) ?? "").replace(/^./, (first) => first.toUpperCase());
  return [sentence, ...Object.entries(facts).flatMap(([name, text]) => (text ? `${name}: ${text}` : []))].join(". ");
}
