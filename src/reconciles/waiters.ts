import type { TaskState } from "../ansible/artifacts/types.ts";
import { isAlive, type Proc, type ProcessTable } from "../ansible/process-table.ts";
import { hasKind, isPoolHelper, isWorker } from "../ansible/roles.ts";
import { type Activity, anyThreadWoke, cpuExcess, findWork, neverSlept, readActivity } from "../linux/activity.ts";
import { type Host, unlessGone } from "../linux/host.ts";
import { isFutex, readWchan } from "../linux/proc.ts";
import type { ConnectionsOf, Socket } from "../linux/sockets.ts";
import { NEVER } from "../linux/time.ts";
import type { RunProcesses } from "./run-processes.ts";

// Reads the processes that hold a run up, and whether they have worked since the last inspection.

/** A playbook that waits for a worker wakes every millisecond and so uses CPU, but only about 0.15 ms each time. */
const WAITING_MS_PER_SLEEP = 0.6;
const MAX_WAITING_SLEEP_MS = 50;
const MIN_COMPUTING_MS = 20;

/** A module, a worker with no module, or the main process (playbook or runner) of a run that awaits no worker. */
export interface Waiter {
  role: "module" | "worker" | "main";
  process: Proc;
  /** The process and its live descendants, except for helpers and ssh-agent, which are idle by design. */
  family: Proc[];
  connections: Socket[];
  /** The counters of the process. For the main process, they are those of its family. */
  activity: Activity;
  allOnFutex: boolean;
  /** Undefined at the first reading, which cannot show that a process is idle. */
  history: WorkHistory | undefined;
}

/** When a process last showed that it is not stuck. */
interface WorkHistory {
  workedAt: number;
  didIoAt: number;
  wokeAt: number;
  cpuExcessMs: number;
  /** Since the last reading, the process woke as often as a playbook does while it waits for a worker. */
  wakesOften: boolean;
}

export type WaitingProcess = Pick<Waiter, "role" | "process" | "family">;

export function findWaiting(
  table: ProcessTable,
  run: RunProcesses & { taskState: TaskState | undefined },
  isModule: (process: Proc) => boolean,
): WaitingProcess[] {
  const isIdleByDesign = (member: Proc): boolean =>
    hasKind(member, "helper") || isPoolHelper(member) || member.stat.comm === "ssh-agent";
  const as = (role: Waiter["role"], process: Proc): WaitingProcess => ({
    role,
    process,
    family: table.subtree(process).filter((member) => isAlive(member) && !isIdleByDesign(member)),
  });
  const workers = run.members.filter((member) => isWorker(table, member));
  if (workers.length === 0) return [as("main", run.playbook ?? run.root)];
  const modules = new Set<Proc>();
  const withoutModule: Proc[] = [];
  for (const worker of workers) {
    // A worker that polls an async job waits for that job. A job whose worker has exited holds nothing up.
    const jobs = run.members.filter(
      ({ command }) => command?.kind === "async_wrapper" && command.workerPid === worker.pid,
    );
    const own = [worker, ...jobs].flatMap((process) => table.subtree(process)).filter(isModule);
    for (const module of own) modules.add(module);
    if (own.length === 0) withoutModule.push(worker);
  }
  // Once every host has answered, a worker may only be left over while the playbook itself works.
  const isBetweenTasks = run.taskState?.progress !== undefined && run.taskState.hosts.length === 0;
  return [
    ...[...modules].map((module) => as("module", module)),
    ...withoutModule.map((worker) => as("worker", worker)),
    ...(isBetweenTasks && run.playbook ? [as("main", run.playbook)] : []),
  ];
}

/** The processes whose sockets `readWaiter` asks for. */
export function socketHoldersOf({ role, process, family }: WaitingProcess): number[] {
  return [...family.map(({ pid }) => pid), ...(role === "worker" ? [process.stat.ppid] : [])];
}

/** `last` is the run's previous reading. Throws if a read fails. */
export function readWaiter(
  host: Host,
  waiting: WaitingProcess,
  connectionsOf: ConnectionsOf,
  now: number,
  last: { waiters: readonly Waiter[]; readAt: number } | undefined,
): Waiter {
  const { role, process, family } = waiting;
  const pids = family.map(({ pid }) => pid);
  const inherited = role === "worker" ? connectionsOf([process.stat.ppid]) : [];
  const connections = connectionsOf(pids).filter((socket) => socket.state !== "sending" && !inherited.includes(socket));
  const activity = readActivity(host, role === "main" ? pids : [process.pid]);
  const allOnFutex = [...activity.threads.keys()].every((tid) => isFutex(unlessGone(() => readWchan(host, tid)) ?? ""));
  const waiter = { ...waiting, connections, activity, allOnFutex, history: undefined };
  const before = last?.waiters.find((one) => one.process.id === process.id);
  return last && before ? { ...waiter, history: extendHistory(before, waiter, now, now - last.readAt) } : waiter;
}

function extendHistory(before: Waiter, after: Waiter, now: number, elapsedMs: number): WorkHistory {
  const [then, activity] = [before.activity, after.activity];
  const { workedAt = NEVER, didIoAt = NEVER, wokeAt = NEVER, cpuExcessMs: lastExcessMs = 0 } = before.history ?? {};
  const [cpuMs, sleeps] = [activity.cpuMs - then.cpuMs, sleepsOf(activity) - sleepsOf(then)];
  const isMain = after.role === "main";
  // A playbook's excess adds up, since one that gets little CPU uses less than a clock tick between two readings.
  const cpuExcessMs = isMain
    ? Math.max(0, lastExcessMs + cpuMs - WAITING_MS_PER_SLEEP * sleeps)
    : cpuExcess(lastExcessMs, cpuMs, elapsedMs);
  const works = isMain
    ? cpuExcessMs > MIN_COMPUTING_MS || isActiveOrStarved(before, after)
    : findWork(then, activity, cpuExcessMs) !== undefined;
  return {
    workedAt: works ? now : workedAt,
    didIoAt: then.io === activity.io ? didIoAt : now,
    wokeAt: anyThreadWoke(then, activity) ? now : wokeAt,
    cpuExcessMs: isMain && works ? 0 : cpuExcessMs,
    wakesOften: sleeps >= Math.floor(elapsedMs / MAX_WAITING_SLEEP_MS),
  };
}

function sleepsOf({ threads }: Activity): number {
  return [...threads.values()].reduce((sum, thread) => sum + thread.sleeps, 0);
}

/** Whether a playbook did I/O, ran programs, or was starved of CPU or memory between two readings. */
function isActiveOrStarved(before: Waiter, after: Waiter): boolean {
  const [then, now] = [before.activity, after.activity];
  const faultsOf = ({ family }: Waiter): number => family.reduce((sum, { stat }) => sum + stat.majorFaults, 0);
  if (then.io !== now.io || then.members !== now.members || neverSlept(then, now)) return true;
  return faultsOf(before) !== faultsOf(after) || [...now.threads.values()].some(({ state }) => state === "D");
}
