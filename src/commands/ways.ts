import { hasKind } from "../ansible/roles.ts";
import type { RunnerDir } from "../history/find.ts";
import type { Scanner } from "../loop/scanner.ts";
import { isAlive } from "../proc/table.ts";

export interface Ways {
  pids: readonly number[];
  runnerDirs: readonly RunnerDir[];
  runningJobs: ReadonlySet<string>;
}

/** The processes through whose roots the operator's artifacts may be found, and what runs now. */
export function waysToArtifacts({ sampler: { inventory }, state }: Scanner): Ways {
  const inScope = [...inventory.table.all()].filter((process) => isAlive(process) && inventory.inScope(process));
  return {
    pids: inScope.filter((process) => !hasKind(process, "watchdog") && !process.stat.forked).map(({ pid }) => pid),
    runnerDirs: inScope.flatMap(({ pid, command }) =>
      command?.kind === "runner" ? { pid, directory: command.directory } : [],
    ),
    runningJobs: new Set(
      [...state.runs.values()].flatMap(({ sample }) => (sample.runner === "alive" && sample.job) || []),
    ),
  };
}
