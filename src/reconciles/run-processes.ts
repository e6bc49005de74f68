import { artifactsPath } from "../ansible/artifacts/directory.ts";
import { parseArtifactsPath, toJobId } from "../ansible/command-line.ts";
import { byStartTime, isAlive, type Proc, type ProcessTable } from "../ansible/process-table.ts";
import { parseResource, type Resource } from "../ansible/resource.ts";
import {
  hasKind,
  isPlaybook,
  isRunner,
  isRunnerOrPlaybook,
  isWorker,
  readArtifactsVariable,
  type Scope,
} from "../ansible/roles.ts";
import { attempt, type Host } from "../linux/host.ts";
import { readTargets, resolveInRoot, rootOf } from "../linux/proc.ts";

/** The processes of one run: an ansible-runner with all that it has started, or a playbook with no runner above it. */
export interface RunProcesses {
  root: Proc;
  playbook: Proc | undefined;
  /** The run's live and zombie processes, parents first. */
  members: Proc[];
  /** `lost` for a playbook that has outlived its runner. */
  runner: "alive" | "lost" | "none";
  resource: Resource | undefined;
  job: string | undefined;
  /** The path of the artifacts directory, as the run's processes see it. */
  artifactsDir: string | undefined;
}

/** Finds the runs in a table of all processes, oldest first. `knownIds` are the roots of the runs that were seen before. */
export function findRuns(
  host: Host,
  table: ProcessTable,
  scope: Scope,
  knownIds: readonly string[] = [],
): RunProcesses[] {
  const inScope = (process: Proc): boolean => scope.includes(table, process);
  const isRoot = (process: Proc): boolean => {
    if (!isRunnerOrPlaybook(process) || !inScope(process)) return false;
    if (hasKind(process, "job_runner")) return knownIds.includes(process.id) || hasJob(host, table, process);
    return isRunner(process) || !table.ancestors(process).some((above) => isRunnerOrPlaybook(above) && inScope(above));
  };
  const roots = table.all().filter(isRoot).sort(byStartTime);
  const runs: RunProcesses[] = [];
  for (const root of roots) runs.push(describeRun(host, table, root, roots, runs));
  for (const process of table.all().filter((one) => isDetachedTask(table, one))) {
    const run = findOwner(host, process, runs);
    if (run) run.members = gatherMembers(table, [...run.members, process], roots);
  }
  // This keeps in scope whatever a run leaves behind.
  for (const { members } of runs) members.forEach(inScope);
  return runs;
}

/** These processes and their descendants, up to the roots of other runs. */
export function gatherMembers(table: ProcessTable, from: readonly Proc[], roots: readonly Proc[] = []): Proc[] {
  const belongs = (process: Proc): boolean => {
    if (roots.includes(process) || hasKind(process, "operator") || hasKind(process, "watchdog")) return false;
    // An ssh master or a turbo server that has detached may serve other runs too.
    return !hasKind(process, "helper") || hasKind(table.parent(process), "playbook");
  };
  const members = new Set(from);
  for (const member of members) for (const child of table.children(member).filter(belongs)) members.add(child);
  return [...members];
}

function describeRun(
  host: Host,
  table: ProcessTable,
  root: Proc,
  roots: readonly Proc[],
  olderRuns: readonly RunProcesses[],
): RunProcesses {
  const members = gatherMembers(table, [root], roots);
  const playbook = members.find(isPlaybook);
  const args = root.command?.kind === "runner" ? root.command : undefined;
  const started = playbook ? [playbook] : table.children(root);
  const artifactsDir =
    (args && artifactsPath(host, root.pid, args)) ??
    started.map(({ pid }) => readArtifactsVariable(host, pid)).find(Boolean);
  const inPath = parseArtifactsPath(artifactsDir ?? "");
  const resource = parseResource(args?.directory ?? inPath?.directory ?? "");
  const ident = args?.ident ?? inPath?.ident;
  const identity = { resource, job: ident && toJobId(ident), artifactsDir };
  if (isRunner(root)) return { root, playbook, members, runner: "alive", ...identity };

  // A playbook that a task has put in the background inherits the artifacts path too, and may outlive that run.
  const isStartedByTask =
    olderRuns.some((run) => run.artifactsDir === artifactsDir) ||
    attempt(() => resolveInRoot(host, rootOf(root.pid), `${artifactsDir}/status`)) !== undefined;
  if (resource && !isStartedByTask) return { root, playbook, members, runner: "lost", ...identity };
  return { root, playbook, members, runner: "none", resource: undefined, job: undefined, artifactsDir: undefined };
}

/** A job's worker waits on stdin until the job arrives, and then starts the job's program on a terminal of its own. */
function hasJob(host: Host, table: ProcessTable, worker: Proc): boolean {
  if (!table.children(worker).some(isAlive)) return false;
  if (table.subtree(worker).some(isPlaybook)) return true;
  const targets = attempt(() => readTargets(host, worker.pid))?.values() ?? [];
  return [...targets].some((target) => target?.endsWith("/ptmx"));
}

/** An async job, or a worker or a module that has outlived its parent. */
function isDetachedTask(table: ProcessTable, process: Proc): boolean {
  const isTask = hasKind(process, "async_wrapper") || isWorker(table, process) || hasKind(process, "module_file");
  return isTask && !table.ancestors(process).some(isRunnerOrPlaybook);
}

function findOwner(host: Host, { pid, stat, command }: Proc, runs: readonly RunProcesses[]): RunProcesses | undefined {
  const artifactsDir = readArtifactsVariable(host, pid);
  const workerPid = command?.kind === "async_wrapper" ? command.workerPid : undefined;
  const owns = (run: RunProcesses): boolean =>
    artifactsDir === undefined
      ? run.members.some((member) => member.pid === workerPid)
      : run.artifactsDir === artifactsDir;
  return runs.findLast((run) => owns(run) && run.root.stat.startMs <= stat.startMs);
}
