import { isIPv6 } from "node:net";
import { attempt } from "../linux/errors.ts";
import type { Host } from "../linux/host.ts";
import type { Address } from "../report/http-server.ts";
import type { Snapshot } from "../report/snapshot/views.ts";

const LIMITS = { timeoutMs: 3000, maxBytes: 8 * 1024 * 1024 };

/** Fetches /status, over loopback, from the sidecar that listens at this address. Undefined if none answers. */
export async function fetchSidecarStatus(
  host: Host,
  { host: name = "", port }: Address,
): Promise<Snapshot | undefined> {
  if (port === 0) return undefined;
  const loopback = isIPv6(name) ? "[::1]" : /^(localhost$|127\.[\d.]+$)/.test(name) ? name : "127.0.0.1";
  const reply = await host.get(`http://${loopback}:${port}/status`, LIMITS).catch(() => undefined);
  const status = reply?.status === 200 ? attempt((): Partial<Snapshot> | null => JSON.parse(reply.body)) : undefined;
  return typeof status?.canSeeResults === "boolean" && Array.isArray(status.runs) ? (status as Snapshot) : undefined;
}
