import type { Host, ToolResult } from "./host.ts";

/** `maxBytes` is the length of one line. */
const LIMITS = { timeoutMs: 5000, maxBytes: 64 * 1024 };

/** What has moved on one TCP connection. */
export interface Traffic {
  bytes: number;
  silentMs: number;
  /** Nothing was sent, or one segment was and data came back later. A longer exchange may still await an answer. */
  isAnswered: boolean;
  /** The last data on the connection came from the peer. */
  endsWithReply: boolean;
}

/** `byInode` has every inode that was asked for, with undefined where ss failed or did not show the socket. */
export interface SsAnswer<T> {
  byInode: Map<string, T | undefined>;
  failure?: Extract<ToolResult, { failure: string }>["failure"];
}

/** What has moved on the TCP connections with these inodes. */
export function measureTraffic(host: Host, inodes: Iterable<string>): Promise<SsAnswer<Traffic>> {
  let inodeAbove: string | undefined;
  // A connection's counters are on a second, indented line.
  return askSs(host, "-tieHn", inodes, (line) => {
    const inode = inodeAbove;
    inodeAbove = /^\S.* ino:(\d+) /.exec(line)?.[1];
    return inode !== undefined && /^\s.*\bmss:\d/.test(line) ? [inode, () => parseCounters(line)] : undefined;
  });
}

/**
 * The inode of the peer of each of these local sockets, which /proc does not give.
 * Local sockets get a separate `ss` call, as `ss` would pad each of their lines to the length of a TCP line.
 */
export function readSocketPeers(host: Host, inodes: Iterable<string>): Promise<SsAnswer<string>> {
  // `ss` prints inodes as signed 32-bit numbers.
  const unsigned = (text: string): string => String(Number(text) >>> 0);
  return askSs(host, "-xHn", inodes, (line) => {
    const [, inode, peer] = /^u_\w+ +ESTAB .* (-?\d+) +\* (-?[1-9]\d*) *$/.exec(line) ?? [];
    return inode && peer ? [unsigned(inode), () => unsigned(peer)] : undefined;
  });
}

/** Keeps only what concerns these inodes: on the host's network, `ss` prints tens of megabytes. */
async function askSs<T>(
  host: Host,
  options: string,
  inodes: Iterable<string>,
  recognize: (line: string) => [inode: string, parse: () => T] | undefined,
): Promise<SsAnswer<T>> {
  const unanswered = new Map<string, T | undefined>([...inodes].map((inode) => [inode, undefined]));
  const byInode = new Map(unanswered);
  const result = await host.run("ss", [options], LIMITS, (line) => {
    const [inode = "", parse] = recognize(line) ?? [];
    if (byInode.has(inode)) byInode.set(inode, parse?.());
  });
  return "failure" in result ? { byInode: unanswered, failure: result.failure } : { byInode };
}

/** `ss` leaves out the counters that are zero. */
function parseCounters(line: string): Traffic {
  const counter = (name: string): number => Number(new RegExp(`\\b${name}:(\\d+)`).exec(line)?.[1] ?? 0);
  const [sent, received] = [counter("data_segs_out"), counter("data_segs_in")];
  return {
    bytes: counter("bytes_sent") + counter("bytes_acked") + counter("bytes_received"),
    silentMs: Math.min(counter("lastsnd"), counter("lastrcv")),
    isAnswered: sent === 0 || (sent === 1 && received > 0 && counter("lastrcv") < counter("lastsnd")),
    endsWithReply: received > 0 && counter("lastrcv") <= counter("lastsnd"),
  };
}
