import { SocketAddress } from "node:net";
import { endianness } from "node:os";
import { unlessGone } from "../errors.ts";
import type { Files } from "../host.ts";
import { copyString } from "../printable.ts";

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

export function isUnixSocket({ protocol }: Socket): boolean {
  return protocol === "unix";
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
export function readSockets(host: Files, pid: number, inodes: Iterable<string>): Map<string, Socket> {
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
