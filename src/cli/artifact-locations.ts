import type { RunnerDir } from "../ansible/history/find-resources.ts";
import { hasKind } from "../ansible/processes/roles.ts";
import { isAlive } from "../linux/caches/process-table.ts";
import type { Scanner } from "../scanner/scanner.ts";

export interface ArtifactLocations {
  pids: readonly number[];
  runnerDirs: readonly RunnerDir[];
  runningJobs: ReadonlySet<string>;
}

/** The processes through whose roots the operator's artifacts may be found, and what runs now. */
export function findArtifactLocations({ sampler: { processIndex }, state }: Scanner): ArtifactLocations {
  const inScope = [...processIndex.table.all()].filter((process) => isAlive(process) && processIndex.inScope(process));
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
