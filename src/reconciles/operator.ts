import { optionValue } from "../ansible/command-line.ts";
import { findRunnerRoots } from "../ansible/history/find-resources.ts";
import type { Proc, ProcessTable } from "../ansible/process-table.ts";
import type { Kind } from "../ansible/resource.ts";
import { hasKind, isPause, isRunner, type Scope } from "../ansible/roles.ts";
import { Cgroup, type CpuPeriods } from "../linux/cgroup.ts";
import { attempt, type HeldDirectory, type Host } from "../linux/host.ts";
import { printableBytes } from "../linux/printable.ts";
import { readArgv, readCpuCount, readVariables } from "../linux/proc.ts";
import { readListeners } from "../linux/sockets.ts";
import { type Moment, NEVER } from "../linux/time.ts";
import { addToSpan } from "./run.ts";
import type { RunProcesses } from "./run-processes.ts";

/** Each operator costs three open descriptors, and a pod normally has only one operator. */
const MAX_OPERATORS = 8;
const THROTTLE_SPAN_MS = 30_000;
const MIN_PERIODS = 2;

/** The process that stands for the container in which runs take place. */
export interface Operator {
  process: Proc;
  /**
   * A `parent` has started a runner in the operator's directory layout, and may be a script that ends with its runs.
   * A `job` is `ansible-runner worker`. Only its cgroup matters, and it is never reported as an operator.
   */
  role: "ansible-operator" | "parent" | "job";
  startedWallMs: number;
  /** When the exit was noticed. The operator stays until the runs that its exit may have cut off have ended. */
  exitedWallMs: number | undefined;
  /** From WATCH_NAMESPACE. Empty for all namespaces, and undefined where the variable cannot be read. */
  namespaces: readonly string[] | undefined;
  /** The addresses on which the operator listens. */
  listeners: readonly string[];
  /** The directory with all its artifacts. It is held open, so that the last runs can be read after the operator's exit. */
  artifacts: HeldDirectory | undefined;
  cgroup: Cgroup;
  limitBytes: number | undefined;
  /** The share of the scheduler's recent periods in which the container hit its CPU limit. */
  cpuThrottled: number | undefined;
  cpuReadings: readonly (CpuPeriods & { at: number })[];
  /** The cgroup's count of OOM kills, and the count up to which they have been logged. */
  oomKills: number | undefined;
  loggedOomKills: number | undefined;
  /** When each OOM kill was noticed that no run has been blamed for. */
  unblamedOomWallMs: number[];
  lastOomWallMs: number;
}

/** The parent of a run's runner, or a job's worker. */
export function operatorOf(table: ProcessTable, { root, resource }: RunProcesses): Proc | undefined {
  if (hasKind(root, "job_runner")) return root;
  const parent = resource && isRunner(root) ? table.parent(root) : undefined;
  return isPause(parent) ? undefined : parent;
}

export function readOperators(
  host: Host,
  { table, scope, moment }: { table: ProcessTable; scope: Scope; moment: Moment },
  runs: readonly RunProcesses[],
  last: readonly Operator[],
): Operator[] {
  const named = table.all().filter((one) => hasKind(one, "operator") && !one.stat.forked && scope.includes(table, one));
  const processes = [
    ...last.map(({ process }) => process),
    ...named,
    ...runs.flatMap((run) => operatorOf(table, run) ?? []),
  ];
  const unique = [...new Map(processes.map((process) => [process.id, process])).values()];
  return unique.slice(0, MAX_OPERATORS).map((process) => {
    const before =
      last.find((operator) => operator.process.id === process.id) ?? describeOperator(host, process, moment);
    const command = runs.find((run) => operatorOf(table, run)?.id === process.id)?.root.command;
    return {
      ...before,
      ...readContainer(before, moment),
      process,
      role: hasKind(process, "operator") ? "ansible-operator" : before.role,
      exitedWallMs: table.findAlive(process) ? undefined : (before.exitedWallMs ?? moment.wallMs),
      listeners: attempt(() => readListeners(host, process.pid)) ?? [],
      artifacts: findArtifacts(host, before, command?.kind === "runner" ? command.directory : undefined),
    };
  });
}

/** The running operator. A pod has only one, but on a host there may be several. */
export function mainOperator(operators: readonly Operator[]): Operator | undefined {
  const alive = operators.filter(({ exitedWallMs, role }) => exitedWallMs === undefined && role !== "job");
  return alive.find(({ role }) => role === "ansible-operator") ?? alive[0];
}

/** How many runs of a Kind the operator allows at once, in the operator's own order of precedence. */
export function readSlotSetting(host: Host, { process: { pid } }: Operator, { kind, group }: Kind): number | undefined {
  const suffix = `${kind}_${group}`.replaceAll(".", "_").toUpperCase();
  return attempt(() => {
    const values = [
      ...readVariables(host, pid, [`MAX_CONCURRENT_RECONCILES_${suffix}`, `WORKER_${suffix}`]),
      optionValue(readArgv(host, pid), "--max-concurrent-reconciles"),
    ];
    return values.map(Number).find((slots) => Number.isInteger(slots) && slots > 0) ?? readCpuCount(host, pid);
  });
}

function describeOperator(host: Host, process: Proc, { wallMs, uptimeMs }: Moment): Operator {
  const isNamed = hasKind(process, "operator");
  return {
    process,
    role: hasKind(process, "job_runner") ? "job" : "parent",
    startedWallMs: wallMs - (uptimeMs - process.stat.startMs),
    exitedWallMs: undefined,
    namespaces: isNamed ? attempt(() => readNamespaces(host, process.pid)) : undefined,
    listeners: [],
    artifacts: undefined,
    cgroup: new Cgroup(host, process.pid),
    limitBytes: undefined,
    cpuThrottled: undefined,
    cpuReadings: [],
    oomKills: undefined,
    loggedOomKills: undefined,
    unblamedOomWallMs: [],
    lastOomWallMs: NEVER,
  };
}

/** A runner's directory shows where an operator keeps its artifacts, if that is not its temporary directory. */
function findArtifacts(
  host: Host,
  { process: { pid }, artifacts }: Operator,
  runnerDir: string | undefined,
): HeldDirectory | undefined {
  const [root] = findRunnerRoots(host, { pids: [pid], runnerDirs: runnerDir ? [{ pid, directory: runnerDir }] : [] });
  const idOf = (path: string): string | undefined => attempt(() => host.stat(`${path}/.`)?.id);
  if (root === undefined || (artifacts && idOf(artifacts.path) === idOf(root))) return artifacts;
  return attempt(() => host.hold(root));
}

/** The cgroup goes with the container, so the last figures that could be read stand. */
function readContainer(before: Operator, { now, wallMs }: Moment): Partial<Operator> {
  const { cgroup } = before;
  const oomKills = cgroup.oomKills() ?? before.oomKills;
  const newKills = Math.max(0, (oomKills ?? 0) - (before.oomKills ?? oomKills ?? 0));
  const periods = cgroup.cpuPeriods();
  const cpuReadings = periods ? addToSpan(before.cpuReadings, { ...periods, at: now }, THROTTLE_SPAN_MS) : [];
  const [then] = cpuReadings;
  const hasSpan = periods && then && periods.all - then.all >= MIN_PERIODS;
  return {
    limitBytes: cgroup.limitBytes() ?? before.limitBytes,
    cpuThrottled: hasSpan
      ? Math.round((100 * (periods.throttled - then.throttled)) / (periods.all - then.all)) / 100
      : undefined,
    cpuReadings,
    oomKills,
    loggedOomKills: before.loggedOomKills ?? oomKills,
    unblamedOomWallMs: [...before.unblamedOomWallMs, ...Array<number>(Math.min(newKills, 100)).fill(wallMs)].slice(
      -100,
    ),
    lastOomWallMs: newKills > 0 ? wallMs : before.lastOomWallMs,
  };
}

function readNamespaces(host: Host, pid: number): string[] {
  const [list = ""] = readVariables(host, pid, ["WATCH_NAMESPACE"]);
  return printableBytes(list)
    .split(",")
    .map((name) => name.trim())
    .filter(Boolean);
}
