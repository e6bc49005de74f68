import { SocketAddress } from "node:net";
import { endianness } from "node:os";
import { attempt, readLong } from "./files.ts";

const MAX_TABLE_BYTES = 2 * 1024 * 1024;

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

/** The far ends of those sockets that are connected. */
export function readPeers(pid: number, inodes: readonly string[]): string[] {
  const wanted = new Set(inodes);
  const peers = new Set<string>();
  for (const table of ["tcp", "tcp6", "udp", "udp6", "unix"]) {
    if (wanted.size === 0) break;
    const text = attempt(() => readLong(`/proc/${pid}/net/${table}`, MAX_TABLE_BYTES)) ?? "";
    for (const line of text.split("\n")) {
      const fields = line.trim().split(/ +/);
      if (!wanted.delete(fields[table === "unix" ? 6 : 9] ?? "")) continue;
      const connectedStream = fields[4] === "0001" && fields[5] === "03";
      const peer = table !== "unix" ? parseEndpoint(fields[2] ?? "") : connectedStream ? "a local socket" : undefined;
      if (peer) peers.add(peer);
    }
  }
  return [...peers];
}
