import { hasFailedSince, SHOWN_HOSTS } from "../ansible/artifacts/task-state.ts";
import type { Proc, ProcessTable } from "../ansible/process-table.ts";
import { looksLikeModule } from "../ansible/roles.ts";
import type { StackReader } from "../ansible/stack.ts";
import type { Module } from "../hangs/evidence.ts";
import { type Host, isGone } from "../linux/host.ts";
import { type ConnectionsOf, measureSockets, readConnections, type SocketFacts } from "../linux/sockets.ts";
import type { Moment, ObservedClock } from "../linux/time.ts";
import { type Explanation, explainWait } from "./explain.ts";
import type { Operator } from "./operator.ts";
import { quietMsOf, type Run, type Waiting } from "./run.ts";
import { findSshHost } from "./wait-causes.ts";
import { findWaiting, readWaiter, socketHoldersOf, type Waiter, type WaitingProcess } from "./waiters.ts";

// Follows what each run waits for from one inspection to the next, and decides whether the run is stalled.

/** A container that hits its CPU limit in this share of all periods is starved. */
const STARVED_SHARE = 0.25;
/** One inspection starts no py-spy after this long. The stalls that remain are reported by the next. */
const STACKS_WITHIN_MS = 2000;
/** The stack of a stalled process that keeps waking is read again after this many `busyMs`. */
const STACK_AGE_FACTOR = 10;

export interface WaitSources {
  host: Host;
  table: ProcessTable;
  moment: Moment;
  clock: ObservedClock;
  stacks: StackReader;
  modules: ReadonlyMap<number, Module>;
  operators: readonly Operator[];
  /** Whether a user has asked for this run, which then gets its stack and traffic though it is not stalled. */
  isNamed(run: Run): boolean;
}

/** Sets `waiting` on each run. `last` has the runs of the previous inspection. */
export async function explainRuns(sources: WaitSources, runs: readonly Run[], last: readonly Run[]): Promise<void> {
  const { host, table, clock, isNamed } = sources;
  const lastOf = ({ root }: Run): Run | undefined => last.find((run) => run.root.id === root.id);
  const waiting = runs.map((run) => findWaiting(table, run, (process) => isModule(sources, process)));
  const connectionsOf = readConnections(host, waiting.flat().flatMap(socketHoldersOf));
  const waiters: (Waiter[] | undefined)[] = [];
  for (const [index, run] of runs.entries()) {
    waiters.push(readWaiters(sources, waiting[index] ?? [], connectionsOf, lastOf(run)));
    await host.yieldIfDue();
  }
  // Most tasks end soon, and ss costs as much as the rest of an inspection.
  const isWorthMeasuring = (run: Run): boolean => quietMsOf(run) >= run.limits.busyMs || isNamed(run);
  const connections = runs.flatMap((run, index) => (isWorthMeasuring(run) ? (waiters[index] ?? []) : []));
  const sockets = await measureSockets(
    host,
    connections.flatMap((waiter) => waiter.connections),
  );

  const stacksUntil = clock.now() + STACKS_WITHIN_MS;
  for (const [index, run] of runs.entries()) {
    run.waiting = followWait(sources, run, waiters[index], sockets, lastOf(run));
    await completeReport(sources, run, run.waiting, lastOf(run), clock.now() < stacksUntil);
    await host.yieldIfDue();
  }
}

/** Reads and explains one run with no wait in between, as the last check before an abort. */
export function explainRunAgain(sources: WaitSources, run: Run, sockets: SocketFacts, last: Run): Waiting {
  const waiting = findWaiting(sources.table, run, (process) => isModule(sources, process));
  const connectionsOf = readConnections(sources.host, waiting.flatMap(socketHoldersOf));
  return followWait(sources, run, readWaiters(sources, waiting, connectionsOf, last), sockets, last);
}

/** Whether the container is so short of CPU that a run may only be slow. */
export function throttlingOf({ operators }: Pick<WaitSources, "operators">, run: Run): number | undefined {
  const share = operators.find(({ process }) => process.id === run.operatorId)?.cpuThrottled ?? 0;
  return share >= STARVED_SHARE ? share : undefined;
}

function moduleOf({ modules }: WaitSources, { pid, id }: Proc): Module | undefined {
  return modules.get(pid)?.process.id === id ? modules.get(pid) : undefined;
}

function isModule(sources: WaitSources, process: Proc): boolean {
  return looksLikeModule(sources.table, process) || moduleOf(sources, process)?.evidence.isWrapper === true;
}

/** Undefined if a read fails. */
function readWaiters(
  { host, moment }: WaitSources,
  waiting: readonly WaitingProcess[],
  connectionsOf: ConnectionsOf,
  last: Run | undefined,
): Waiter[] | undefined {
  const before = last?.waiting && { waiters: last.waiting.waiters, readAt: last.readAt };
  try {
    return waiting.map((one) => readWaiter(host, one, connectionsOf, moment.now, before));
  } catch (error) {
    // A process that has just exited leaves the wait unexplained for this once.
    return isGone(error) ? [] : undefined;
  }
}

function followWait(
  sources: WaitSources,
  run: Run,
  waiters: readonly Waiter[] | undefined,
  sockets: SocketFacts,
  last: Run | undefined,
): Waiting {
  const { now } = sources.moment;
  const before = last?.progress.mark === run.progress.mark ? last.waiting : undefined;
  const facts = { ...sources, run, sockets, moduleOf: (process: Proc) => moduleOf(sources, process) };
  const current: Explanation = waiters
    ? explainWait({ ...facts, waiters })
    : { wait: { reason: "other", detail: "unreadable" } };
  const { reason, killPlan } = current.wait;
  // The reads may have been slow, and a period that ends in an abort must not start before them.
  const since = before?.reason === reason ? before.since : sources.clock.now();
  const reasons = before?.reasons ?? [];
  // A healthy module can work for seconds as it exits, but an idle one is reported at once.
  const isIdleExitHang = killPlan !== undefined && killPlan.plan !== "at_work";
  const isTooNew = reasons.length > 0 && now - since < run.limits.holdMs && !isIdleExitHang;
  const held = isTooNew && before?.wait.reason !== reason ? before : undefined;
  const { peers, connection, silentSeconds } = current.wait;
  const wait = held ? { ...held.wait, ...(connection && { peers, connection, silentSeconds }) } : current.wait;
  const { subject } = held ?? current;
  // Telling a busy process from an idle one takes two readings.
  const isExplained = before !== undefined && (waiters?.length !== 0 || before.stalled);
  const stalled = isExplained && quietMsOf(run) >= run.limits.stallMs;
  return { wait, subject, waiters: waiters ?? [], reason, since, stalled, reasons, stackReading: before?.stackReading };
}

/** Adds what only a report needs: the stack, the hosts and the operator's proxy. */
async function completeReport(
  sources: WaitSources,
  run: Run,
  waiting: Waiting,
  last: Run | undefined,
  mayReadStack: boolean,
): Promise<void> {
  const { host, table, stacks, moment } = sources;
  const { wait, subject, waiters } = waiting;
  const isReported = waiting.stalled || sources.isNamed(run) || quietMsOf(run) >= run.limits.abortMs;
  const of = `${subject?.id} ${wait.reason}`;
  const known = waiting.stackReading?.of === of ? waiting.stackReading : undefined;
  // The hang loop reads the stack of a finished module itself.
  const ofHang = subject && wait.reason === "exit_hang" ? moduleOf(sources, subject)?.stackReading?.stack : undefined;
  const wokeAt = waiters.find(({ process }) => process === subject)?.history?.wokeAt ?? moment.now;
  const maxAgeMs = sources.isNamed(run) ? 0 : STACK_AGE_FACTOR * run.limits.busyMs;
  const isOutdated = !known || ((wokeAt > known.at || !known.stack) && moment.now - known.at >= maxAgeMs);
  const wantsStack = isReported && subject !== undefined && !ofHang && isOutdated && stacks.isAvailable();
  waiting.stackReading = wantsStack && mayReadStack ? { of, at: moment.now, stack: await stacks.read(subject) } : known;

  const stack = ofHang ?? waiting.stackReading?.stack;
  const { hosts = [], answered } = run.taskState ?? {};
  const workers = isReported ? waiters.filter(({ role }) => role === "worker") : [];
  const sshHosts = [...new Set(workers.flatMap((worker) => findSshHost(host, table, worker) ?? []))];
  waiting.wait = {
    ...wait,
    apiProxy: isReported ? findApiProxy(sources, run, wait.peers ?? []) : undefined,
    where: stack?.where,
    stack: stack?.threads,
    hosts: hosts.length > 0 ? hosts : sshHosts.length > 0 ? sshHosts.slice(0, SHOWN_HOSTS) : undefined,
    answered: hosts.length > 0 ? answered : undefined,
    cpuThrottled: throttlingOf(sources, run),
  };
  const lacksStack = wantsStack && !waiting.stackReading;
  if (waiting.stalled && !lacksStack && !waiting.reasons.includes(wait.reason))
    waiting.reasons = [...waiting.reasons, wait.reason];

  const counter = last?.waiting?.reasons.length && !waiting.stalled ? last.taskState?.progress?.counter : undefined;
  if (counter && run.artifacts && (await hasFailedSince(host, run.artifacts.path, counter))) waiting.taskFailed = true;
}

/** The peer that is the operator's own proxy to the API server. */
function findApiProxy({ operators }: WaitSources, { operatorId }: Run, peers: readonly string[]): string | undefined {
  const operator = operators.find(({ process }) => process.id === operatorId);
  return peers.find((peer) => peer.startsWith("127.0.0.1:") && operator?.listeners.includes(peer));
}
