import { isIPv6 } from "node:net";
import type { Announcement } from "../inspection/abort-log.ts";
import { attempt, errorCode, type Host, type HttpReply } from "../linux/host.ts";
import { printable } from "../linux/printable.ts";
import type { Address } from "../report/http-server.ts";
import type { Snapshot } from "../report/views.ts";

// How the commands talk to the sidecar that listens at --listen.

const LIMITS = { timeoutMs: 5000, maxBytes: 8 * 1024 * 1024 };
const MAX_TEXT_LENGTH = 10_000;

/** Has neither field if there is no sidecar. */
export interface SidecarAnswer {
  sidecar?: Snapshot;
  /** In words: a sidecar may be there, and has not given its status. */
  silence?: string;
}

/** Fetches /status, for one RESOURCE if that is given. */
export async function askSidecar(host: Host, listen: Address, selector?: string): Promise<SidecarAnswer> {
  if (listen.port === 0) return {};
  const query = selector === undefined ? "" : `?${new URLSearchParams({ resource: selector })}`;
  const silent = (why: string): SidecarAnswer => ({
    silence: `the sidecar at ${urlOf(listen)} did not give its status (${why})`,
  });
  let reply: HttpReply;
  try {
    reply = await host.get(`${urlOf(listen)}/status${query}`, LIMITS);
  } catch (error) {
    const code = errorCode(error);
    // The codes of Node's HTTP parser mean that the port is another protocol's.
    if (code === "ECONNREFUSED" || code.startsWith("HPE_")) return {};
    return silent(code === "ETIMEDOUT" ? `no answer within ${LIMITS.timeoutMs / 1000} s` : code);
  }
  if (reply.isCut) return silent("the answer is too long");
  // These are the only errors with which a sidecar answers.
  if ([403, 408].includes(reply.status) || reply.status >= 500) return silent(`HTTP ${reply.status}`);
  const sidecar = reply.status === 200 ? parseStatus(reply.body) : undefined;
  return sidecar ? { sidecar } : {};
}

function parseStatus(body: string): Snapshot | undefined {
  // Any program may have the port, so its text is escaped like any other process's.
  const toPrintable = (_: string, value: unknown): unknown =>
    typeof value === "string" ? printable(value, MAX_TEXT_LENGTH) : value;
  const status = attempt((): Partial<Snapshot> | null => JSON.parse(body, toPrintable));
  return status?.source === "sidecar" && Array.isArray(status.runs) ? (status as Snapshot) : undefined;
}

/** Returns whether the sidecar has recorded the announcement. */
export async function announce(host: Host, listen: Address, announcement: Announcement): Promise<boolean> {
  const reply = await host.post(`${urlOf(listen)}/announcements`, announcement, LIMITS).catch(() => undefined);
  return reply?.status === 204;
}

/** A sidecar that listens only on a non-loopback address is asked there. Its HTTP 403 shows that it exists. */
function urlOf({ host: name = "0.0.0.0", port }: Address): string {
  const reachable = name === "0.0.0.0" ? "127.0.0.1" : name === "::" ? "::1" : name;
  return `http://${isIPv6(reachable) ? `[${reachable}]` : reachable}:${port}`;
}
