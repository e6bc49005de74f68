import { isAlive, type Proc } from "../ansible/process-table.ts";
import { isPoolHelper } from "../ansible/roles.ts";
import { type Activity, anyThreadWoke, cpuExcess, findWork, readActivity } from "../linux/activity.ts";
import { type Host, unlessGone } from "../linux/host.ts";
import { isFutex, readWchan } from "../linux/proc.ts";
import { type ConnectionsOf, type Socket, type SocketFacts, withoutSelfPipes } from "../linux/sockets.ts";
import { NEVER } from "../linux/time.ts";
import type { Evidence, GracePeriods, LateWork } from "./rule.ts";

// For gates 3 and 4 of the kill rule: what a finished module and its descendants have done since the last reading.

/** An answer from ss lasts for a tenth of the time since the module finished, up to a minute. */
const TRAFFIC_AGE_DIVISOR = 10;
const MAX_TRAFFIC_AGE_MS = 60_000;

/** A module with all its descendants. */
interface Family {
  activity: Activity;
  /** The live descendants that still run the module's own program, parents first. */
  forks: Proc[];
  hasChildProgram: boolean;
  connections: Socket[];
  /** The threads that wait on a lock. */
  onLocks: number[];
}

/** The latest reading of a finished module and its descendants, and what the earlier readings have shown. */
export interface Idle {
  family: Family;
  finishedAt: number;
  readAt: number;
  /** Undefined at the first reading, which has nothing to be compared with. */
  work?: LateWork | "none";
  /** The last work that the module showed, and when it first showed any. */
  lastWork?: LateWork;
  firstWorkAt?: number;
  /** Since when no process has worked, and since when no thread has even woken. */
  idleSince: number;
  stillSince: number;
  /** How many readings have shown a wake-up, or a main thread that is not on a lock, since `idleSince`. */
  wakeUps: number;
  /** The CPU time that the processes have lately used beyond the share that counts as idle. */
  cpuExcessMs: number;
  /** When ss was last asked about the connections. */
  measuredAt: number;
  /** What ss said then. Undefined if the module's connections have changed since. */
  measurement?: SocketFacts & { moving: boolean };
}

/** `members` are a module and all its descendants, parents first. Throws if a read fails. */
export function readFamily(host: Host, members: readonly Proc[], connectionsOf: ConnectionsOf): Family {
  const descendants = members.slice(1).filter((member) => isAlive(member) && !isPoolHelper(member));
  const pids = members.map(({ pid }) => pid);
  const activity = readActivity(host, pids);
  return {
    activity,
    forks: descendants.filter(({ stat }) => stat.forked),
    hasChildProgram: descendants.some(({ stat }) => !stat.forked),
    connections: connectionsOf(pids),
    onLocks: [...activity.threads.keys()].filter((tid) => isFutex(unlessGone(() => readWchan(host, tid)) ?? "")),
  };
}

/** The reading of `family` began at `now` and ended at `endedAt`. Idleness counts from its end, as reads can be slow. */
export function followIdleness(
  before: Idle | undefined,
  family: Family,
  { pid, now, endedAt, sockets }: { pid: number; now: number; endedAt: number; sockets: SocketFacts | undefined },
): Idle {
  if (!before) {
    const since = { idleSince: endedAt, stillSince: endedAt };
    return { family, finishedAt: now, readAt: now, ...since, wakeUps: 0, cpuExcessMs: 0, measuredAt: NEVER };
  }
  const [previous, activity] = [before.family.activity, family.activity];
  const cpuExcessMs = cpuExcess(before.cpuExcessMs, activity.cpuMs - previous.cpuMs, now - before.readAt);
  const restless = !family.onLocks.includes(pid) || anyThreadWoke(previous, activity);
  const hasSameConnections = inodesOf(before.family.connections) === inodesOf(family.connections);
  const latest = sockets ? { ...sockets, moving: hasMoved(before, sockets, now) } : before.measurement;
  const measurement = hasSameConnections ? latest : undefined;
  const work =
    findWork(previous, activity, cpuExcessMs) ??
    (hasSameConnections ? findSocketWork(family, measurement, restless || before.wakeUps > 0) : "connections");
  return {
    ...before,
    family,
    readAt: now,
    work: work ?? "none",
    lastWork: work ?? before.lastWork,
    firstWorkAt: before.firstWorkAt ?? (work && endedAt),
    idleSince: work ? endedAt : before.idleSince,
    stillSince: work || restless ? endedAt : before.stillSince,
    wakeUps: work ? 0 : before.wakeUps + Number(restless),
    cpuExcessMs,
    measuredAt: sockets ? now : before.measuredAt,
    measurement,
  };
}

export function describeIdleness(idle: Idle, { stillMs }: GracePeriods, now: number): Partial<Evidence> {
  const { family, work, lastWork, firstWorkAt, idleSince, stillSince } = idle;
  // Work comes in bursts, so a module still counts as working after a burst, for twice as long as its work has gone on.
  // A single short burst does not count for long, because it may be the module's exit.
  const holdMs = Math.min(stillMs / 2, 2 * (idleSince - (firstWorkAt ?? idleSince)));
  return {
    work: holdMs > 0 && now - idleSince < holdMs ? lastWork : work,
    hasChildProgram: family.hasChildProgram,
    hasForks: family.forks.length > 0,
    awaitsAnswer: awaitsAnswer(idle),
    idleMs: Math.max(0, now - idleSince),
    stillMs: Math.max(0, now - stillSince),
  };
}

/** Whether it is time to ask ss about the connections of a module that has finished and lingers. */
export function needsTraffic({ idle, graces }: { idle: Idle | undefined; graces: GracePeriods }, now: number): boolean {
  // The peer of a local socket never changes.
  const mayChange = ({ protocol, inode }: Socket): boolean =>
    protocol === "tcp" || (protocol === "unix" && !idle?.measurement?.peers.has(inode));
  if (!idle?.work || !idle.family.connections.some(mayChange)) return false;
  const maxAgeMs = Math.min(MAX_TRAFFIC_AGE_MS, (now - idle.finishedAt) / TRAFFIC_AGE_DIVISOR);
  return now - idle.measuredAt >= Math.max(graces.stillMs / 2, maxAgeMs);
}

/** Whether a thread may be waiting for the answer to a request. A connection that was not measured may carry one. */
function awaitsAnswer({ family, measurement }: Idle): boolean {
  const mayCarryRequest = ({ inode, state }: Socket): boolean =>
    state === "connecting" || !measurement?.traffic.get(inode)?.isAnswered;
  const allOnLocks = family.onLocks.length === family.activity.threads.size;
  return !allOnLocks && withoutSelfPipes(family.connections, measurement?.peers).some(mayCarryRequest);
}

/** Finds work on sockets, since send(2) and recv(2) do not show in the I/O counters. */
function findSocketWork(
  { connections }: Family,
  measurement: Idle["measurement"],
  hasWoken: boolean,
): LateWork | undefined {
  if (measurement?.moving) return "traffic";
  // A TCP connection does not count as unmeasured until ss has been tried, which always happens before a signal.
  const isUnmeasured = ({ protocol, inode }: Socket): boolean =>
    protocol !== "tcp" || (measurement !== undefined && !measurement.traffic.get(inode));
  return hasWoken && withoutSelfPipes(connections, measurement?.peers).some(isUnmeasured) ? "unmeasured" : undefined;
}

/** Compares with the last measurement, or else goes by the kernel's own time since the last data. */
function hasMoved({ measurement, idleSince }: Idle, { traffic }: SocketFacts, now: number): boolean {
  return [...traffic].some(([inode, { bytes, silentMs }]) => {
    const lastBytes = measurement?.traffic.get(inode)?.bytes;
    return lastBytes === undefined ? silentMs < now - idleSince : lastBytes !== bytes;
  });
}

function inodesOf(connections: readonly Socket[]): string {
  return connections.map(({ inode }) => inode).join();
}
