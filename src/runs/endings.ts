import type { Ending, ResourceFacts } from "../artifacts/types.ts";
import type { Policy } from "../core/policy.ts";
import type { Effects, Scan } from "../core/scan.ts";
import type { Aborts } from "./aborts.ts";
import type { Run } from "./run.ts";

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

export function findEnded(before: ReadonlyMap<string, Run>, after: ReadonlyMap<string, Run>, scan: Scan): EndedRun[] {
  const ended: EndedRun[] = [];
  for (const [id, run] of before) {
    const runner = after.get(id)?.sample.runner;
    if (run.sample.runner === "lost" || runner === run.sample.runner) continue;
    ended.push({
      run,
      at: scan.now,
      wallMs: scan.wallMs,
      seenWallMs: scan.wallMs - scan.sinceLastMs,
      goesOn: runner !== undefined,
      answer: undefined,
    });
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
