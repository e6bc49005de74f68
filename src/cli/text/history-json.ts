import type { Cause, Ending, Task } from "../../ansible/artifacts/types.ts";
import type { PastRun } from "../../ansible/history/past-runs.ts";
import type { Profile } from "../../ansible/history/task-profile.ts";
import type { Resource } from "../../ansible/resource.ts";

// What `history --json` prints, and what its text is made from.

export interface RunHistory {
  job: string;
  startedAt: string;
  runSeconds: number;
  outcome: Ending["outcome"];
  cause: Cause | undefined;
  /** The task that failed or was cut off. */
  task: Task | undefined;
}

export interface SlowTask {
  task: Task;
  /** Over the `runs` that reached it. */
  meanSeconds: number;
  maxSeconds: number;
  runs: number;
}

export interface ProfileView {
  slowestTasks: SlowTask[];
  changedTasks: Task[];
  /** The jobs in every one of which those changed. */
  comparedJobs: string[];
}

export interface ResourceHistory extends Partial<ProfileView> {
  resource: Resource;
  runs: RunHistory[];
}

export function viewRun({ job, startedMs, endedMs, ending: { outcome, cause, task } }: PastRun): RunHistory {
  // A file's time can be beyond what a Date holds.
  const startedAt = new Date(startedMs).toJSON() ?? "";
  return { job, startedAt, runSeconds: roughSeconds(endedMs - startedMs), outcome, cause, task };
}

export function viewProfile({ slowest, changed, compared }: Profile): ProfileView {
  return {
    slowestTasks: slowest.map(({ task, totalMs, maxMs, runs }) => ({
      task,
      meanSeconds: roughSeconds(totalMs / runs),
      maxSeconds: roughSeconds(maxMs),
      runs,
    })),
    changedTasks: changed,
    comparedJobs: compared.map(({ job }) => job),
  };
}

function roughSeconds(ms: number): number {
  return Math.round(ms / 10) / 100;
}
