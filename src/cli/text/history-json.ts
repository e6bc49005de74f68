import type { Cause, Ending, Task } from "../../ansible/artifacts/types.ts";
import type { PastRun } from "../../ansible/history/past-runs.ts";
import type { Profile } from "../../ansible/history/task-profile.ts";
import type { Resource } from "../../ansible/resource.ts";

// The data that `history --json` prints. The text output is rendered from the same data.

export interface RunHistory {
  job: string;
  startedAt: string;
  runSeconds: number;
  outcome: Ending["outcome"] | "running";
  cause: Cause | undefined;
  /** The task that failed or was cut off. */
  task: Task | undefined;
  unreachableHosts: string[] | undefined;
  /** Only with --errors: why the run failed, in Ansible's words. */
  error?: string | undefined;
}

interface SlowTask {
  task: Task;
  /** The times are per run, over the `runs` that reached the task. */
  meanSeconds: number;
  maxSeconds: number;
  runs: number;
  /** How often the task started in those runs, and whether under other names than that of `task` too. */
  executions: number;
  hasOtherNames: boolean;
}

export interface ResourceHistory {
  resource: Resource;
  runs: RunHistory[];
  slowestTasks?: SlowTask[];
  /** The tasks that reported "changed" in every one of `comparedJobs`. */
  changedTasks?: Task[];
  comparedJobs?: string[];
}

export function viewRun({ job, startedMs, endedMs, ending, isRunning }: PastRun): RunHistory {
  const { cause, task, unreachableHosts } = ending;
  const outcome = isRunning ? "running" : ending.outcome;
  // A file's time can be beyond what a Date holds.
  const startedAt = new Date(startedMs).toJSON() ?? "";
  return { job, startedAt, runSeconds: roundedSeconds(endedMs - startedMs), outcome, cause, task, unreachableHosts };
}

export function viewProfile({ slowest, changed, compared }: Profile): Omit<ResourceHistory, "resource" | "runs"> {
  return {
    slowestTasks: slowest.map(({ task, totalMs, maxMs, ...counts }) => ({
      task,
      meanSeconds: roundedSeconds(totalMs / counts.runs),
      maxSeconds: roundedSeconds(maxMs),
      ...counts,
    })),
    changedTasks: changed,
    comparedJobs: compared.map(({ job }) => job),
  };
}

function roundedSeconds(ms: number): number {
  return Math.round(ms / 10) / 100;
}
