import type { Cause, Outcome, Task } from "../ansible/artifacts/types.ts";
import type { Thread } from "../ansible/python/stack.ts";
import type { Resource } from "../ansible/resource.ts";
import type { Usage } from "../linux/host.ts";
import type { Program, Wait } from "./wait.ts";

// All that the watchdog has to tell, as plain data, in the order in which it happened.
// `event` and the fields are those of the log record, for the events that have one.

/** Takes every event, and must neither block nor change it. */
export type Sink = (event: WatchdogEvent) => void;

export type WatchdogEvent = ModuleEvent | RunEvent | OperatorEvent | OwnEvent;

export interface RunIdentity {
  resource?: Resource;
  /** The resource's. It is looked up only for Kubernetes Events. */
  uid?: string;
  job?: string;
  task?: Task;
}

/** CPython gives up its SIGINT handler when finalization begins. */
export type Phase = "finalization" | "shutdown";
export type HangPlan = "kill" | "dry_run" | "excluded";
export type HangOutcome = "killed" | "dry_run" | "excluded" | "failed" | "gone";

export interface HangIdentity extends RunIdentity {
  module: string;
  pid: number;
  phase: Phase;
  where?: string;
}

export interface Hang extends HangIdentity, Partial<Usage> {
  event: "hang";
  by: "sidecar";
  /** The same hang has had a record before, as in dry run or before a signal that failed. */
  repeated: boolean;
  launch: string | undefined;
  proof: "stack" | "directory";
  resultWritten: boolean;
  kind: "still" | "restless";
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

export type ModuleEvent =
  | { event: "grace_started"; module: string; phase: Phase }
  | Hang
  | ({ event: "hang_outcome"; outcome: HangOutcome; error?: string } & HangIdentity)
  | { event: "hang_over"; durationSeconds: number };

export interface RunResult extends RunIdentity {
  outcome: Outcome;
  runSeconds: number;
  cause?: Cause | "oom_kill" | "operator_died";
  /** How long the task had run without an event when it failed, and how long with all its attempts. */
  taskSeconds?: number;
  taskTotalSeconds?: number;
  finalizer?: boolean;
  peakMemoryBytes?: number;
}

export type RunEvent =
  | ({ event: "run_started"; pid: number } & RunIdentity)
  | ({ event: "stall"; quietSeconds: number; taskTotalSeconds?: number } & RunIdentity & Wait)
  | ({ event: "stall_over"; outcome?: Outcome } & RunIdentity)
  /** `repeated` if a dry run had announced it. */
  | ({
      event: "abort";
      by: "sidecar";
      runPid: number;
      quietSeconds: number;
      dryRun: boolean;
      repeated: boolean;
    } & RunIdentity &
      Wait)
  | ({ event: "abort_outcome"; outcome: "aborted" | "failed"; survivors?: number[] } & RunIdentity)
  | ({ event: "run_ended" } & RunResult)
  | ({ event: "run_failed"; consecutiveFailures?: number } & RunResult)
  | ({ event: "looping"; runs: number; changedTasks: Task[] } & RunIdentity);

export interface RunHit extends RunIdentity {
  memoryBytes: number;
  peakMemoryBytes: number;
}

export type OperatorEvent =
  | { event: "oom_kill"; kills: number; runs: RunHit[]; limitBytes?: number }
  | { event: "operator_died"; pid: number; runs: RunHit[]; limitBytes?: number; cause?: "oom_kill" };

export interface Owner {
  uid: number;
  gid: number;
}

/** Why the watchdog cannot do its job. */
export type AccessProblem =
  | { problem: "foreign_proc" | "no_wchan" }
  /** `shared` if PID 1 is the pod's own, so that other containers will show once they run. */
  | { problem: "alone"; shared: boolean }
  | {
      problem: "denied";
      subject: Program;
      owner: Owner | undefined;
      self: Owner;
      canRead: boolean;
      canSignal: boolean;
    };

/** Why a write to a module's stdout cannot be seen. `error` is an errno. */
export type WatchProblem = { problem: "refused"; error: string } | { problem: "overflow" };

export type OwnEvent =
  | ({ event: "cannot_see_results" } & WatchProblem)
  | { event: "blind"; cause: AccessProblem }
  | { event: "sighted" }
  | { event: "scan_error"; error: string; at: string[] }
  /** `trouble` says what is wrong with the file. */
  | { event: "dry_run"; dryRun: boolean; file: string; trouble?: string }
  | { event: "kube_event"; outcome: "sent" | "failed" | "dropped" }
  | { event: "kube_events_failed"; error: string; fix: string };
