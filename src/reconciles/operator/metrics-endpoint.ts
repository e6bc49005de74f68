import { optionValue } from "../../ansible/processes/runner-args.ts";
import type { Host } from "../../linux/host.ts";
import { readDescriptors } from "../../linux/proc/descriptors.ts";
import { readArgv } from "../../linux/proc/process.ts";
import { readSockets } from "../../linux/proc/sockets.ts";
import type { MetricsProblem } from "../../model/operator.ts";

/** The operator's default port is 8080 up to release 1.35, and 8443 after it. */
const DEFAULT_PORTS = ["8080", "8443"];
const HTTPS_PORT = "443";

export interface Endpoint {
  url: string;
  needsToken: boolean;
}

/**
 * Where the operator serves its metrics. `setting` is `auto` or a URL. The port must be one on which the operator's own
 * process listens. Its other ports are never tried: one is a proxy to the API server, with the operator's credentials.
 */
export function findEndpoint(host: Host, pid: number, setting: string): Endpoint | MetricsProblem {
  const argv = readArgv(host, pid);
  const configured = optionValue(argv, "--metrics-bind-address") ?? optionValue(argv, "--metrics-addr");
  if (configured === "0") return { problem: "disabled" };

  const given = setting === "auto" ? undefined : new URL(setting);
  const ports = given ? [given.port || HTTPS_PORT] : configured ? [portOf(configured)] : DEFAULT_PORTS;
  const address = listenersOf(host, pid).find((listener) => ports.includes(portOf(listener)));
  if (address === undefined) return { problem: "not_listening" };
  const reachable = address.replace(/^(0\.0\.0\.0|\[::\]):/, "127.0.0.1:");
  if (given) return { url: `https://${reachable}${given.pathname}`, needsToken: true };
  if (hasFlag(argv, "--metrics-require-rbac")) return { problem: "needs_token", port: portOf(address) };
  return { url: `${hasFlag(argv, "--metrics-secure") ? "https" : "http"}://${reachable}/metrics`, needsToken: false };
}

/** Before Operator SDK 1.28 no metric names the leader. An operator that elects one and has no controller is a standby. */
export function electsLeader(host: Host, pid: number): boolean {
  const argv = readArgv(host, pid);
  return hasFlag(argv, "--leader-elect") || hasFlag(argv, "--enable-leader-election");
}

/** A boolean flag, as Go reads it. */
function hasFlag(argv: readonly string[], flag: string): boolean {
  const last = argv.findLast((arg) => arg === flag || arg.startsWith(`${flag}=`));
  return last !== undefined && /^(=(1|t|true))?$/i.test(last.slice(flag.length));
}

function listenersOf(host: Host, pid: number): string[] {
  // In another network namespace, the same address is another server's.
  if (host.readLink(`/proc/${pid}/ns/net`) !== host.readLink("/proc/self/ns/net")) return [];
  const inodes = readDescriptors(host, pid, "socket").map(({ inode }) => inode);
  const sockets = [...readSockets(host, pid, inodes).values()];
  return sockets.filter(({ state }) => state === "listening").map(({ address }) => address);
}

function portOf(address: string): string {
  return address.slice(address.lastIndexOf(":") + 1);
}
