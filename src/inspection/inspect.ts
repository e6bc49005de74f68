import { isAlive, type Proc, ProcessTable } from "../ansible/process-table.ts";
import { hasKind, isPause, isSharedHelper, isWorker, looksLikeModule, type Scope } from "../ansible/roles.ts";
import type { StackReader } from "../ansible/stack.ts";
import type { Module } from "../hangs/evidence.ts";
import type { HeldDirectory, Host } from "../linux/host.ts";
import { isRunning, listPids, readLastPid } from "../linux/proc.ts";
import { type Moment, type ObservedClock, readMoment } from "../linux/time.ts";
import type { WatchProblem } from "../model/events.ts";
import { type DryRunReading, readDryRun, type WatchSettings } from "../model/policy.ts";
import { concludeVanished, type EndedRun, SAME_EVENT_MS, type VanishedRun } from "../reconciles/ended-runs.ts";
import { readOperatorMetrics } from "../reconciles/metrics-endpoint.ts";
import { mainOperator, type Operator, operatorOf, readOperators } from "../reconciles/operator.ts";
import { findArtifactLocations, type Histories, readHistories, reviewStreaks } from "../reconciles/resources.ts";
import { type Run, readMemoryBytes, readRun } from "../reconciles/run.ts";
import { findRuns } from "../reconciles/run-processes.ts";
import { explainRuns } from "../reconciles/stalls.ts";
import { findWorkload, type Workload } from "../reconciles/workload.ts";
import { type Access, checkAccess } from "./access.ts";

/** An exec allocates no pid, so even the processes of an idle pod are read again after this long. */
const IDLE_REREAD_MS = 300_000;

/** All that one inspection has read. The next inspection and the log compare themselves with it. */
export interface Inspection {
  moment: Moment;
  table: ProcessTable;
  /** Changes when a process starts or goes. Unset on a kernel that does not report the last pid. */
  pidMark: string | undefined;
  counts: ProcessCounts;
  helpers: HelperProcess[];
  access: Access;
  dryRun: DryRunReading;
  watchProblem: WatchProblem | undefined;
  operators: Operator[];
  /** Since when an ansible-operator that was seen has been gone. */
  operatorDownWallMs: number | undefined;
  runs: Run[];
  /** The runs that have ended since the last inspection, and those whose end is still open. */
  ended: EndedRun[];
  open: VanishedRun[];
  histories: Histories;
  workload: Workload;
}

export interface InspectionSources {
  host: Host;
  settings: WatchSettings;
  clock: ObservedClock;
  scope: Scope;
  stacks: StackReader;
  /** The hang loop's modules, which the inspection only reads. */
  modules: ReadonlyMap<number, Module>;
  watchProblem: WatchProblem | undefined;
  /** The errno with which a trial's SIGKILL was refused. With `trySignal` off, no kill(2) call is made at all. */
  signalError: string | undefined;
  trySignal: boolean;
  startedWallMs: number;
  /** An inspection adds each directory that it holds open, so that these can be closed even if it fails. */
  opened: Set<Releasable | undefined>;
  wasAborted(run: Run): boolean;
  isNamed(run: Run): boolean;
}

export type Releasable = Pick<HeldDirectory, "release">;

export interface ProcessCounts {
  visible: number;
  zombies: number;
  orphans: number;
}

export interface HelperProcess {
  pid: number;
  type: "turbo_server" | "ssh_master";
  memoryBytes: number;
}

/** Reads everything afresh, except the processes and artifacts of a pod in which nothing has started or ended. */
export async function inspect(sources: InspectionSources, last: Inspection | undefined): Promise<Inspection> {
  const { host, settings, clock, scope, opened } = sources;
  const moment = readMoment(host, clock);
  const { wallMs } = moment;
  const lastPid = readLastPid(host);
  const period = Math.floor(moment.now / IDLE_REREAD_MS);
  const pidMark = lastPid === undefined ? undefined : `${lastPid} ${listPids(host).length} ${period}`;
  const idle = last && pidMark !== undefined && pidMark === last.pidMark && isAtRest(host, last) ? last : undefined;
  const table = idle?.table ?? (await ProcessTable.readAll(host));

  const lastRuns = last?.runs ?? [];
  const found = findRuns(
    host,
    table,
    scope,
    lastRuns.map(({ root }) => root.id),
  );
  const lastOperators = last?.operators.filter((operator) => !isExitSettled(operator, last)) ?? [];
  const operators = readOperators(host, { table, scope, moment }, found, lastOperators);
  for (const { cgroup, artifacts } of operators) opened.add(cgroup).add(artifacts);
  const operator = mainOperator(operators);
  const pendingMetrics = operator && readOperatorMetrics(host, operator, settings.operatorMetrics);

  const runs: Run[] = [];
  for (const processes of found) {
    const before = lastRuns.find(({ root }) => root.id === processes.root.id);
    const operatorId = operatorOf(table, processes)?.id;
    const run = await readRun(host, processes, before, { moment, policy: settings, operatorId });
    // A new run that exited before its directory was opened counts as unseen. Its resource's history shows its end.
    const wasMissed = !before && !run.artifacts && !isRunning(host, run.root.pid);
    if (!wasMissed) runs.push(run);
    opened.add(run.artifacts);
    await host.yieldIfDue();
  }
  await explainRuns({ ...sources, table, moment, operators }, runs, lastRuns);
  const reading = await pendingMetrics;

  // A playbook that has lost its runner was counted when it did.
  const gone = lastRuns.filter(({ root, runner }) => runner !== "lost" && !runs.some((run) => run.root.id === root.id));
  const vanished = [...(last?.open ?? []), ...gone.map((run) => ({ run, goneWallMs: wallMs }))];
  const { ended: seen, open } = await concludeVanished(host, vanished, { ...sources, operators, wallMs });
  const sinceWallMs = last?.moment.wallMs ?? sources.startedWallMs;
  const ofResources = { host, wallMs, sinceWallMs, operators, runs, ended: seen, open };
  const { histories, unseen } = idle
    ? { histories: idle.histories, unseen: [] }
    : await readHistories(
        ofResources,
        findArtifactLocations({ table, scope }, operators, runs),
        last?.histories ?? new Map(),
      );
  const ended = [...seen, ...unseen].sort((a, b) => a.endedWallMs - b.endedWallMs);
  const facts = { host, moment, policy: settings, operators, reading, runs, ended, open, histories };
  const workload = findWorkload(facts, last?.workload);
  await reviewStreaks(ofResources, histories, workload);
  for (const one of operators) if (areOomKillsSettled(one, { moment, ended, open })) one.loggedOomKills = one.oomKills;

  const named = operators.filter(({ role }) => role === "ansible-operator");
  const isUp = named.some(({ exitedWallMs }) => exitedWallMs === undefined);
  const operatorDownWallMs = isUp ? undefined : (last?.operatorDownWallMs ?? named[0]?.exitedWallMs);
  const hasSeenOperator = operators.length > 0 || last?.access.hasSeenOperator === true;
  return {
    moment,
    table,
    pidMark,
    counts: idle?.counts ?? countProcesses(host, table, scope),
    helpers: findHelpers(host, table, scope),
    access: checkAccess({ ...sources, table, hasSeenOperator, now: moment.now }, last?.access),
    dryRun: readDryRun(host, settings),
    watchProblem: sources.watchProblem,
    operators,
    operatorDownWallMs,
    runs,
    ended,
    open,
    histories,
    workload,
  };
}

/** Whether an operator has exited, and no further run can turn out to have been cut off by that. */
export function isExitSettled({ process, exitedWallMs, role }: Operator, { moment, open }: Inspection): boolean {
  if (exitedWallMs === undefined || open.some(({ run }) => run.operatorId === process.id)) return false;
  // When the pod shuts down, the watchdog's own SIGTERM comes within this time, so that nothing is logged.
  return role === "job" || moment.wallMs >= exitedWallMs + SAME_EVENT_MS;
}

/** OOM kills are logged once a run is blamed for one, or once none can be any more. */
function areOomKillsSettled(
  { process, lastOomWallMs, exitedWallMs, role }: Operator,
  { moment, ended, open }: Pick<Inspection, "moment" | "ended" | "open">,
): boolean {
  if (ended.some(({ result }) => result.cause === "oom_kill") || (role === "job" && exitedWallMs !== undefined))
    return true;
  return moment.wallMs >= lastOomWallMs + SAME_EVENT_MS && !open.some(({ run }) => run.operatorId === process.id);
}

function isAtRest(host: Host, { runs, open, operators, histories }: Inspection): boolean {
  if (runs.length > 0 || open.length > 0 || [...histories.values()].some(({ isComplete }) => !isComplete)) return false;
  // An exit allocates no pid, and leaves the zombie in the list of processes.
  return operators.every(({ process, exitedWallMs }) => exitedWallMs !== undefined || isRunning(host, process.pid));
}

function findHelpers(host: Host, table: ProcessTable, scope: Scope): HelperProcess[] {
  const helpers = table.all().filter((process) => isSharedHelper(process) && scope.includes(table, process));
  return helpers.map((process) => ({
    pid: process.pid,
    type: process.command?.kind === "helper" && process.command.type === "ssh_master" ? "ssh_master" : "turbo_server",
    memoryBytes: readMemoryBytes(host, [process]),
  }));
}

function countProcesses(host: Host, table: ProcessTable, scope: Scope): ProcessCounts {
  const isInPod = isPause(table.get(1));
  const isOrphan = (process: Proc): boolean => {
    // Async wrappers and helpers detach by design.
    if (hasKind(process, "async_wrapper") || hasKind(process, "helper")) return false;
    if (isInPod) return process.stat.ppid === 1;
    // Outside a pod, PID 1 has children of its own, so only what Ansible has left behind counts.
    const isTask = isWorker(table, process) || looksLikeModule(table, process);
    return isTask && !table.ancestors(process).some((one) => hasKind(one, "playbook") || hasKind(one, "async_wrapper"));
  };
  const others = table
    .all()
    .filter(({ pid, stat }) => pid !== 1 && pid !== host.self.pid && stat.ppid !== host.self.pid);
  const count = (fits: (process: Proc) => boolean): number =>
    others.filter((process) => fits(process) && scope.includes(table, process)).length;
  return {
    visible: others.length,
    zombies: count((process) => !isAlive(process)),
    orphans: count((process) => isAlive(process) && isOrphan(process)),
  };
}
