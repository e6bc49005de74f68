// What is read from a run's artifacts. Strings are printable unless noted, and none holds a task's result or message.

export interface Task {
  name: string;
  action: string | undefined;
  /** file:line */
  path: string | undefined;
}

/** Where a run stands. Times are file times, so they are on the wall clock. */
export interface TaskState {
  task: Task | undefined;
  taskStartedMs: number | undefined;
  /** The newest event that is a new task, loop item or host result. Retries and async polls are not progress. */
  progress: { counter: number; writtenMs: number } | undefined;
  /** The counter of the newest event. */
  lastCounter?: number;
  /** Set if `progress` is a guess, because the events before this counter were too many to read. */
  unreadBefore?: number;
  /** The failed attempts under `until` since the last progress. */
  attempts: number;
  /** A few of the hosts that have started the task and have not answered. */
  hosts: string[];
  /** How many hosts have answered. */
  answered: number;
  /** The task is a `pause` that has shown its prompt, and has no time limit. */
  awaitsPrompt?: true;
}

export type Outcome = "successful" | "failed" | "aborted" | "interrupted" | "unknown";

export type Cause =
  | "rescued"
  | "no_task"
  | "unreachable"
  | "disk_full"
  | "worker_killed"
  | "process_killed"
  | "playbook_killed"
  | "runner_killed";

export interface Ending {
  outcome: Exclude<Outcome, "aborted">;
  endedMs?: number;
  cause?: Cause;
  /** When the task that ended the run failed. */
  failedMs?: number;
  /** The task that failed, or that was cut off. */
  task?: Task;
  /** How long the task had been silent by then, and how long it had taken with all its attempts. */
  taskQuietMs?: number;
  taskTotalMs?: number;
  /** A few of the hosts that the run could not reach. */
  unreachableHosts?: string[];
  /** How many attempts the failed task made before its `until` ran out. */
  attempts?: number;
  /** The position of the loop's first failed item, counted from 1. */
  item?: number;
}

/** All that is kept of the custom resource itself. */
export interface ResourceMetadata {
  uid: string | undefined;
  /** The resource is being deleted, so the run is a finalizer's. Undefined if that is not known. */
  finalizer: boolean | undefined;
}
