import type { Cause, Outcome, Task } from "../ansible/artifacts/types.ts";
import type { Program } from "../ansible/process-table.ts";
import type { Kind, Resource } from "../ansible/resource.ts";
import type { Thread } from "../ansible/stack.ts";
import type { Usage } from "../linux/host.ts";
import type { Wait } from "./wait.ts";

// Everything that the watchdog reports, as plain data.
// Where an event is logged, its log record has the same `event` and field names.

/** Receives every event in order, and must neither block nor change it. */
export type Sink = (event: WatchdogEvent) => void;

export type WatchdogEvent = ModuleEvent | RunEvent | OperatorEvent | SelfEvent;

export interface RunIdentity {
  resource?: Resource;
  /** The resource's uid, which Kubernetes Events need. */
  uid?: string;
  job?: string;
  task?: Task;
}

/** Where in its exit Python hangs. CPython gives up its SIGINT handler when finalization begins. */
export type Phase = "finalization" | "shutdown";
export type HangPlan = "kill" | "dry_run" | "excluded";
export type HangOutcome = "killed" | "dry_run" | "excluded" | "failed" | "gone";

/** Who sends the signals: the sidecar, or the `cure` or `abort` command. */
export type Actor = "sidecar" | "command";
export type Proof = "stack" | "directory";

export interface HangIdentity extends RunIdentity {
  by: Actor;
  /** `cure --force` ends a module that is not known to have finished. */
  forced?: true;
  module: string;
  pid: number;
  phase: Phase;
  where?: string;
}

export interface Hang extends HangIdentity, Partial<Usage> {
  event: "hang";
  /** The hang was logged before, as in dry run or before a signal that failed. */
  repeated: boolean;
  launch: string | undefined;
  proof: Proof | undefined;
  resultWritten: boolean;
  kind: "still" | "restless" | undefined;
  pending?: string;
  payloadDirectory: string;
  wchan: string;
  idleSeconds: number;
  threads: number;
  /** How many forks were ended with the module. */
  forks?: number;
  stack?: Thread[];
  action: HangPlan;
}

type ModuleEvent =
  | { event: "grace_started"; module: string; phase: Phase }
  | Hang
  | ({ event: "hang_outcome"; outcome: HangOutcome; error?: string } & HangIdentity)
  | { event: "hang_over"; durationSeconds: number };

export interface RunResult extends RunIdentity {
  outcome: Outcome;
  runSeconds: number;
  cause?: Cause | "oom_kill" | "operator_died";
  /** How long the failed task had run without an event, and how long over all its attempts. */
  taskSeconds?: number;
  taskTotalSeconds?: number;
  /** How many attempts the failed task made before its `until` ran out. */
  attempts?: number;
  /** The position of the loop's first failed item, counted from 1. */
  item?: number;
  /** Only in a snapshot. */
  endedSecondsAgo?: number;
  finalizer?: boolean;
  peakMemoryBytes?: number;
  /** With the cause `oom_kill`: the container's memory limit. */
  limitBytes?: number;
}

type QuietRun = RunIdentity & Wait & { quietSeconds: number };

type RunEvent =
  | ({ event: "run_started"; pid?: number } & RunIdentity)
  | ({ event: "stall"; taskTotalSeconds?: number; finalizer?: boolean } & QuietRun)
  /**
   * `taskFailed` is set if the run goes on after a task has failed, as in a `rescue` or an `always` block.
   * `wasOnlySlow` is set if `isOnlySlow` holds for every reason that was logged. It is not logged itself.
   */
  | ({ event: "stall_over"; outcome?: Outcome; taskFailed?: true; wasOnlySlow?: boolean } & RunIdentity)
  /** `repeated` is set if the abort was already logged in dry run. */
  | ({ event: "abort"; by: Actor; runPid: number; dryRun: boolean; repeated: boolean } & QuietRun)
  | ({ event: "abort_outcome"; outcome: "aborted" | "failed"; survivors?: number[] } & RunIdentity)
  | ({ event: "run_ended" } & RunResult)
  | ({ event: "run_failed"; consecutiveFailures?: number } & RunResult)
  | ({ event: "looping"; runs: number; changedTasks: Task[] } & RunIdentity);

/** A run that an OOM kill or the operator's death has affected. */
export interface AffectedRun extends RunIdentity {
  /** Undefined for a run that no inspection saw. */
  memoryBytes?: number;
  peakMemoryBytes?: number;
}

type OperatorEvent =
  | { event: "oom_kill"; kills: number; runs: AffectedRun[]; limitBytes?: number; inJobPod?: true }
  | { event: "operator_died"; pid: number; runs: AffectedRun[]; limitBytes?: number; cause?: "oom_kill" }
  | { event: "resource_waiting"; resource: Resource; waitingSeconds: number; allSlotsBusy: boolean }
  /** `repeated` is set if the errors follow others that were logged. `kind_listed` has no errors, and starts the count. */
  | ({ event: "operator_errors" | "kind_listed"; errors: number; repeated: boolean } & Kind);

type Owner = { uid: number; gid: number };

/** Why the watchdog cannot do its job. */
export type AccessProblem =
  | { problem: "foreign_proc" | "no_wchan" }
  /** SIGKILL did not end a child of the watchdog's own. `error` is an errno or a fixed phrase. */
  | { problem: "no_signal"; error: string }
  /** `shared` is set if the pod shares its PID namespace, so that other containers will show once they run. */
  | { problem: "alone"; shared: boolean }
  | {
      problem: "denied";
      /** Undefined unless the process is the operator or Ansible. Another process's owner says nothing of theirs. */
      subject: Program | undefined;
      owner: Owner | undefined;
      self: Owner;
      canRead: boolean;
      canSignal: boolean;
    };

/** Why a write to a module's stdout cannot be seen. `error` is an errno. */
export type WatchProblem = { problem: "refused"; error: string } | { problem: "overflow" | "silent" };

/** Events about the watchdog itself. */
type SelfEvent =
  | ({ event: "cannot_see_results" } & WatchProblem)
  | { event: "cannot_read_operator_metrics"; problem: MetricsProblem }
  | { event: "blind"; cause: AccessProblem }
  | { event: "sighted" | "cannot_see_lock_waits" }
  | { event: "scan_error"; error: string; at: string[] }
  /** `trouble` says what is wrong with the file. */
  | { event: "dry_run"; dryRun: boolean; file: string; trouble?: string }
  | { event: "kube_event"; outcome: "sent" | "failed" | "dropped" }
  | { event: "kube_events_failed"; error: string; fix: string };

/** Why the operator's own metrics cannot be read. */
export type MetricsProblem =
  | { problem: "off" | "disabled" | "not_listening" | "no_token" | "forbidden" }
  | { problem: "needs_token"; port: string }
  /** `error` is an errno or a fixed phrase, and never text from the reply. */
  | { problem: "failed"; error: string };
