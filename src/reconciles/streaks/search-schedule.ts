import { type Effects, NEVER, type Scan } from "../../model/scan.ts";
import type { OperatorSample } from "../operator/operator.ts";

/** A user who asks gets a new search, unless the last one is younger than this. */
const MIN_GAP_MS = 1000;
/** While no known operator has had a run, new pids are most likely probes or threads, so searches are this much rarer. */
const RARER_BY = 20;

/** When the artifacts were last searched for runs that no scan saw. */
export interface Search {
  at: number;
  /** No run that ended before this time has been missed. */
  wallMs: number;
  /** The last pid that the kernel had allocated by then. While that stays the same, no run can have begun. */
  lastPid: number | undefined;
  /** The CPU time of each operator's ended children, which rises with every run. Empty if no operator is known. */
  childTimes: string;
  requested: Omit<Search, "requested"> | undefined;
}

export const NO_SEARCH: Search = { at: NEVER, wallMs: NEVER, lastPid: undefined, childTimes: "", requested: undefined };

export function stepSearch(
  before: Search,
  { lastPid, pollMs, operators }: { lastPid: number | undefined; pollMs: number; operators: OperatorSample[] },
  scan: Scan,
  effects: Effects,
): Search {
  const last = scan.answers.hasSearched && before.requested ? { ...before.requested, requested: undefined } : before;
  const childTimes = operators.map(({ id, childCpuMs }) => `${id}:${childCpuMs}`).join();
  const hadNoRun = childTimes !== "" && childTimes === last.childTimes;
  const hasNoNewPid = lastPid !== undefined && lastPid === last.lastPid;
  const search = hadNoRun || hasNoNewPid ? { ...last, wallMs: scan.wallMs } : last;
  if (hasNoNewPid && childTimes === last.childTimes) return search;
  const leftMs = search.at + (scan.inDetail ? MIN_GAP_MS : hadNoRun ? RARER_BY * pollMs : pollMs) - scan.now;
  if (leftMs > 0 && !search.requested) {
    effects.scanWithin(Math.max(leftMs, MIN_GAP_MS));
    return search;
  }
  effects.requests.push({ kind: "missedRuns" });
  return { ...search, requested: search.requested ?? { at: scan.now, wallMs: scan.wallMs, lastPid, childTimes } };
}
