/** What has moved on one TCP connection. */
export interface Traffic {
  bytes: number;
  silentMs: number;
  /** Nothing was sent, or one segment was and data came back later. A longer exchange may still await an answer. */
  isAnswered: boolean;
  /** The last data on the connection came from the peer. */
  endsWithReply: boolean;
}

export const TRAFFIC_ARGUMENTS = ["-tieHn"];

/** Parses the TCP connections that `ss` prints, by socket inode. A connection that is left out was not measured. */
export function parseTraffic(output: string): Map<string, Traffic> {
  const traffic = new Map<string, Traffic>();
  // A connection's counters are on a second, indented line, which leaves out those that are zero.
  for (const [, inode, counters] of output.matchAll(/^\S+ .* ino:(\d+) .*\n\s+(.*\bmss:\d.*)$/gm)) {
    const counter = (name: string): number => Number(new RegExp(`\\b${name}:(\\d+)`).exec(counters ?? "")?.[1] ?? 0);
    const [sent, received] = [counter("data_segs_out"), counter("data_segs_in")];
    traffic.set(String(Number(inode)), {
      bytes: counter("bytes_sent") + counter("bytes_acked") + counter("bytes_received"),
      silentMs: Math.min(counter("lastsnd"), counter("lastrcv")),
      isAnswered: sent === 0 || (sent === 1 && received > 0 && counter("lastrcv") < counter("lastsnd")),
      endsWithReply: received > 0 && counter("lastrcv") <= counter("lastsnd"),
    });
  }
  return traffic;
}

/** Local sockets get a separate `ss` call, as `ss` would pad each of their lines to the length of a TCP line. */
export const SOCKET_PEER_ARGUMENTS = ["-xHn"];

/** Maps the inode of each local socket to that of its peer, which /proc does not give. Unknown peers are left out. */
export function parseSocketPeers(output: string): Map<string, string> {
  const socketPeers = new Map<string, string>();
  for (const [, inode, peer] of output.matchAll(/^u_\w+ +ESTAB .* (-?\d+) +\* (-?[1-9]\d*) *$/gm)) {
    // `ss` prints inodes as signed 32-bit numbers.
    socketPeers.set(String(Number(inode) >>> 0), String(Number(peer) >>> 0));
  }
  return socketPeers;
}
