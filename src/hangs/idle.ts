import { anyThreadWoke, cpuExcess, findWork, type Work } from "../linux/proc/activity.ts";
import type { Socket } from "../linux/proc/sockets.ts";
import { NEVER, type Scan } from "../model/scan.ts";
import type { Family } from "./sample.ts";
import { NO_SOCKET_PEERS, type SocketPeers, stepSocketPeers, withoutSelfPipes } from "./self-pipes.ts";

export type LateWork = Work | "connections" | "traffic" | "unmeasured";

/** How long a finished module and its descendants have been idle. */
export interface Idle {
  family: Family;
  /** Undefined at the first sample, which has nothing to be compared with. */
  work?: LateWork | "none";
  /** The last work that the module showed, and when it first showed any. */
  lastWork?: LateWork;
  firstWorkAt?: number;
  /** Since when no process has worked, and since when no thread has even woken. */
  idleSince: number;
  stillSince: number;
  /** How many scans have shown a wake-up since `idleSince`. */
  wakeUps: number;
  traffic?: TrafficMeasurement;
  socketPeers: SocketPeers;
  cpuExcessMs: number;
}

interface TrafficMeasurement {
  at: number;
  /** The connections that were measured. */
  inodes: string;
  /** Undefined if the measurement failed. */
  bytes: number | undefined;
  moving: boolean;
  /** The inodes of the connections on which no request can be waiting for its answer. */
  answered: readonly string[];
}

export function stepIdle(before: Idle | undefined, family: Family, onFutex: boolean, scan: Scan): Idle {
  const { now, readsEndedAt } = scan;
  if (!before) {
    return {
      family,
      idleSince: readsEndedAt,
      stillSince: readsEndedAt,
      wakeUps: 0,
      socketPeers: NO_SOCKET_PEERS,
      cpuExcessMs: 0,
    };
  }
  const [previous, activity] = [before.family.activity, family.activity];
  const cpuExcessMs = cpuExcess(before.cpuExcessMs, activity.cpuMs - previous.cpuMs, scan.sinceLastMs);
  const traffic = stepTraffic(before, family.connections, scan);
  const socketPeers = stepSocketPeers(before.socketPeers, family.connections, scan);
  const restless = !onFutex || anyThreadWoke(previous, activity);
  const work =
    findWork(previous, activity, cpuExcessMs) ??
    findSocketWork(before, { family, traffic, socketPeers }, restless, scan);
  return {
    family,
    work: work ?? "none",
    lastWork: work ?? before.lastWork,
    firstWorkAt: before.firstWorkAt ?? (work && readsEndedAt),
    // A freeze during a scan puts its `readsEndedAt` far ahead.
    idleSince: work ? readsEndedAt : Math.min(before.idleSince, now),
    stillSince: work || restless ? readsEndedAt : Math.min(before.stillSince, now),
    wakeUps: work ? 0 : before.wakeUps + Number(restless),
    traffic,
    socketPeers,
    cpuExcessMs,
  };
}

/**
 * Work comes in bursts, so a module still counts as working after a burst, for twice as long as its work has gone on.
 * A single short burst does not count for long, because it may be the module's exit.
 */
export function recentWork({ work, lastWork, firstWorkAt, idleSince }: Idle, now: number, maxMs: number): Idle["work"] {
  const holdMs = Math.min(maxMs, 2 * (idleSince - (firstWorkAt ?? idleSince)));
  return holdMs > 0 && now - idleSince < holdMs ? lastWork : work;
}

/** Whether a thread may be waiting for the answer to a request. A connection that was not measured may carry one. */
export function awaitsAnswer({ family, traffic, socketPeers }: Idle): boolean {
  const mayCarryRequest = ({ inode, state }: Socket): boolean =>
    state === "connecting" || !traffic?.answered.includes(inode);
  return family.mayWaitOnConnection && withoutSelfPipes(family.connections, socketPeers).some(mayCarryRequest);
}

/** Finds work on sockets, since send(2) and recv(2) do not show in the I/O counters. */
function findSocketWork(
  before: Idle,
  { family: { connections }, traffic, socketPeers }: Pick<Idle, "family" | "traffic" | "socketPeers">,
  restless: boolean,
  scan: Scan,
): LateWork | undefined {
  if (inodesOf(before.family.connections) !== inodesOf(connections)) return "connections";
  if (traffic?.moving) return "traffic";
  // A measurement can fail between two wake-ups, and at the very scan that would send the signal.
  if (!restless && before.wakeUps === 0) return undefined;
  const failed = !scan.canMeasureTraffic || (traffic !== undefined && traffic.bytes === undefined);
  const outward = withoutSelfPipes(connections, socketPeers);
  return outward.some(({ protocol }) => failed || protocol !== "tcp") ? "unmeasured" : undefined;
}

function stepTraffic(before: Idle, connections: readonly Socket[], scan: Scan): TrafficMeasurement | undefined {
  const tcp = connections.filter(({ protocol }) => protocol === "tcp");
  const inodes = inodesOf(tcp);
  const last = before.traffic?.inodes === inodes ? before.traffic : undefined;
  const answer = scan.answers.traffic;
  if (tcp.length === 0) return undefined;
  // Without ss the last measurement would never expire, so drop it. Wake-ups then decide.
  if (!answer) return scan.canMeasureTraffic ? last : undefined;
  // ss was started before the module had these connections.
  if (!tcp.every(({ inode }) => answer.has(inode))) return last;
  const counters = tcp.flatMap(({ inode }) => answer.get(inode) ?? []);
  if (counters.length < tcp.length) return { at: scan.now, inodes, bytes: undefined, moving: false, answered: [] };
  const bytes = counters.reduce((sum, counter) => sum + counter.bytes, 0);
  const moving =
    last?.bytes === undefined
      ? counters.some(({ silentMs }) => silentMs < scan.now - before.idleSince)
      : last.bytes !== bytes;
  const answered = tcp.map(({ inode }) => inode).filter((inode) => answer.get(inode)?.isAnswered);
  return { at: scan.now, inodes, bytes, moving, answered };
}

/** When the module's connections were last measured. Undefined if there is nothing to measure. */
export function trafficMeasuredAt(idle: Idle, scan: Scan): number | undefined {
  const measurable = scan.canMeasureTraffic && idle.family.connections.some(({ protocol }) => protocol === "tcp");
  return measurable ? (idle.traffic?.at ?? NEVER) : undefined;
}

function inodesOf(connections: readonly Socket[]): string {
  return connections.map(({ inode }) => inode).join();
}
