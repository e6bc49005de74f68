import { anyThreadWoke, cpuExcess, findWork, type Work } from "../linux/proc/activity.ts";
import type { Socket } from "../linux/proc/sockets.ts";
import { NEVER, type Scan } from "../model/scan.ts";
import type { Family } from "./sample.ts";
import { NO_SOCKET_PEERS, type SocketPeers, stepSocketPeers, withoutSelfPipes } from "./self-pipes.ts";

export type LateWork = Work | "connections" | "traffic" | "unmeasured";

/** How long a finished module and its descendants have been idle. */
export interface Idle {
  family: Family;
  /** Undefined after the first sample, which has nothing to be compared with. */
  work: LateWork | "none" | undefined;
  /** The last work that it showed, and when it first showed any. */
  lastWork: LateWork | undefined;
  firstWorkAt: number | undefined;
  /** Since when nothing has worked, and since when nothing has so much as woken. */
  idleSince: number;
  stillSince: number;
  /** The scans that showed a wake-up, since it became idle. */
  wakeUps: number;
  traffic: Measurement | undefined;
  socketPeers: SocketPeers;
  cpuExcessMs: number;
}

interface Measurement {
  at: number;
  /** The connections that it covers, and their bytes so far. Undefined bytes: it failed. */
  inodes: string;
  bytes: number | undefined;
  moving: boolean;
  /** The inodes of those on which no request can be waiting for its answer. */
  answered: readonly string[];
}

export function stepIdle(before: Idle | undefined, family: Family, onFutex: boolean, scan: Scan): Idle {
  const { now, readBy } = scan;
  if (!before) {
    return {
      family,
      work: undefined,
      lastWork: undefined,
      firstWorkAt: undefined,
      idleSince: readBy,
      stillSince: readBy,
      wakeUps: 0,
      traffic: undefined,
      socketPeers: NO_SOCKET_PEERS,
      cpuExcessMs: 0,
    };
  }
  const [then, activity] = [before.family.activity, family.activity];
  const cpuExcessMs = cpuExcess(before.cpuExcessMs, activity.cpuMs - then.cpuMs, scan.sinceLastMs);
  const traffic = measure(before, family.connections, scan);
  const socketPeers = stepSocketPeers(before.socketPeers, family.connections, scan);
  const restless = !onFutex || anyThreadWoke(then, activity);
  const work =
    findWork(then, activity, cpuExcessMs) ?? findHiddenWork(before, { family, traffic, socketPeers }, restless, scan);
  return {
    family,
    work: work ?? "none",
    lastWork: work ?? before.lastWork,
    firstWorkAt: before.firstWorkAt ?? (work && readBy),
    // A freeze during a scan puts its `readBy` far ahead.
    idleSince: work ? readBy : Math.min(before.idleSince, now),
    stillSince: work || restless ? readBy : Math.min(before.stillSince, now),
    wakeUps: work ? 0 : before.wakeUps + Number(restless),
    traffic,
    socketPeers,
    cpuExcessMs,
  };
}

/** Work comes in bursts, so it counts on after each: for twice as long as it has gone on, since a short one may be its exit. */
export function recentWork({ work, lastWork, firstWorkAt, idleSince }: Idle, now: number, maxMs: number): Idle["work"] {
  const holdMs = Math.min(maxMs, 2 * (idleSince - (firstWorkAt ?? idleSince)));
  return holdMs > 0 && now - idleSince < holdMs ? lastWork : work;
}

/** Whether a thread may be waiting for the answer to a request. A connection that was not measured may carry one. */
export function awaitsAnswer({ family, traffic, socketPeers }: Idle): boolean {
  const isOpen = ({ inode, state }: Socket): boolean => state === "connecting" || !traffic?.answered.includes(inode);
  return family.mayWaitOnConnection && withoutSelfPipes(family.connections, socketPeers).some(isOpen);
}

/** send and recv do not show in the I/O counters. */
function findHiddenWork(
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

function measure(before: Idle, connections: readonly Socket[], scan: Scan): Measurement | undefined {
  const tcp = connections.filter(({ protocol }) => protocol === "tcp");
  const inodes = inodesOf(tcp);
  const last = before.traffic?.inodes === inodes ? before.traffic : undefined;
  const answer = scan.answers.traffic;
  if (tcp.length === 0) return undefined;
  // Nothing will say that it has stopped, so what counts now is whether a thread wakes.
  if (!answer) return scan.canMeasureTraffic ? last : undefined;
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

/** When its connections were last measured. Undefined if there is nothing to measure. */
export function trafficMeasuredAt(idle: Idle, scan: Scan): number | undefined {
  const measurable = scan.canMeasureTraffic && idle.family.connections.some(({ protocol }) => protocol === "tcp");
  return measurable ? (idle.traffic?.at ?? NEVER) : undefined;
}

function inodesOf(connections: readonly Socket[]): string {
  return connections.map(({ inode }) => inode).join();
}
