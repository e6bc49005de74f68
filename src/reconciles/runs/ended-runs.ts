import type { Ending, ResourceFacts } from "../../ansible/artifacts/types.ts";
import type { Policy } from "../../model/policy.ts";
import type { Effects, Scan } from "../../model/scan.ts";
import type { Aborts } from "../aborts/pending-aborts.ts";
import { identify, type Run } from "./run.ts";

/** A run that is over for the operator, from the scan that missed its runner until its outcome is told. */
export interface EndedRun {
  /** As it last was. */
  run: Run;
  at: number;
  wallMs: number;
  /** When its runner was last seen. */
  seenWallMs: number;
  /** Its playbook is still there. */
  goesOn: boolean;
  answer: { ending: Ending; facts: ResourceFacts | undefined } | undefined;
}

/** Adds the runs that have just ended, or lost their runner, to those that had before. */
export function findEnded(
  before: { runs: ReadonlyMap<string, Run>; ended: readonly EndedRun[] },
  runs: ReadonlyMap<string, Run>,
  scan: Scan,
  effects: Effects,
): EndedRun[] {
  const ended = before.ended.map((one) =>
    one.goesOn && !runs.has(one.run.sample.id) ? { ...one, goesOn: false } : one,
  );
  for (const [id, run] of before.runs) {
    const runner = runs.get(id)?.sample.runner;
    if (runner === run.sample.runner) continue;
    if (run.sample.runner !== "lost") {
      ended.push({
        run,
        at: scan.now,
        wallMs: scan.wallMs,
        seenWallMs: scan.wallMs - scan.sinceLastMs,
        goesOn: runner !== undefined,
        answer: undefined,
      });
    } else if (run.logged.length > 0 && !before.ended.some((one) => one.run.sample.id === id)) {
      // Its outcome was told when it lost its runner.
      effects.events.push({ event: "stall_over", ...identify(run), outcome: "interrupted" });
    }
  }
  return ended;
}

/** Has each one's artifacts read. */
export function stepEnded(
  ended: readonly EndedRun[],
  aborts: Aborts,
  scan: Scan,
  policy: Policy,
  effects: Effects,
): EndedRun[] {
  return ended.map((one) => {
    const { id } = one.run.sample;
    const answer = one.answer ?? withKnownOutcome(scan.answers.endings.get(id), one.goesOn);
    if (!answer && !aborts.has(id)) effects.requests.push({ kind: "ending", id, withFacts: policy.kubeEvents });
    return answer === one.answer ? one : { ...one, answer };
  });
}

/** A playbook that outlives its runner shows what happened, though the artifacts do not. */
function withKnownOutcome(answer: EndedRun["answer"], goesOn: boolean): EndedRun["answer"] {
  if (!goesOn || answer?.ending.outcome !== "unknown") return answer;
  return { ...answer, ending: { ...answer.ending, outcome: "interrupted", cause: "runner_killed" } };
}

/** Its task did not fail by itself: a process of it was killed. */
export function wasKilled({ run, answer }: EndedRun): boolean {
  return run.abort !== "sent" && answer?.ending.cause?.endsWith("_killed") === true;
}
