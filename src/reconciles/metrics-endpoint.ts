import { optionValue } from "../ansible/command-line.ts";
import { errorCode, type Host } from "../linux/host.ts";
import { readArgv } from "../linux/proc.ts";
import { readToken } from "../linux/service-account.ts";
import type { MetricsProblem } from "../model/events.ts";
import { type OperatorMetrics, parseOperatorMetrics } from "./metrics-text.ts";
import type { Operator } from "./operator.ts";

/** The operator's default port is 8080 up to release 1.35, and 8443 after it. */
const DEFAULT_PORTS = ["8080", "8443"];
const HTTPS_PORT = "443";
/** A resource takes about 150 bytes of the reply. */
const LIMITS = { timeoutMs: 2000, maxBytes: 4 * 1024 * 1024 };

interface Endpoint {
  url: string;
  needsToken: boolean;
}

/** `setting` is `auto`, `off` or a URL. Never rejects. */
export async function readOperatorMetrics(
  host: Host,
  { process: { pid }, listeners }: Operator,
  setting: string,
): Promise<OperatorMetrics | MetricsProblem> {
  if (setting === "off") return { problem: "off" };
  try {
    const argv = readArgv(host, pid);
    // In another network namespace, the same address is another server's.
    const isReachable = host.readLink(`/proc/${pid}/ns/net`) === host.readLink("/proc/self/ns/net");
    const endpoint = findEndpoint(argv, isReachable ? listeners : [], setting);
    const reading = "problem" in endpoint ? endpoint : await fetchMetrics(host, endpoint);
    if ("problem" in reading || reading.election || !electsLeader(argv)) return reading;
    return { ...reading, election: { isLeader: reading.controllers.size > 0, lease: undefined } };
  } catch (error) {
    return { problem: "failed", error: errorCode(error) };
  }
}

async function fetchMetrics(host: Host, { url, needsToken }: Endpoint): Promise<OperatorMetrics | MetricsProblem> {
  const token = needsToken ? readToken(host) : undefined;
  if (needsToken && !token) return { problem: "no_token" };
  const { status, body, isCut } = await host.get(url, LIMITS, token);
  if (status === 401 || status === 403)
    return token ? { problem: "forbidden" } : { problem: "needs_token", port: new URL(url).port };
  if (status !== 200) return { problem: "failed", error: `HTTP ${status}` };
  if (isCut) return { problem: "failed", error: "the reply is over 4 MiB" };
  return parseOperatorMetrics(body) ?? { problem: "failed", error: "the reply is malformed" };
}

/**
 * Where the operator serves its metrics. `setting` is `auto` or a URL. The port must be one on which the operator's own
 * process listens. Its other ports are never tried: one is a proxy to the API server, with the operator's credentials.
 */
function findEndpoint(
  argv: readonly string[],
  listeners: readonly string[],
  setting: string,
): Endpoint | MetricsProblem {
  const configured = optionValue(argv, "--metrics-bind-address") ?? optionValue(argv, "--metrics-addr");
  if (configured === "0") return { problem: "disabled" };

  const given = setting === "auto" ? undefined : new URL(setting);
  const ports = given ? [given.port || HTTPS_PORT] : configured ? [portOf(configured)] : DEFAULT_PORTS;
  const address = listeners.find((listener) => ports.includes(portOf(listener)));
  if (address === undefined) return { problem: "not_listening" };
  const reachable = address.replace(/^(0\.0\.0\.0|\[::\]):/, "127.0.0.1:");
  if (given) return { url: `https://${reachable}${given.pathname}`, needsToken: true };
  if (hasFlag(argv, "--metrics-require-rbac")) return { problem: "needs_token", port: portOf(address) };
  return { url: `${hasFlag(argv, "--metrics-secure") ? "https" : "http"}://${reachable}/metrics`, needsToken: false };
}

/** Before Operator SDK 1.28 no metric names the leader. An operator that elects one and has no controller is a standby. */
function electsLeader(argv: readonly string[]): boolean {
  return hasFlag(argv, "--leader-elect") || hasFlag(argv, "--enable-leader-election");
}

/** A boolean flag, as Go reads it. */
function hasFlag(argv: readonly string[], flag: string): boolean {
  const last = argv.findLast((arg) => arg === flag || arg.startsWith(`${flag}=`));
  return last !== undefined && /^(=(1|t|true))?$/i.test(last.slice(flag.length));
}

function portOf(address: string): string {
  return address.slice(address.lastIndexOf(":") + 1);
}
