import { SocketAddress } from "node:net";
import { endianness } from "node:os";
import { attempt, type Files, type Host, isGone, unlessGone } from "./host.ts";
import { copyString } from "./printable.ts";
import { isZombie, readDescriptors, readStat } from "./proc.ts";

/** A port from 32768 on, in hex, as the kernel picks for an unbound sender. */
const EPHEMERAL_PORT = /:[89A-F]/;
/** The inode is the seventh column of the table of local sockets, and the tenth of the others. */
const INODE = { unix: /^ *(?:\S+ +){6}(\d+)/, inet: /^ *(?:\S+ +){9}(\d+)/ };
/** The cheapest table comes first: for each TCP table the kernel walks a hash table of the whole machine. */
const TABLES = ["unix", "tcp", "tcp6", "udp", "udp6"];
const UNCONNECTED_STATE = "07";
const UNIX_DATAGRAM_TYPE = "0002";
const UNIX_LISTENING_FLAGS = "00010000";
const UNIX_CONNECTED_STATE = "03";
/** The kernel's TCP states. A half-closed connection counts as established, since data can still move on it. */
const STATES: Record<string, Socket["state"]> = {
  "01": "established",
  "02": "connecting",
  "03": "established", // SYN_RECV
  "04": "established", // FIN_WAIT1
  "05": "established", // FIN_WAIT2
  "08": "established", // CLOSE_WAIT
  "09": "established", // LAST_ACK
  "0A": "listening",
  "0B": "established", // CLOSING
};

export interface Socket {
  inode: string;
  protocol: "tcp" | "udp" | "unix";
  /** `sending` is a UDP socket with no peer, on an ephemeral port. */
  state: "established" | "connecting" | "listening" | "sending";
  /** The peer's address, or the local address of a listener. */
  address: string;
}

/** Turns `0100007F:1F90`, as /proc/net prints it, into `127.0.0.1:8080`. Undefined when there is no peer. */
export function parseEndpoint(text: string): string | undefined {
  const [, hex, portHex] = /^([0-9A-F]{8}|[0-9A-F]{32}):([0-9A-F]{4})$/.exec(text) ?? [];
  if (!hex || !portHex || portHex === "0000") return undefined;
  const port = Number.parseInt(portHex, 16);
  const bytes = Buffer.from(hex, "hex");
  // The kernel prints each 32-bit word in host order.
  if (endianness() === "LE") bytes.swap32();
  const digits = bytes.toString("hex");
  const isIpv4 = bytes.length === 4 || digits.startsWith(`${"0".repeat(20)}ffff`);
  if (isIpv4) return `${bytes.subarray(-4).join(".")}:${port}`;
  return `[${new SocketAddress({ address: digits.replace(/.{4}(?!$)/g, "$&:"), family: "ipv6" }).address}]:${port}`;
}

/**
 * The sockets with these inodes, in the network namespace of `pid`. One that is neither listening nor in use is left
 * out. A call reads the kernel's tables, so ask for all the inodes of a namespace at once.
 */
function readSockets(host: Files, pid: number, inodes: Iterable<string>): Map<string, Socket> {
  const wanted = new Set(inodes);
  const sockets = new Map<string, Socket>();
  for (const table of TABLES) {
    const read = (): Map<string, string[]> => readRows(host, pid, table, wanted);
    // A kernel without IPv6 has no tcp6 or udp6.
    for (const [inode, row] of table.endsWith("6") ? (unlessGone(read) ?? []) : read()) {
      wanted.delete(inode);
      const protocol = table.startsWith("tcp") ? "tcp" : "udp";
      const socket = table === "unix" ? parseUnixRow(row, inode) : parseInetRow(row, inode, protocol);
      if (socket) sockets.set(inode, socket);
    }
  }
  return sockets;
}

/** The connections of some processes, with no duplicates. Throws if those of any of them could not be read. */
export type ConnectionsOf = (pids: readonly number[]) => Socket[];

/** Reads the connections of all these processes at once, with one reading of each network namespace's tables. */
export function readConnections(host: Files, pids: readonly number[]): ConnectionsOf {
  const inodesOf = new Map<number, string[]>();
  const errors = new Map<number, unknown>();
  const namespaces = new Map<string, number[]>();
  for (const pid of new Set(pids)) {
    try {
      const inodes = readDescriptors(host, pid, "socket").map(({ inode }) => inode);
      if (inodes.length === 0) continue;
      const namespace = host.readLink(`/proc/${pid}/ns/net`);
      namespaces.set(namespace, [...(namespaces.get(namespace) ?? []), pid]);
      inodesOf.set(pid, inodes);
    } catch (error) {
      // The descriptors of a zombie are closed, and only root may list them.
      if (!isGone(error) && attempt(() => isZombie(readStat(host, pid))) !== true) errors.set(pid, error);
    }
  }
  const sockets = new Map<string, Socket>();
  for (const members of namespaces.values()) {
    const inodes = members.flatMap((pid) => inodesOf.get(pid) ?? []);
    // The tables are read through one of the processes, and that one may have just exited.
    for (const pid of members) {
      try {
        for (const [inode, socket] of readSockets(host, pid, inodes)) sockets.set(inode, socket);
        break;
      } catch (error) {
        errors.set(pid, error);
      }
    }
  }
  return (wanted) => {
    for (const pid of wanted) if (errors.has(pid)) throw errors.get(pid);
    const inodes = new Set(wanted.flatMap((pid) => inodesOf.get(pid) ?? []));
    return [...inodes].flatMap((inode) => sockets.get(inode) ?? []).filter(({ state }) => state !== "listening");
  };
}

/** The addresses on which a process listens. */
export function readListeners(host: Files, pid: number): string[] {
  const inodes = readDescriptors(host, pid, "socket").map(({ inode }) => inode);
  const sockets = [...readSockets(host, pid, inodes).values()];
  return sockets.filter(({ state }) => state === "listening").map(({ address }) => address);
}

/** The paths at which the local sockets among these inodes listen. */
export function readListeningPaths(host: Files, pid: number, inodes: Iterable<string>): string[] {
  return [...readRows(host, pid, "unix", new Set(inodes)).values()].flatMap(([, , , flags, , , , ...path]) =>
    flags === UNIX_LISTENING_FLAGS && path[0]?.startsWith("/") ? path.join(" ") : [],
  );
}

/** The columns of the wanted rows, by inode. No other row is kept: on the host's network a table has megabytes. */
function readRows(host: Files, pid: number, table: string, wanted: ReadonlySet<string>): Map<string, string[]> {
  const rows = new Map<string, string[]>();
  if (wanted.size === 0) return rows;
  const pattern = table === "unix" ? INODE.unix : INODE.inet;
  for (const line of host.lines(`/proc/${pid}/net/${table}`)) {
    const inode = pattern.exec(line)?.[1];
    if (inode !== undefined && wanted.has(inode)) rows.set(inode, copyString(line).trim().split(/ +/));
    if (rows.size === wanted.size) break;
  }
  return rows;
}

function parseUnixRow([, , , , type, state]: string[], inode: string): Socket | undefined {
  // A datagram socket, as to syslog, is not a connection.
  if (type === UNIX_DATAGRAM_TYPE || state !== UNIX_CONNECTED_STATE) return undefined;
  return { inode, protocol: "unix", state: "established", address: "a local socket" };
}

function parseInetRow(row: string[], inode: string, protocol: "tcp" | "udp"): Socket | undefined {
  const [, local = "", remote = "", stateCode = ""] = row;
  const isSending = protocol === "udp" && stateCode === UNCONNECTED_STATE && EPHEMERAL_PORT.test(local);
  if (isSending) return { inode, protocol, state: "sending", address: "anyone" };
  const state = STATES[stateCode];
  const address = parseEndpoint(state === "listening" ? local : remote);
  return state && address ? { inode, protocol, state, address } : undefined;
}

// /proc does not show what has moved on a connection, or the peer of a local socket. `ss` does.

/** `maxBytes` is the length of one line. */
const SS_LIMITS = { timeoutMs: 5000, maxBytes: 64 * 1024 };

/** What has moved on one TCP connection. */
export interface Traffic {
  bytes: number;
  silentMs: number;
  /** Nothing was sent, or one segment was and data came back later. A longer exchange may still await an answer. */
  isAnswered: boolean;
  /** The last data on the connection came from the peer. */
  endsWithReply: boolean;
}

/** Both by inode. A socket is missing if `ss` failed or did not show it. */
export interface SocketFacts {
  traffic: ReadonlyMap<string, Traffic>;
  /** The inode at the other end of each local socket. */
  peers: ReadonlyMap<string, string>;
}

export async function measureSockets(host: Host, sockets: readonly Socket[]): Promise<SocketFacts> {
  const inodesOf = (protocol: Socket["protocol"]): Set<string> =>
    new Set(sockets.filter((socket) => socket.protocol === protocol).map(({ inode }) => inode));
  const peers = await readSocketPeers(host, inodesOf("unix"));
  return { peers, traffic: await measureTraffic(host, inodesOf("tcp")) };
}

/** Leaves out socket pairs with both ends known to be among these, through which an event loop wakes itself. */
export function withoutSelfPipes(connections: readonly Socket[], peers: SocketFacts["peers"] | undefined): Socket[] {
  const inodes = new Set<string | undefined>(connections.map(({ inode }) => inode));
  return connections.filter(({ inode }) => !inodes.has(peers?.get(inode)));
}

function measureTraffic(host: Host, inodes: ReadonlySet<string>): Promise<Map<string, Traffic>> {
  let inodeAbove: string | undefined;
  // A connection's counters are on a second, indented line.
  return askSs(host, "-tieHn", inodes, (line) => {
    const inode = inodeAbove;
    inodeAbove = /^\S.* ino:(\d+) /.exec(line)?.[1];
    return inode !== undefined && /^\s.*\bmss:\d/.test(line) ? [inode, () => parseCounters(line)] : undefined;
  });
}

/** Local sockets get a separate `ss` call, as `ss` would pad each of their lines to the length of a TCP line. */
function readSocketPeers(host: Host, inodes: ReadonlySet<string>): Promise<Map<string, string>> {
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
  inodes: ReadonlySet<string>,
  recognize: (line: string) => [inode: string, parse: () => T] | undefined,
): Promise<Map<string, T>> {
  const byInode = new Map<string, T>();
  if (inodes.size === 0) return byInode;
  const result = await host.run("ss", [options], SS_LIMITS, (line) => {
    const [inode = "", parse] = recognize(line) ?? [];
    if (parse && inodes.has(inode)) byInode.set(inode, parse());
  });
  return "failure" in result ? new Map() : byInode;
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
