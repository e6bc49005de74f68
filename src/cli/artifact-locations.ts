import type { RunnerDir } from "../ansible/history/find-resources.ts";
import { hasKind } from "../ansible/processes/roles.ts";
import { isAlive } from "../linux/caches/process-table.ts";
import type { Scanner } from "../scanner/scanner.ts";

export interface ArtifactLocations {
  pids: readonly number[];
  runnerDirs: readonly RunnerDir[];
  runningJobs: ReadonlySet<string>;
}

/** Where to search for ansible-runner's artifacts (under /proc/PID/root of these pids), and which jobs still run. */
export function findArtifactLocations({ sampler: { processIndex }, state }: Scanner): ArtifactLocations {
  const inScope = [...processIndex.table.all()].filter((process) => isAlive(process) && processIndex.inScope(process));
  const runs = [...state.runs.values()];
  return {
    pids: inScope.filter((process) => !hasKind(process, "watchdog") && !process.stat.forked).map(({ pid }) => pid),
    runnerDirs: inScope.flatMap(({ pid, command }) =>
      command?.kind === "runner" ? { pid, directory: command.directory } : [],
    ),
    runningJobs: new Set(runs.flatMap(({ sample }) => (sample.runner === "alive" && sample.job) || [])),
  };
}
