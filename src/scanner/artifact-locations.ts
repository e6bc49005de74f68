import type { Locations } from "../ansible/history/find-resources.ts";
import type { ProcessIndex } from "../ansible/processes/process-index.ts";
import { hasKind } from "../ansible/processes/roles.ts";
import { resourceKey } from "../ansible/resource.ts";
import { isAlive } from "../linux/caches/process-table.ts";
import { isFull } from "../reconciles/operator/workload.ts";
import type { SeenRuns } from "../reconciles/streaks/missed-runs.ts";
import type { State } from "./state.ts";

/** Where no operator is known, the oldest processes are the likeliest to share its file system. */
const MAX_GUESSES = 20;

/** Where to search for ansible-runner's artifacts: in the file systems of the operator and of the runners. */
export function findArtifactLocations(processIndex: ProcessIndex, { operators }: State): Locations {
  const operatorPids = [...operators.values()].flatMap(({ sample }) => (sample.alive ? sample.pid : []));
  const guesses = (operatorPids.length > 0 ? [] : [...processIndex.table.all()])
    .filter((process) => isAlive(process) && !process.stat.forked && !hasKind(process, "watchdog"))
    .filter((process) => processIndex.inScope(process))
    .map(({ pid }) => pid);
  const runners = [...processIndex.runnersAndPlaybooks].filter((process) => processIndex.inScope(process));
  return {
    pids: [...operatorPids, ...guesses.sort((a, b) => a - b).slice(0, MAX_GUESSES)],
    runnerDirs: runners.flatMap(({ pid, command }) =>
      command?.kind === "runner" ? { pid, directory: command.directory } : [],
    ),
  };
}

/** The runs that the scans follow, which a search of the artifacts must not count a second time. */
export function listSeenRuns({ runs, ended, workload, scan }: State): SeenRuns {
  const holdingSlots = [...runs.values()].filter(({ sample }) => sample.runner === "alive");
  const samples = [...holdingSlots, ...ended.map(({ run }) => run)].map(({ sample }) => sample);
  const fullKinds = [...workload.slots].flatMap(([kind, slots]) => (isFull(slots) ? kind : []));
  return {
    wallMs: scan.wallMs,
    jobs: new Set(samples.flatMap(({ job }) => job ?? [])),
    busyKeys: new Set([...samples.map(({ resource }) => resourceKey(resource)), ...fullKinds]),
  };
}
