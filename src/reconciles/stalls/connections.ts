import type { Socket } from "../../linux/proc/sockets.ts";
import type { Traffic } from "../../linux/ss.ts";
import { seconds } from "../../model/scan.ts";
import type { Wait } from "../../model/wait.ts";

const MAX_PEERS = 5;
/** The kernel counts the SYN as a byte, and starts a new connection's silence at zero. */
const HANDSHAKE_BYTES = 1;

export interface Measurement {
  at: number;
  /** The connections that the run had then. One that could not be measured has no value. */
  byInode: ReadonlyMap<string, Traffic | undefined>;
}

/** The connections that tell most about a wait, and their state. Data counts as moving if it did within `busyMs`. */
export function describeConnections(
  all: readonly Socket[],
  traffic: Measurement | undefined,
  apiProxy: string | undefined,
  now: number,
  busyMs: number,
): Partial<Wait> {
  const name = (sockets: readonly Socket[]): Partial<Wait> => {
    const peers = [...new Set(sockets.map(({ address }) => address))].slice(0, MAX_PEERS);
    return { peers, apiProxy: peers.find((peer) => peer === apiProxy) };
  };
  if (all.length === 0) return {};
  // One that is still being made is what it waits for, whatever others it keeps open.
  const connecting = all.filter(({ state }) => state === "connecting");
  if (connecting.length > 0) return { ...name(connecting), connection: "connecting" };
  const silentMs = ({ inode }: Socket): number => traffic?.byInode.get(inode)?.silentMs ?? Number.POSITIVE_INFINITY;
  const measured = all.filter((socket) => Number.isFinite(silentMs(socket)));
  if (!traffic || measured.length === 0) return { ...name(all), connection: "open" };
  const leastMs = Math.min(...measured.map(silentMs));
  const wasUsed = ({ inode }: Socket): boolean => (traffic.byInode.get(inode)?.bytes ?? 0) > HANDSHAKE_BYTES;
  const moving = measured.filter((socket) => silentMs(socket) < busyMs && wasUsed(socket));
  if (moving.length > 0) return { ...name(moving), connection: "moving", silentSeconds: seconds(leastMs) };
  return { ...name(measured), connection: "silent", silentSeconds: seconds(leastMs + now - traffic.at) };
}
