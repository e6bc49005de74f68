import type { Socket } from "../../linux/proc/sockets.ts";
import type { Traffic } from "../../linux/ss.ts";
import { seconds } from "../../model/scan.ts";
import type { Wait } from "../../model/wait.ts";

const MAX_PEERS = 5;
/** The kernel counts the SYN as a byte, and starts a new connection's silence at zero. */
const HANDSHAKE_BYTES = 1;

export interface TrafficMeasurement {
  at: number;
  /** The run's connections at that time. The value is undefined where ss gave no measurement. */
  byInode: ReadonlyMap<string, Traffic | undefined>;
}

/** False if a connection shows that its peer does not answer, so that a process which sleeps beside it is not polling. */
export function mayBePolled(all: readonly Socket[], traffic: TrafficMeasurement | undefined): boolean {
  return all.every(
    ({ inode, state }) => state !== "connecting" && traffic?.byInode.get(inode)?.endsWithReply !== false,
  );
}

/** The connections that best explain a wait, and their state. Data counts as moving if it did within `busyMs`. */
export function describeConnections(
  all: readonly Socket[],
  traffic: TrafficMeasurement | undefined,
  apiProxy: string | undefined,
  now: number,
  busyMs: number,
): Partial<Wait> {
  const peersOf = (sockets: readonly Socket[]): Partial<Wait> => {
    const peers = [...new Set(sockets.map(({ address }) => address))].slice(0, MAX_PEERS);
    return { peers, apiProxy: peers.find((peer) => peer === apiProxy) };
  };
  if (all.length === 0) return {};
  // A connection that is still being made is what the process waits for, whatever others it keeps open.
  const connecting = all.filter(({ state }) => state === "connecting");
  if (connecting.length > 0) return { ...peersOf(connecting), connection: "connecting" };
  const silentMs = ({ inode }: Socket): number => traffic?.byInode.get(inode)?.silentMs ?? Number.POSITIVE_INFINITY;
  const measured = all.filter((socket) => Number.isFinite(silentMs(socket)));
  if (!traffic || measured.length === 0) return { ...peersOf(all), connection: "open" };
  const shortestSilenceMs = Math.min(...measured.map(silentMs));
  const wasUsed = ({ inode }: Socket): boolean => (traffic.byInode.get(inode)?.bytes ?? 0) > HANDSHAKE_BYTES;
  const moving = measured.filter((socket) => silentMs(socket) < busyMs && wasUsed(socket));
  if (moving.length > 0) return { ...peersOf(moving), connection: "moving", silentSeconds: seconds(shortestSilenceMs) };
  return { ...peersOf(measured), connection: "silent", silentSeconds: seconds(shortestSilenceMs + now - traffic.at) };
}
