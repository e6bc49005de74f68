// What a run's artifacts tell. Every string here is printable, and none holds a result or a message.

export interface Task {
  name: string;
  action: string | undefined;
  /** file:line */
  path: string | undefined;
}

/** Where a run stands. Times are file times, so they are on the wall clock. */
export interface Journal {
  task: Task | undefined;
  taskStartedMs: number | undefined;
  /** The newest event that is a new task, loop item or host result. A retry or an async poll is none. */
  progress: { counter: number; writtenMs: number } | undefined;
  /** The failed attempts under `until` since that event. */
  attempts: number;
  /** A few of the hosts that have started the task and have not answered. */
  hosts: string[];
  /** How many hosts have answered. */
  answered: number;
}

export type Outcome = "successful" | "failed" | "aborted" | "interrupted" | "unknown";

export type Cause = "rescued" | "worker_killed" | "process_killed" | "playbook_killed" | "runner_killed";

/** How a run ended. */
export interface Ending {
  outcome: Exclude<Outcome, "aborted">;
  endedMs?: number;
  cause?: Cause;
  /** The task that failed, or that was cut off. */
  task?: Task;
  /** How long it had been silent by then, and how long it had taken with all its attempts. */
  taskQuietMs?: number;
  taskTotalMs?: number;
}

/** All that is kept of the custom resource itself. */
export interface ResourceFacts {
  uid: string | undefined;
  /** It is being deleted, so the run is a finalizer's. */
  finalizer: boolean;
}
