import { SocketAddress } from "node:net";
import { endianness } from "node:os";
import { failure, isGone } from "../errors.ts";
import type { Files } from "../host.ts";

const MAX_TABLE_BYTES = 2 * 1024 * 1024;
/** A port from 32768 on, as the kernel picks for a sender. */
const EPHEMERAL_PORT = /:[89A-F]/;
/** The kernel's TCP states. Data can still move on a connection that one side has closed, so that counts as established. */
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
  /** `sending` is UDP with no peer, on a port that the kernel gave it for that. */
  state: "established" | "connecting" | "listening" | "sending";
  /** The far end, or for a listener its own. */
  address: string;
}

export function isLocal({ protocol }: Socket): boolean {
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
  if (bytes.length === 4 || digits.startsWith(`${"0".repeat(20)}ffff`))
    return `${bytes.subarray(-4).join(".")}:${port}`;
  return `[${new SocketAddress({ address: digits.replace(/.{4}(?!$)/g, "$&:"), family: "ipv6" }).address}]:${port}`;
}

/** The socket tables of one network namespace at one moment. Each is read when it is first needed. */
export class SocketTables {
  private readonly texts = new Map<string, string>();

  constructor(private readonly host: Files) {}

  /** Those of the inodes that listen or talk. */
  find(pid: number, inodes: readonly string[]): Socket[] {
    return inodes.flatMap((inode) => this.lookUp(pid, inode) ?? []);
  }

  private lookUp(pid: number, inode: string): Socket | undefined {
    // The cheapest first: for each TCP table the kernel walks a hash table of the whole machine.
    for (const table of ["unix", "tcp", "tcp6", "udp", "udp6"]) {
      const fields = findRow(this.text(pid, table), inode, table === "unix" ? 6 : 9);
      if (!fields) continue;
      if (table === "unix") {
        // Datagrams, as to syslog, are no conversation.
        const connected = fields[4] !== "0002" && fields[5] === "03";
        return connected ? { inode, protocol: "unix", state: "established", address: "a local socket" } : undefined;
      }
      if (fields[3] === "07" && table.startsWith("udp") && EPHEMERAL_PORT.test(fields[1] ?? "")) {
        return { inode, protocol: "udp", state: "sending", address: "anyone" };
      }
      const state = STATES[fields[3] ?? ""];
      const address = parseEndpoint(fields[state === "listening" ? 1 : 2] ?? "");
      return state && address
        ? { inode, protocol: table.startsWith("tcp") ? "tcp" : "udp", state, address }
        : undefined;
    }
    return undefined;
  }

  private text(pid: number, table: string): string {
    let text = this.texts.get(table);
    try {
      text ??= this.host.readLong(`/proc/${pid}/net/${table}`, MAX_TABLE_BYTES);
    } catch (error) {
      // A kernel without IPv6.
      if (!isGone(error) || !table.endsWith("6")) throw error;
      text = "";
    }
    if (text.length >= MAX_TABLE_BYTES) throw failure("E2BIG", "too many sockets");
    this.texts.set(table, text);
    return text;
  }
}

function findRow(text: string, inode: string, column: number): string[] | undefined {
  for (let at = text.indexOf(` ${inode}`); at >= 0; at = text.indexOf(` ${inode}`, at + 1)) {
    const fields = text
      .slice(text.lastIndexOf("\n", at) + 1, text.indexOf("\n", at))
      .trim()
      .split(/ +/);
    if (fields[column] === inode) return fields;
  }
  return undefined;
}
