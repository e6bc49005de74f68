import { matchesSelector } from "../ansible/resource.ts";
import { identify, type Run } from "../reconciles/runs/run.ts";
import { describeAccess } from "../report/messages/access.ts";
import { formatResource } from "../report/messages/format.ts";
import type { State } from "../scanner/state.ts";
import { type Answer, unknownResource } from "./result.ts";

// What `abort` and `cure` share: finding the one run that the user means.

export function refuse(error: string): Answer {
  return { status: 1, error: `nothing was ended: ${error}` };
}

/** The run that RESOURCE names, or else the command's answer. Of a resource's two runs, it takes the only stalled one. */
export function findTarget({ runs, health }: State, selector: string): Run | Answer {
  if (health.problem) {
    const { summary, nextStep } = describeAccess(health.problem);
    return refuse(`${summary}. ${nextStep}`);
  }
  const matching = [...runs.values()].filter(({ sample }) => matchesSelector(selector, sample));
  const stalled = matching.filter((run) => run.stalled);
  const [run, ...others] = stalled.length === 1 ? stalled : matching;
  if (!run) return unknownResource(selector, "running reconcile", [...runs.values()].map(identify));
  if (others.length === 0) return run;
  return refuse(
    `${matching.length} runs match. Name one by its job: ${matching.map(({ sample }) => sample.job).join(", ")}`,
  );
}

export function nameRun({ sample: { resource, job } }: Run): string {
  return resource ? `${formatResource(resource)} (job ${job})` : `job ${job}`;
}
