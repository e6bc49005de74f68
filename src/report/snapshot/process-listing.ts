import type { Proc } from "../../ansible/processes/command-line.ts";
import { isPause, toProgram } from "../../ansible/processes/process-index.ts";
import { hasKind, isPlaybook, isRunner, isWorker } from "../../ansible/processes/roles.ts";
import { isAlive } from "../../linux/caches/process-table.ts";
import type { Host } from "../../linux/host.ts";
import type { Sampler } from "../../scanner/sampler.ts";

// What only people and scrapes want of the process table. It goes through all of it, so it is taken on demand.

export interface ProcessCounts {
  visible: number;
  zombies: number;
  orphans: number;
}

export interface RunProcess {
  pid: number;
  parentPid: number;
  name: string;
  role: "runner" | "playbook" | "worker" | "shell" | "async_wrapper" | "module" | "other";
  state: string;
}

export interface HelperProcess {
  pid: number;
  type: "turbo_server" | "ssh_master";
  memoryBytes: number;
}

export interface ProcessListing {
  counts: ProcessCounts;
  helpers: HelperProcess[];
  /** By run id. */
  runs: Map<string, { processes: RunProcess[]; memoryBytes: number }>;
}

/** Most of a run's processes do not last this long, and measuring them would be a third of the watchdog's cost. */
const SCRAPE_MIN_AGE_MS = 30_000;

/** Measures memory first, so that the listing and the state that it goes with are of one moment. */
export async function measureMemory(sampler: Sampler, inDetail: boolean): Promise<void> {
  const processes = [...sampler.trees.live().flatMap(({ members }) => members), ...findHelpers(sampler)];
  await sampler.memory.measure(processes, inDetail ? 0 : SCRAPE_MIN_AGE_MS);
}

export function listProcesses(host: Host, sampler: Sampler): ProcessListing {
  const { memory, trees } = sampler;
  const describe = (process: Proc): RunProcess => ({
    ...toProgram(process),
    parentPid: process.stat.ppid,
    role: roleOf(sampler, process),
    state: process.stat.state,
  });
  return {
    counts: countProcesses(host, sampler),
    helpers: findHelpers(sampler).map((process) => ({
      pid: process.pid,
      type: process.command?.kind === "helper" && process.command.type === "ssh_master" ? "ssh_master" : "turbo_server",
      memoryBytes: memory.bytes([process]),
    })),
    runs: new Map(
      trees
        .all()
        .map(({ root, members }) => [
          root.id,
          { processes: members.map(describe), memoryBytes: memory.bytes(members.filter(isAlive)) },
        ]),
    ),
  };
}

function findHelpers(sampler: Sampler): Proc[] {
  return [...sampler.processIndex.helpers].filter((process) => sampler.isOurs(process));
}

function countProcesses(host: Host, { processIndex, trees }: Sampler): ProcessCounts {
  const { table } = processIndex;
  const isOrphan = (process: Proc): boolean => {
    // These detach by design.
    if (hasKind(process, "async_wrapper") || hasKind(process, "helper")) return false;
    const parent = table.parent(process);
    if (isPause(parent) || (process.reparented && trees.of(process))) return true;
    return isWorker(table, process) && !hasKind(parent, "playbook");
  };
  const counts = { visible: 0, zombies: 0, orphans: 0 };
  for (const other of table.all()) {
    if (other.pid === 1 || other.pid === host.self.pid || other.stat.ppid === host.self.pid) continue;
    counts.visible++;
    if (!isAlive(other)) counts.zombies += Number(processIndex.inScope(other));
    else if (isOrphan(other)) counts.orphans += Number(processIndex.inScope(other));
  }
  return counts;
}

/** The snapshot knows which are modules. */
function roleOf({ processIndex }: Sampler, process: Proc): RunProcess["role"] {
  if (!isAlive(process)) return "other";
  if (isRunner(process)) return "runner";
  if (isPlaybook(process)) return "playbook";
  if (isWorker(processIndex.table, process)) return "worker";
  if (hasKind(process, "async_wrapper")) return "async_wrapper";
  return hasKind(process, "shell") ? "shell" : "other";
}
