import type { Ending, ResourceMetadata } from "../../ansible/artifacts/types.ts";
import type { Effects, Scan } from "../../model/scan.ts";
import type { Aborts } from "../aborts/pending-aborts.ts";
import { identify, type Run } from "./run.ts";

/** A run that is over for the operator, from the scan that missed its runner until its outcome is logged. */
export interface EndedRun {
  /** The run as of the last scan that saw its runner. */
  run: Run;
  at: number;
  wallMs: number;
  /** When the runner was last seen. */
  lastSeenWallMs: number;
  playbookAlive: boolean;
  /** The sidecar or the `abort` command ended the run. */
  wasAborted: boolean;
  /** What the artifacts say, once they have been read. */
  answer: { ending: Ending; facts: ResourceMetadata | undefined } | undefined;
}

/** Adds the runs that have just ended, or lost their runner, to the ended runs of the last scan. */
export function findEnded(
  before: { runs: ReadonlyMap<string, Run>; ended: readonly EndedRun[]; aborts: Aborts },
  runs: ReadonlyMap<string, Run>,
  scan: Scan,
  effects: Effects,
): EndedRun[] {
  const ended = before.ended.map((end) => ({
    ...end,
    playbookAlive: end.playbookAlive && runs.has(end.run.sample.id),
  }));
  for (const [id, run] of before.runs) {
    const runner = runs.get(id)?.sample.runner;
    if (runner === run.sample.runner) continue;
    if (run.sample.runner !== "lost") {
      const { now: at, wallMs } = scan;
      const lastSeenWallMs = wallMs - scan.sinceLastMs;
      const [playbookAlive, wasAborted] = [runner !== undefined, run.abort === "sent" || before.aborts.has(id)];
      ended.push({
        run,
        at,
        wallMs,
        lastSeenWallMs,
        playbookAlive,
        wasAborted,
        answer: undefined,
      });
    } else if (run.loggedReasons.length > 0 && !before.ended.some((end) => end.run.sample.id === id)) {
      // The run's outcome was logged when it lost its runner, so only the stall is left to end.
      effects.events.push({ event: "stall_over", ...identify(run), outcome: "interrupted" });
    }
  }
  return ended;
}

/** Requests the artifacts of each ended run, after any abort of it is complete. */
export function stepEnded(ended: readonly EndedRun[], aborts: Aborts, scan: Scan, effects: Effects): EndedRun[] {
  return ended.map((end) => {
    const { id, startedWallMs } = end.run.sample;
    const answer = end.answer ?? withKnownOutcome(scan.answers.endings.get(id), end.playbookAlive);
    if (!answer && !aborts.has(id)) effects.requests.push({ kind: "ending", id, startedWallMs });
    return { ...end, answer };
  });
}

/** A playbook that outlives its runner shows what happened, though the artifacts do not. */
function withKnownOutcome(answer: EndedRun["answer"], playbookAlive: boolean): EndedRun["answer"] {
  if (!playbookAlive || answer?.ending.outcome !== "unknown") return answer;
  return { ...answer, ending: { ...answer.ending, outcome: "interrupted", cause: "runner_killed" } };
}

/** Whether the run failed because one of its processes was killed, other than by an abort. */
export function wasKilled({ wasAborted, answer }: EndedRun): boolean {
  return !wasAborted && answer?.ending.cause?.endsWith("_killed") === true;
}
