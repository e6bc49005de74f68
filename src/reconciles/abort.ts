import { readLastEventMs } from "../ansible/artifacts/directory.ts";
import { hasOnlyRetriedSince } from "../ansible/artifacts/event-files.ts";
import { byStartTime, isAlive, type Proc, ProcessTable } from "../ansible/process-table.ts";
import {
  hasKind,
  isPlaybook,
  isRunner,
  isSharedHelper,
  moduleName,
  readArtifactsVariableOrThrow,
} from "../ansible/roles.ts";
import type { StackReader } from "../ansible/stack.ts";
import { type Host, unlessGoneOrDenied } from "../linux/host.ts";
import { type PipeEnds, readPipe, readPipeEnds } from "../linux/proc.ts";
import { CONFIRM_WITHIN_MS, confirmDelayMs, kill } from "../linux/signal.ts";
import type { SocketFacts } from "../linux/sockets.ts";
import { readMoment } from "../linux/time.ts";
import { isExcluded, type Policy } from "../model/policy.ts";
import { findLeftovers, isPythonModule, type Leftover, type RunModule, removeLeftovers } from "./leftovers.ts";
import type { Run } from "./run.ts";
import { gatherMembers, type RunProcesses } from "./run-processes.ts";
import { explainRunAgain, throttlingOf, type WaitSources } from "./stalls.ts";

// Ends whole runs, for --abort-after and for the `abort` command.

/** The abort rule. Unlike the kill rule it has no proof; `explainWait` defines the evidence for each reason. */
export function mayAbort({ waiting, readAt, limits, members }: Run, policy: Policy, isThrottled: boolean): boolean {
  if (!waiting || !policy.abortReasons.includes(waiting.reason)) return false;
  if (waiting.reason === "no_worker" && isThrottled) return false;
  if (hasExcludedModule(members, policy)) return false;
  // Progress and any other reason both start this time again.
  return readAt - waiting.since >= limits.abortMs;
}

export function hasExcludedModule(processes: readonly Proc[], policy: Policy): boolean {
  return processes.some((process) => isPythonModule(process) && isExcluded(moduleName(process), policy));
}

/** Reads a run again, and applies the abort rule again. Nothing is awaited, so a signal can follow at once. */
export function mayStillAbort(sources: WaitSources, run: Run, sockets: SocketFacts, policy: Policy): boolean {
  const { host, clock } = sources;
  const table = new ProcessTable(host);
  const moment = readMoment(host, clock);
  const members = gatherMembers(
    table,
    run.members.flatMap((member) => table.findAlive(member) ?? []),
  );
  const root = table.findAlive(run.root);
  if (!root || hasNewEvent(host, run)) return false;
  const fresh = { ...run, root, playbook: members.find(isPlaybook), members, readAt: moment.now };
  const waiting = explainRunAgain({ ...sources, table, moment }, fresh, sockets, run);
  return mayAbort({ ...fresh, waiting }, policy, throttlingOf(sources, run) !== undefined);
}

/** A task that retries always has new events, so for that reason only the other events count. */
function hasNewEvent(host: Host, { artifacts, progress, taskState, waiting }: Run): boolean {
  if (!artifacts) return false;
  if (waiting?.reason === "retrying") return !hasOnlyRetriedSince(host, artifacts.path, taskState?.lastCounter ?? 0);
  return readLastEventMs(host, artifacts) !== progress.eventWallMs;
}

export interface Killed {
  signalled: Proc[];
  survivors: Proc[];
}

/**
 * Reads the stacks of a run's modules, from which `endRun` learns which payload directories are the run's own.
 * `isAtWork` says whether a module is known not to have finished.
 */
export async function readRunModules(
  run: RunProcesses,
  stacks: StackReader,
  isAtWork: (module: Proc) => boolean,
): Promise<RunModule[]> {
  const modules: RunModule[] = [];
  for (const process of run.members.filter((one) => !one.stat.forked && isPythonModule(one))) {
    const stack = stacks.isAvailable() ? await stacks.read(process) : undefined;
    modules.push({ process, stack, isAtWork: isAtWork(process) });
  }
  return modules;
}

/**
 * Kills all of a run's processes, and removes its temporary directories. `mayStart` is given those processes just before
 * the first signal, and the result is undefined if it says no.
 */
export async function endRun(
  host: Host,
  run: RunProcesses,
  modules: readonly RunModule[],
  mayStart: (processes: readonly Proc[]) => boolean = () => true,
): Promise<(Killed & { removed: string[] }) | undefined> {
  let directories: Leftover[] | undefined;
  try {
    const killed = await killUntilGone(host, run.members, {
      expand: (table, alive) => gatherMembers(table, [...alive, ...findDaemons(host, table, run)]),
      mayStart(table, processes) {
        directories ??= findLeftovers(host, table, processes, modules);
        return mayStart(processes);
      },
    });
    return (
      killed && { ...killed, removed: killed.survivors.length > 0 ? [] : removeLeftovers(host, directories ?? []) }
    );
  } finally {
    for (const { parent } of directories ?? []) parent.release();
  }
}

interface KillOptions {
  /** All that is to be killed with those of the targets that are alive, parents first. */
  expand(table: ProcessTable, alive: Proc[]): Proc[];
  mayStart?(table: ProcessTable, processes: readonly Proc[]): boolean;
}

/**
 * Signals again and again until nothing is left, since a process may fork while it is being killed. Parents go first, so
 * that none reacts to a child's death: a playbook would start its `rescue`, and a runner would exit 0.
 */
export async function killUntilGone(
  host: Host,
  targets: readonly Proc[],
  { expand, mayStart = () => true }: KillOptions,
): Promise<Killed | undefined> {
  const signalled = new Map<string, Proc>();
  const startedAt = host.monotonicMs();
  for (let sinceMs = 0; ; sinceMs = host.monotonicMs() - startedAt) {
    try {
      const table = await ProcessTable.readAll(host);
      const alive = [...targets, ...signalled.values()].flatMap((process) => table.findAlive(process) ?? []);
      const processes = withoutSshTransports(host, table, expand(table, alive).filter(isAlive));
      if (signalled.size === 0 && !mayStart(table, processes)) return undefined;
      const survivors = processes.filter(({ pid, stat }) => kill(host, pid, stat.startMs).result !== "gone");
      for (const process of survivors) if (!signalled.has(process.id)) signalled.set(process.id, process);
      if (survivors.length === 0 || sinceMs >= CONFIRM_WITHIN_MS)
        return { signalled: [...signalled.values()], survivors };
    } catch (error) {
      // After a failed read it is not known what must be spared, so this round sends no signal.
      if (sinceMs >= CONFIRM_WITHIN_MS) throw error;
    }
    await host.sleep(confirmDelayMs(sinceMs));
  }
}

/** What a run has put in the background is known only by the artifacts path in its environment. */
function findDaemons(host: Host, table: ProcessTable, { root, artifactsDir }: RunProcesses): Proc[] {
  const isShared = (process: Proc): boolean =>
    hasKind(process, "helper") || hasKind(process, "watchdog") || isRunner(process);
  return table
    .all()
    .filter((process) => artifactsDir !== undefined && process.stat.startMs >= root.stat.startMs)
    .filter(({ pid }) => readArtifactsVariableOrThrow(host, pid) === artifactsDir)
    .filter((process) => ![process, ...table.ancestors(process)].some((one) => one.id !== root.id && isShared(one)))
    .sort(byStartTime);
}

/**
 * Leaves out the processes through which an ssh master reaches its host, as with ProxyJump or ProxyCommand.
 * The run that first needed the master started them, but every run that shares the master depends on them.
 */
function withoutSshTransports(host: Host, table: ProcessTable, processes: readonly Proc[]): Proc[] {
  const endsOf = (pid: number): PipeEnds =>
    unlessGoneOrDenied(() => readPipeEnds(host, pid)) ?? { reads: [], writes: [] };
  const masters = table
    .all()
    .filter(isSharedHelper)
    .map(({ pid }) => endsOf(pid));
  // A transport has the master on its stdin and answers through another pipe, unlike an ssh client or its worker.
  const isTransport = ({ pid }: Proc): boolean => {
    const stdin = unlessGoneOrDenied(() => readPipe(host, pid, 0));
    const master = masters.find(({ writes }) => stdin !== undefined && writes.includes(stdin));
    return master !== undefined && endsOf(pid).writes.some((pipe) => master.reads.includes(pipe));
  };
  const transports = masters.length > 0 ? processes.filter(isTransport) : [];
  const shared = new Set(transports.flatMap((transport) => table.subtree(transport)));
  return processes.filter((process) => !shared.has(process));
}
