import { SocketAddress } from "node:net";
import { endianness } from "node:os";
import { errnoError, unlessGone } from "../errors.ts";
import type { Files } from "../host.ts";

const MAX_TABLE_BYTES = 2 * 1024 * 1024;
/** A port from 32768 on, in hex, as the kernel picks for an unbound sender. */
const EPHEMERAL_PORT = /:[89A-F]/;
const INODE_COLUMN = { unix: 6, inet: 9 };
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

/** The socket tables of one network namespace at one moment. Each table is read when it is first needed. */
export class SocketTables {
  private readonly texts = new Map<string, string>();

  constructor(private readonly host: Files) {}

  /** Undefined for a socket that is neither listening nor in use. */
  find(pid: number, inode: string): Socket | undefined {
    // The cheapest table comes first: for each TCP table the kernel walks a hash table of the whole machine.
    const unixRow = findRow(this.read(pid, "unix"), inode, INODE_COLUMN.unix);
    if (unixRow) return parseUnixRow(unixRow, inode);
    for (const table of ["tcp", "tcp6", "udp", "udp6"]) {
      const row = findRow(this.read(pid, table), inode, INODE_COLUMN.inet);
      if (row) return parseInetRow(row, inode, table.startsWith("tcp") ? "tcp" : "udp");
    }
    return undefined;
  }

  /** The path at which a local socket listens. */
  findListeningPath(pid: number, inode: string): string | undefined {
    const [, , , flags, , , , ...path] = findRow(this.read(pid, "unix"), inode, INODE_COLUMN.unix) ?? [];
    return flags === UNIX_LISTENING_FLAGS && path[0]?.startsWith("/") ? path.join(" ") : undefined;
  }

  private read(pid: number, table: string): string {
    const readTable = (): string => this.host.readLong(`/proc/${pid}/net/${table}`, MAX_TABLE_BYTES);
    // A kernel without IPv6 has no tcp6 or udp6.
    const text = this.texts.get(table) ?? (table.endsWith("6") ? (unlessGone(readTable) ?? "") : readTable());
    if (text.length >= MAX_TABLE_BYTES) throw errnoError("E2BIG", "too many sockets");
    this.texts.set(table, text);
    return text;
  }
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

function findRow(text: string, inode: string, column: number): string[] | undefined {
  for (let at = text.indexOf(` ${inode}`); at >= 0; at = text.indexOf(` ${inode}`, at + 1)) {
    const line = text.slice(text.lastIndexOf("\n", at) + 1, text.indexOf("\n", at));
    const fields = line.trim().split(/ +/);
    if (fields[column] === inode) return fields;
  }
  return undefined;
}
