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
  /** Its playbook is still there. */
  goesOn: boolean;
  answer: { ending: Ending; facts: ResourceFacts | undefined } | undefined;
}

export function findEnded(before: ReadonlyMap<string, Run>, after: ReadonlyMap<string, Run>, scan: Scan): EndedRun[] {
  const ended: EndedRun[] = [];
  for (const [id, run] of before) {
    const runner = after.get(id)?.sample.runner;
    if (run.sample.runner === "lost" || runner === run.sample.runner) continue;
    ended.push({ run, at: scan.now, wallMs: scan.wallMs, goesOn: runner !== undefined, answer: undefined });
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
    const answer = one.answer ?? scan.answers.endings.get(id);
    if (!answer && !aborts.has(id)) effects.requests.push({ kind: "ending", id, withFacts: policy.kubeEvents });
    return answer === one.answer ? one : { ...one, answer };
  });
}

/** Its task did not fail by itself: a process of it was killed. */
export function wasKilled({ run, answer }: EndedRun): boolean {
  return run.abort !== "sent" && answer?.ending.cause?.endsWith("_killed") === true;
}
