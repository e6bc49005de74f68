import { byStartTime, type Proc, type ProcessTable, runsPython, toProgram } from "../ansible/process-table.ts";
import { hasKind, moduleLabel } from "../ansible/roles.ts";
import type { Module } from "../hangs/evidence.ts";
import { hasProbablyFinished, killPlanOf } from "../hangs/verdict.ts";
import { attempt, type Host } from "../linux/host.ts";
import { isFutex, readWchan } from "../linux/proc.ts";
import { type Socket, type SocketFacts, withoutSelfPipes } from "../linux/sockets.ts";
import { type Moment, NEVER, seconds } from "../linux/time.ts";
import type { StallReason, Wait } from "../model/wait.ts";
import type { Run, Waiting } from "./run.ts";
import { findPipeHolder, findTerminalReader, findTurboServer, onlySleeps } from "./wait-causes.ts";
import type { Waiter } from "./waiters.ts";

// Works out what a run waits for. The first reason that fits wins.

const MAX_PEERS = 5;
/** The kernel counts the SYN as a byte, and starts a new connection's silence at zero. */
const HANDSHAKE_BYTES = 1;

/** Where hosts wait for different things, the first of these names the run. So `worker_lock` means that all are stuck. */
const TASK_REASONS: readonly StallReason[] = [
  "exit_hang",
  "module_child",
  "module_lock",
  "module_network",
  "worker_child",
  "worker_network",
  "module_busy",
  "worker_busy",
  "other",
  "worker_lock",
];

export interface WaitFacts {
  host: Host;
  table: ProcessTable;
  run: Run;
  moment: Moment;
  waiters: readonly Waiter[];
  sockets: SocketFacts;
  /** What the hang loop knows of a module. */
  moduleOf(process: Proc): Module | undefined;
}

export type Explanation = Pick<Waiting, "wait" | "subject">;

export function explainWait(facts: WaitFacts): Explanation {
  const { taskState, progress, limits, runner } = facts.run;
  const found = explainProcesses(facts);
  const attempts = taskState?.attempts || undefined;
  if (runner === "lost" && found.wait.reason !== "exit_hang")
    return { ...found, wait: { ...found.wait, attempts, reason: "no_runner" } };
  // An attempt that is itself stuck keeps its own reason.
  const hasRecentEvents = facts.moment.now - progress.eventAt < Math.min(limits.stallMs, limits.abortMs);
  const isUnexplained = found.wait.reason === "other" && !found.wait.detail;
  if (attempts && runner !== "lost" && (hasRecentEvents || isUnexplained))
    return { wait: { reason: "retrying", attempts } };
  return { ...found, wait: { ...found.wait, attempts } };
}

function explainProcesses(facts: WaitFacts): Explanation {
  const { host, table, waiters } = facts;
  for (const waiter of waiters) {
    const module = facts.moduleOf(waiter.process);
    // Every module is finished for a moment before it exits, so the hang loop must have read it twice.
    if (module?.evidence.work) return about(facts, waiter, { reason: "exit_hang", killPlan: killPlanOf(module) });
  }
  for (const waiter of waiters) {
    const reader = findTerminalReader(host, table, waiter);
    if (reader) return aboutProgram(host, reader, { reason: "prompt" });
  }
  // From ansible-core 2.15 on, a `pause` polls the terminal, so only its output shows the prompt.
  if (facts.run.taskState?.awaitsPrompt) return { wait: { reason: "prompt" } };
  const main = waiters.find(({ role }) => role === "main");
  const tasks = waiters.filter((waiter) => waiter !== main);
  if (main && tasks.length === 0) return explainMainProcess(facts, main);
  for (const waiter of tasks) {
    const holder = findPipeHolder(host, table, waiter);
    if (holder) return about(facts, waiter, { reason: "pipe_held", program: toProgram(holder) });
  }
  const rank = ({ wait }: Explanation): number => TASK_REASONS.indexOf(wait.reason);
  const [first] = tasks.map((waiter) => explainTask(facts, waiter)).sort((a, b) => rank(a) - rank(b));
  const ofMain = main && first?.wait.reason === "worker_lock" ? explainMainProcess(facts, main) : undefined;
  if (ofMain?.wait.detail === "playbook_busy" || ofMain?.wait.detail === "playbook_network") return ofMain;
  return first ?? { wait: { reason: "other" } };
}

/** What one module, or one worker with no module, waits for. */
function explainTask(facts: WaitFacts, waiter: Waiter): Explanation {
  const { host, table, sockets } = facts;
  const { process, family, history, allOnFutex } = waiter;
  const role = waiter.role === "module" ? "module" : "worker";
  const busySince = facts.moment.now - facts.run.limits.busyMs;
  const as = (wait: Wait): Explanation => about(facts, waiter, wait);
  if ("Tt".includes(process.stat.state)) return as({ reason: "other", detail: "stopped" });

  const { connection } = describeConnections(facts, waiter);
  // The program that a shell runs says more than the shell.
  const child = family.slice(1).find((member) => !hasKind(member, "shell")) ?? family[1];
  const program = child && toProgram(child);
  const detail = isPolling(facts, waiter) ? "polls" : undefined;
  // Data that arrives while every thread waits on a lock is read by nobody.
  if (connection === "moving" && (child || !allOnFutex)) return as({ reason: `${role}_busy`, program, detail });
  if (child) return as({ reason: `${role}_child`, program });

  // A client that spins on a silent socket uses CPU, but does no I/O.
  const workedAt = connection === "silent" ? history?.didIoAt : history?.workedAt;
  if ((workedAt ?? NEVER) >= busySince) return as({ reason: `${role}_busy` });
  const peers = waiter.connections.map(({ inode }) => sockets.peers.get(inode)).filter(Boolean);
  const server = role === "module" ? findTurboServer(host, table, peers) : undefined;
  if (server) return as({ reason: "module_network", detail: "turbo_server", program: toProgram(server) });

  if (role === "module" && isFutex(attempt(() => readWchan(host, process.pid)) ?? "")) {
    const module = facts.moduleOf(process);
    const isLikelyHang = module !== undefined && hasProbablyFinished(module);
    return as(isLikelyHang ? { reason: "exit_hang", detail: "result_not_seen" } : { reason: "module_lock" });
  }
  const isDeadlocked = role === "worker" && allOnFutex && history !== undefined && history.wokeAt < busySince;
  if (isDeadlocked) return about(facts, { ...waiter, connections: [] }, { reason: "worker_lock" });
  return as(connection ? { reason: `${role}_network`, detail } : { reason: "other" });
}

function explainMainProcess(facts: WaitFacts, main: Waiter): Explanation {
  const { playbook, taskState, limits } = facts.run;
  const { history, activity, family } = main;
  const busySince = facts.moment.now - limits.busyMs;
  const other = (detail: Wait["detail"]): Explanation => about(facts, main, { reason: "other", detail });
  if ([...activity.threads.values()].some(({ state }) => "Tt".includes(state))) return other("stopped");
  const connections = describeConnections(facts, main);
  const { connection, silentSeconds = 0 } = connections;
  if (!playbook && !taskState?.task) {
    const detail = history && history.workedAt >= busySince ? "program_busy" : undefined;
    const newest = family.toSorted(byStartTime).at(-1) ?? main.process;
    return aboutProgram(facts.host, newest, { reason: "starting", detail, ...connections });
  }
  if (!history || history.workedAt >= busySince) return other("playbook_busy");

  // A playbook wakes constantly while it awaits a worker. If it does not, the host's result may only be queued.
  const hasLostWorker = playbook !== undefined && history.wakesOften && (taskState?.hosts.length ?? 0) > 0;
  // send and recv do not show in the I/O counters, so a connection counts as work.
  // The exception is a silent connection that a plugin has left behind, which must not hide a lost worker.
  const isMeasured = connectionsOut(facts, main).every(({ inode }) => facts.sockets.traffic.get(inode));
  const isLeftBehind = hasLostWorker && isMeasured && 1000 * silentSeconds >= 2 * limits.busyMs;
  if (connection && !isLeftBehind) return other("playbook_network");
  // A playbook that wakes, and awaits no worker, runs a plugin that polls.
  const awaitsWorker = taskState?.progress ? hasLostWorker : playbook?.stat.hasReapedChild && history.wakesOften;
  if (playbook && !awaitsWorker && history.wokeAt >= busySince) return other("playbook_polls");
  return about(facts, main, { reason: "no_worker", detail: hasLostWorker ? "worker_lost" : undefined });
}

function about(facts: WaitFacts, waiter: Waiter, wait: Wait): Explanation {
  const { process, role } = waiter;
  const module = role === "module" ? moduleLabel(process) : undefined;
  return { wait: { pid: process.pid, module, ...wait, ...describeConnections(facts, waiter) }, subject: process };
}

function aboutProgram(host: Host, process: Proc, wait: Wait): Explanation {
  const subject = attempt(() => runsPython(host, process.pid)) ? process : undefined;
  return { wait: { pid: process.pid, program: toProgram(process), ...wait }, subject };
}

function connectionsOut({ sockets }: WaitFacts, { connections }: Waiter): Socket[] {
  return withoutSelfPipes(connections, sockets.peers);
}

/** Whether the process sleeps between requests, each of which its peer has answered. */
function isPolling(facts: WaitFacts, waiter: Waiter): boolean {
  const connections = connectionsOut(facts, waiter);
  const mayBeAnswered = ({ inode, state }: Socket): boolean =>
    state !== "connecting" && facts.sockets.traffic.get(inode)?.endsWithReply !== false;
  return connections.length > 0 && connections.every(mayBeAnswered) && onlySleeps(facts.host, waiter);
}

/** The connections that best explain a wait, and their state. Data counts as moving if it did within the threshold. */
function describeConnections(facts: WaitFacts, waiter: Waiter): Pick<Wait, "peers" | "connection" | "silentSeconds"> {
  const { run, moment, sockets } = facts;
  const all = connectionsOut(facts, waiter);
  const peersOf = (some: readonly Socket[]): string[] =>
    [...new Set(some.map(({ address }) => address))].slice(0, MAX_PEERS);
  if (all.length === 0) return {};
  // A connection that is still being made is what the process waits for, whatever others it keeps open.
  const connecting = all.filter(({ state }) => state === "connecting");
  if (connecting.length > 0) return { peers: peersOf(connecting), connection: "connecting" };
  const measured = all.flatMap((socket) => {
    const traffic = sockets.traffic.get(socket.inode);
    return traffic ? { ...socket, ...traffic } : [];
  });
  if (measured.length === 0) return { peers: peersOf(all), connection: "open" };
  // The request with which the process began its wait is no sign of work.
  const withinMs = Math.min(run.limits.stallMs, moment.uptimeMs - waiter.process.stat.startMs - run.limits.busyMs);
  const moving = measured.filter(({ silentMs, bytes }) => silentMs < withinMs && bytes > HANDSHAKE_BYTES);
  const silentSeconds = seconds(Math.min(...measured.map(({ silentMs }) => silentMs)));
  return moving.length > 0
    ? { peers: peersOf(moving), connection: "moving", silentSeconds }
    : { peers: peersOf(measured), connection: "silent", silentSeconds };
}
