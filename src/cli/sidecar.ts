import { isIPv6 } from "node:net";
import { attempt } from "../linux/errors.ts";
import type { Host } from "../linux/host.ts";
import { printable } from "../linux/printable.ts";
import type { Address } from "../report/http-server.ts";
import type { Snapshot } from "../report/snapshot/views.ts";
import type { Announcement } from "../scanner/announcements.ts";

// How the commands talk to the sidecar that listens at --listen.

const LIMITS = { timeoutMs: 5000, maxBytes: 8 * 1024 * 1024 };
const MAX_TEXT_LENGTH = 10_000;

/** Fetches /status, for one RESOURCE if that is given. Undefined if no sidecar answers. */
export async function fetchSidecarStatus(
  host: Host,
  listen: Address,
  selector?: string,
): Promise<Snapshot | undefined> {
  if (listen.port === 0) return undefined;
  const query = selector === undefined ? "" : `?${new URLSearchParams({ resource: selector })}`;
  const reply = await host.get(`${urlOf(listen)}/status${query}`, LIMITS).catch(() => undefined);
  // Any program may have the port, so its text is escaped like any other process's.
  const toPrintable = (_: string, value: unknown): unknown =>
    typeof value === "string" ? printable(value, MAX_TEXT_LENGTH) : value;
  const status = attempt((): Partial<Snapshot> | null => reply?.status === 200 && JSON.parse(reply.body, toPrintable));
  return status && status.source === "sidecar" && Array.isArray(status.runs) ? (status as Snapshot) : undefined;
}

/** Returns whether the sidecar has recorded the announcement. */
export async function announce(host: Host, listen: Address, announcement: Announcement): Promise<boolean> {
  const reply = await host.post(`${urlOf(listen)}/announcements`, announcement, LIMITS).catch(() => undefined);
  return reply?.status === 204;
}

function urlOf({ host: name = "", port }: Address): string {
  const loopback = isIPv6(name) ? "[::1]" : /^(localhost$|127\.[\d.]+$)/.test(name) ? name : "127.0.0.1";
  return `http://${loopback}:${port}`;
}
