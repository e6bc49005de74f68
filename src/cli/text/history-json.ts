import type { Cause, Ending, Task } from "../../ansible/artifacts/types.ts";
import type { PastRun } from "../../ansible/history/past-runs.ts";
import type { Profile } from "../../ansible/history/task-profile.ts";
import type { Resource } from "../../ansible/resource.ts";

// The data that `history --json` prints. The text output is rendered from the same data.

export interface RunHistory {
  job: string;
  startedAt: string;
  runSeconds: number;
  outcome: Ending["outcome"];
  cause: Cause | undefined;
  /** The task that failed or was cut off. */
  task: Task | undefined;
}

export interface ResourceHistory {
  resource: Resource;
  runs: RunHistory[];
  /** A task's times are over the `runs` that reached it. */
  slowestTasks?: { task: Task; meanSeconds: number; maxSeconds: number; runs: number }[];
  /** The tasks that reported "changed" in every one of `comparedJobs`. */
  changedTasks?: Task[];
  comparedJobs?: string[];
}

export function viewRun({ job, startedMs, endedMs, ending: { outcome, cause, task } }: PastRun): RunHistory {
  // A file's time can be beyond what a Date holds.
  const startedAt = new Date(startedMs).toJSON() ?? "";
  return { job, startedAt, runSeconds: roundedSeconds(endedMs - startedMs), outcome, cause, task };
}

export function viewProfile({ slowest, changed, compared }: Profile): Omit<ResourceHistory, "resource" | "runs"> {
  return {
    slowestTasks: slowest.map(({ task, totalMs, maxMs, runs }) => ({
      task,
      meanSeconds: roundedSeconds(totalMs / runs),
      maxSeconds: roundedSeconds(maxMs),
      runs,
    })),
    changedTasks: changed,
    comparedJobs: compared.map(({ job }) => job),
  };
}

function roundedSeconds(ms: number): number {
  return Math.round(ms / 10) / 100;
}
