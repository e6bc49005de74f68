import { type Effects, NEVER, type Scan } from "../../model/scan.ts";

/** A user who asks gets a new search, unless the last one is younger than this. */
const MIN_GAP_MS = 1000;

/** When the artifacts were last searched for runs that no scan saw. */
export interface Search {
  at: number;
  /** No run that ended before this time has been missed. */
  wallMs: number;
  /** The last pid that the kernel had allocated by then. While that stays the same, no run can have begun. */
  lastPid: number | undefined;
  requested: Omit<Search, "requested"> | undefined;
}

export const NO_SEARCH: Search = { at: NEVER, wallMs: NEVER, lastPid: undefined, requested: undefined };

export function stepSearch(
  before: Search,
  { lastPid, pollMs }: { lastPid: number | undefined; pollMs: number },
  scan: Scan,
  effects: Effects,
): Search {
  const search = scan.answers.hasSearched && before.requested ? { ...before.requested, requested: undefined } : before;
  if (lastPid !== undefined && lastPid === search.lastPid) return { ...search, wallMs: scan.wallMs };
  const leftMs = search.at + (scan.inDetail ? MIN_GAP_MS : pollMs) - scan.now;
  if (leftMs > 0 && !search.requested) {
    effects.scanWithin(Math.max(leftMs, MIN_GAP_MS));
    return search;
  }
  effects.requests.push({ kind: "missedRuns" });
  return { ...search, requested: search.requested ?? { at: scan.now, wallMs: scan.wallMs, lastPid } };
}
