// What a run's artifacts tell. Every string here is printable, and none holds a result or a message.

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
  /** The newest event that is a new task, loop item or host result. A retry or an async poll is none. */
  progress: { counter: number; writtenMs: number } | undefined;
  /** The failed attempts under `until` since that event. */
  attempts: number;
  /** A few of the hosts that have started the task and have not answered. */
  hosts: string[];
  /** How many hosts have answered. */
  answered: number;
  /** Where the next read goes on. Not for output. */
  cursor?: PlayPosition;
}

/** What the events up to `counter` add up to. Its ids and host names are raw text. */
export interface PlayPosition {
  counter: number;
  /** Ansible's time stamp on the last of them. */
  created: string;
  /** Hosts may be in different tasks. */
  repeats: boolean;
  progress?: TaskState["progress"];
  /** The newest task, after any that a host is still in. */
  tasks: TaskPosition[];
}

export interface TaskPosition {
  id: string;
  task: Task;
  startedMs: number;
  /** Its last event that was not a result. */
  heardMs: number;
  waiting: { name: string; attempts: number }[];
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
