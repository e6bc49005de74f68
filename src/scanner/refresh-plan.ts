import type { Proc } from "../ansible/processes/command-line.ts";
import type { ProcessIndex } from "../ansible/processes/process-index.ts";
import type { RunTrees } from "../ansible/processes/run-trees.ts";
import type { RefreshPlan } from "../linux/caches/process-table.ts";
import type { State } from "./state.ts";

/** A run's process goes unread for at most so many scans, and for none if they are this far apart. */
const UNREAD_SCANS = { running: 4, stalled: 9 };
const SLOW_SCAN_MS = 2000;

/**
 * Which processes a scan reads again. A run changes at its modules and its leaves, and when one of those goes its
 * parents are read too. So the rest are read less often, unless an abort may be near or someone is looking.
 */
export function planRefresh(
  processIndex: ProcessIndex,
  trees: RunTrees,
  state: State,
  { elapsedMs, inDetail, isSilent }: { elapsedMs: number; inDetail: boolean; isSilent(module: Proc): boolean },
): RefreshPlan<Proc> {
  const { table } = processIndex;
  const [again, closely]: [Proc[], Proc[]] = [[], []];
  const afterOomKill = [...state.operators.values()].some(({ lastOomAt }) => lastOomAt === state.scan.now);
  const everything = inDetail || afterOomKill || elapsedMs >= SLOW_SCAN_MS;
  // Nothing else is read of a young module until it writes, and the write is seen with no scan.
  const isUnread = (process: Proc): boolean => {
    const sample = state.modules.get(process.id)?.sample;
    return sample?.inScope === true && !sample.counters && isSilent(process);
  };
  for (const { root, members } of trees.all()) {
    const run = state.runs.get(root.id);
    const readSince = table.round - (run?.stalled ? UNREAD_SCANS.stalled : UNREAD_SCANS.running);
    if (everything || run?.overdue || state.aborts.has(root.id)) closely.push(...members);
    else {
      for (const one of members) {
        if (table.children(one).size === 0 && !isUnread(one)) again.push(one);
        else if (one.readAt <= readSince) again.push(one);
      }
    }
  }
  for (const process of processIndex.ansible)
    if (!state.runs.has(trees.of(process)?.root.id ?? "")) closely.push(process);
  for (const { sample, finishedAt } of state.modules.values()) {
    const process = table.get(sample.pid);
    const run = state.runs.get(sample.runId ?? "");
    if (!process || (run && isUnread(process))) continue;
    again.push(process);
    const isLoose = sample.inScope && !run;
    if (finishedAt === undefined && !isLoose) continue;
    if (isLoose) closely.push(...processIndex.ancestors(process));
    closely.push(...table.subtree(process));
  }
  return { again, closely };
}
