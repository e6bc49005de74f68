import type { Proc } from "../ansible/processes/command-line.ts";
import type { ProcessIndex } from "../ansible/processes/process-index.ts";
import type { RunTrees } from "../ansible/processes/run-trees.ts";
import type { RefreshPlan } from "../linux/caches/process-table.ts";
import type { State } from "./state.ts";

/** A run's process is read after this many scans. The spread, by pid, keeps them from all falling due together. */
const UNREAD_SCANS = { least: 6, spread: 5 };
/** Scans that are this far apart read every process. */
const SLOW_SCAN_MS = 2000;

/**
 * Which processes a scan reads again. A run changes at its modules and its leaves, and when such a process exits its
 * parents are read too. So the rest are read less often, unless an abort may be near or details were requested.
 */
export function planRefresh(
  processIndex: ProcessIndex,
  trees: RunTrees,
  state: State,
  { elapsedMs, inDetail, isSilent }: { elapsedMs: number; inDetail: boolean; isSilent(module: Proc): boolean },
): RefreshPlan<Proc> {
  const { table } = processIndex;
  const [reread, rereadWithChildren]: [Proc[], Proc[]] = [[], []];
  const afterOomKill = [...state.operators.values()].some(({ lastOomAt }) => lastOomAt === state.scan.now);
  const readsAll = inDetail || afterOomKill || elapsedMs >= SLOW_SCAN_MS;
  // A young module is not read until it writes to stdout, which inotify reports with no scan.
  const isYoungAndSilent = (process: Proc): boolean => {
    const sample = state.modules.get(process.id)?.sample;
    return sample?.inScope === true && !sample.counters && isSilent(process);
  };
  const isActiveLeaf = (process: Proc): boolean => table.children(process).size === 0 && !isYoungAndSilent(process);
  const isDue = ({ readAt, pid }: Proc): boolean =>
    table.round - readAt >= UNREAD_SCANS.least + (pid % UNREAD_SCANS.spread);
  for (const { root, members } of trees.all()) {
    const run = state.runs.get(root.id);
    if (readsAll || run?.abortDue || state.aborts.has(root.id)) rereadWithChildren.push(...members);
    else reread.push(...members.filter((member) => isActiveLeaf(member) || isDue(member)));
  }
  for (const process of processIndex.ansible)
    if (!state.runs.has(trees.of(process)?.root.id ?? "")) rereadWithChildren.push(process);
  for (const { sample, finishedAt } of state.modules.values()) {
    const process = table.get(sample.pid);
    const run = state.runs.get(sample.runId ?? "");
    if (!process || (run && isYoungAndSilent(process))) continue;
    reread.push(process);
    const isOutsideRuns = sample.inScope && !run;
    if (finishedAt === undefined && !isOutsideRuns) continue;
    if (isOutsideRuns) rereadWithChildren.push(...processIndex.ancestors(process));
    rereadWithChildren.push(...table.subtree(process));
  }
  return { reread, rereadWithChildren };
}
