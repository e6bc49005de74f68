import type { Resource } from "../resource.ts";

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
  /** The failed attempts under `until` since the last progress. */
  attempts: number;
  /** A few of the hosts that have started the task and have not answered. */
  hosts: string[];
  /** How many hosts have answered. */
  answered: number;
  /** A task that was read has failed, and its errors are not ignored. */
  hasFailed: boolean;
  /** The task is a `pause` that has shown its prompt, and has no time limit. */
  awaitsPrompt?: true;
  /** Where the next read resumes. Unsafe to print. */
  cursor?: PlayPosition;
}

/** A run's position after the events up to `counter`. Task ids and host names are raw text. */
export interface PlayPosition {
  counter: number;
  /** Ansible's time stamp on the last event. */
  created: string;
  /** Hosts may be in different tasks, as under the `free` strategy. */
  hostsDiverge: boolean;
  hasFailed?: true;
  progress?: TaskState["progress"];
  /** The tasks that some host is still in, followed by the newest task. */
  tasks: TaskPosition[];
}

export interface TaskPosition {
  id: string;
  task: Task;
  startedMs: number;
  /** The time of the task's last event that was not a result. */
  lastActiveMs: number;
  waiting: { name: string; attempts: number }[];
  answered: number;
  /** What a `pause` task has said that it waits for. */
  pause?: "timer" | "prompt";
}

export type Outcome = "successful" | "failed" | "aborted" | "interrupted" | "unknown";

export type Cause =
  | "rescued"
  | "no_task"
  | "unreachable"
  | "disk_full"
  | "runner_crashed"
  | "worker_killed"
  | "process_killed"
  | "playbook_killed"
  | "runner_killed";

export interface Ending {
  outcome: Exclude<Outcome, "aborted">;
  endedMs?: number;
  cause?: Cause;
  /** The task that failed, or that was cut off. */
  task?: Task;
  /** How long the task had been silent by then, and how long it had taken with all its attempts. */
  taskQuietMs?: number;
  taskTotalMs?: number;
  /** A few of the hosts that the run could not reach. */
  unreachableHosts?: string[];
  /** The run was interrupted, and its runner left an event unrecorded. */
  hasUnrecordedEvent?: true;
}

/** All that is kept of the custom resource itself. */
export interface ResourceMetadata {
  uid: string | undefined;
  /** The resource is being deleted, so the run is a finalizer's. */
  finalizer: boolean;
}

/** A run that no scan saw, as its artifacts show it. */
export interface MissedRun {
  resource: Resource;
  job: string;
  startedMs: number;
  endedMs: number;
  ending: Ending;
  facts: ResourceMetadata | undefined;
  /** By how much the rest before the run may seem longer than it was. */
  slackMs: number;
  /** By how much `startedMs` lies before the run's first file. */
  startupMs: number;
  /** The run ended before the watchdog started. */
  isBeforeStart: boolean;
}
