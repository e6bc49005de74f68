import type { Proc } from "../../ansible/processes/command-line.ts";
import { isPause, toProgram } from "../../ansible/processes/process-index.ts";
import { hasKind, isPlaybook, isRunner, isWorker } from "../../ansible/processes/roles.ts";
import { isAlive } from "../../linux/caches/process-table.ts";
import type { Host } from "../../linux/host.ts";
import type { Sampler } from "../../scanner/sampler.ts";

// Process lists for /metrics, /status and `ps`. They walk the whole process table, so they are built only on demand.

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

export type RunListing = { processes: RunProcess[]; memoryBytes: number };

/** Most of a run's processes do not last this long, and measuring them would be a third of the watchdog's cost. */
const SCRAPE_MIN_AGE_MS = 30_000;

export async function measureMemory(sampler: Sampler, inDetail: boolean): Promise<void> {
  const processes = [...sampler.trees.live().flatMap(({ members }) => members), ...findHelpers(sampler)];
  await sampler.memory.measure(processes, inDetail ? 0 : SCRAPE_MIN_AGE_MS);
}

/** Keyed by run id. */
export function listRunProcesses(sampler: Sampler): Map<string, RunListing> {
  const describe = (process: Proc): RunProcess => ({
    ...toProgram(process),
    parentPid: process.stat.ppid,
    role: roleOf(sampler, process),
    state: process.stat.state,
  });
  const listings = new Map<string, RunListing>();
  for (const { root, members } of sampler.trees.all()) {
    const memoryBytes = sampler.memory.bytes(members.filter(isAlive));
    listings.set(root.id, { processes: members.map(describe), memoryBytes });
  }
  return listings;
}

export function listHelpers(sampler: Sampler): HelperProcess[] {
  return findHelpers(sampler).map((process) => ({
    pid: process.pid,
    type: process.command?.kind === "helper" && process.command.type === "ssh_master" ? "ssh_master" : "turbo_server",
    memoryBytes: sampler.memory.bytes([process]),
  }));
}

function findHelpers(sampler: Sampler): Proc[] {
  return [...sampler.processIndex.helpers].filter((process) => sampler.adoptIfInScope(process));
}

export function countProcesses(host: Host, { processIndex, trees }: Sampler): ProcessCounts {
  const { table } = processIndex;
  const isOrphan = (process: Proc): boolean => {
    // Async wrappers and helpers detach by design.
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

/** Never returns "module": the snapshot sets that role from the scanner's state. */
function roleOf({ processIndex }: Sampler, process: Proc): RunProcess["role"] {
  if (!isAlive(process)) return "other";
  if (isRunner(process)) return "runner";
  if (isPlaybook(process)) return "playbook";
  if (isWorker(processIndex.table, process)) return "worker";
  if (hasKind(process, "async_wrapper")) return "async_wrapper";
  return hasKind(process, "shell") ? "shell" : "other";
}
