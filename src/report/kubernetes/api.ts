import { errorCode, type Host, type HttpReply } from "../../linux/host.ts";
import { ACCOUNT_DIR, readAccountFile, readToken } from "../../linux/service-account.ts";
import type { KubeEvent } from "./kube-events.ts";

// Posting Events takes two kinds of request. A client library would add tens of megabytes of memory for them.

const LIMITS = { timeoutMs: 10_000, maxBytes: 4096 };

export type ApiHost = Pick<Host, "withFile" | "request">;

/** Never rejects. */
async function callApi(
  host: ApiHost,
  env: NodeJS.ProcessEnv,
  { method, path, body }: { method: "POST" | "PATCH"; path: string; body: object },
): Promise<HttpReply | Problem> {
  const hostname = env.KUBERNETES_SERVICE_HOST?.replace(/^\[(.*)\]$/, "$1");
  const port = Number(env.KUBERNETES_SERVICE_PORT || 443);
  if (!hostname || !Number.isInteger(port) || port < 1 || port > 65_535) return problemWithFix("no_server");
  const token = readToken(host);
  if (!token) return problemWithFix("no_token");
  // With an empty `ca`, Node would trust its built-in authorities.
  const ca = readAccountFile(host, "ca.crt");
  if (!ca) return problemWithFix("no_ca");
  const headers = {
    authorization: `Bearer ${token}`,
    accept: "application/json",
    "content-type": method === "POST" ? "application/json" : "application/merge-patch+json",
    "user-agent": "ansible-watchdog",
  };
  try {
    return await host.request({
      hostname,
      port,
      ca,
      method,
      path,
      headers,
      body: JSON.stringify(body),
      limits: LIMITS,
    });
  } catch (thrown) {
    const error = errorCode(thrown);
    return problemWithFix(/CERT|UNABLE_TO_/.test(error) ? "certificate" : "unreachable", error);
  }
}

const COMPONENT = "ansible-watchdog";
const MAX_MESSAGE_BYTES = 1024;
const MAX_NAME_PREFIX = 200;

/** An Event object on the API server, which stands for an Event and all its repeats. */
export interface EventSeries {
  latest: KubeEvent;
  count: number;
  firstWallMs: number;
  lastWallMs: number;
  notBeforeMs: number;
  /** The object's name, once the API server has created it. */
  name?: string;
}

/** Events are namespaced, so a cluster-scoped resource's Events go to `default`. */
export function namespaceOf({ latest }: EventSeries): string {
  return latest.resource.namespace || "default";
}

/** Creates the series' Event object, or updates it if it exists. */
export async function postEvent(
  host: ApiHost,
  env: NodeJS.ProcessEnv,
  series: EventSeries,
): Promise<"sent" | "dropped" | Problem> {
  const { resource, uid, type, reason, message } = series.latest;
  const namespace = namespaceOf(series);
  const path = `/api/v1/namespaces/${encodeURIComponent(namespace)}/events`;
  const update = { message: shorten(message), count: series.count, lastTimestamp: timestamp(series.lastWallMs) };
  if (series.name) {
    const result = await callApi(host, env, { method: "PATCH", path: `${path}/${series.name}`, body: update });
    // Create a new Event if the old one has expired (404), or if the service account may not patch it (403).
    if (!("status" in result) || ![403, 404].includes(result.status)) return classifyReply(result, namespace);
  }
  const name = nameFor(resource.name);
  const body = {
    apiVersion: "v1",
    kind: "Event",
    metadata: { name, namespace },
    involvedObject: {
      apiVersion: resource.group ? `${resource.group}/${resource.version}` : resource.version,
      kind: resource.kind,
      namespace: resource.namespace || undefined,
      name: resource.name,
      uid,
    },
    type,
    reason,
    ...update,
    firstTimestamp: timestamp(series.firstWallMs),
    source: { component: COMPONENT },
    reportingComponent: COMPONENT,
    reportingInstance: env.HOSTNAME,
  };
  const result = classifyReply(await callApi(host, env, { method: "POST", path, body }), namespace);
  series.name = result === "sent" ? name : undefined;
  return result;
}

/** An Event's name must be a DNS subdomain, which a resource's name need not be. */
function nameFor(resourceName: string): string {
  const prefix = resourceName.toLowerCase().slice(0, MAX_NAME_PREFIX);
  const parts = prefix.match(/[a-z0-9]+/g) ?? [COMPONENT];
  return `${parts.join("-")}.${Math.floor(Math.random() * 2 ** 52).toString(16)}`;
}

function shorten(message: string): string {
  const { read } = new TextEncoder().encodeInto(message, new Uint8Array(MAX_MESSAGE_BYTES - "...".length));
  return read < message.length ? `${message.slice(0, read)}...` : message;
}

function timestamp(wallMs: number): string {
  return new Date(wallMs).toISOString().replace(/\.\d+Z$/, "Z");
}

export interface Problem {
  cause: keyof typeof FIXES | "forbidden";
  /** An errno, or the HTTP status. */
  error?: string;
  /** Set if the problem may be limited to this namespace. */
  namespace?: string;
  fix: string;
}

const MOUNT = `Mount the pod's service account at ${ACCOUNT_DIR} in the sidecar, and leave automountServiceAccountToken on.`;

const FIXES = {
  no_server:
    "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are unset or invalid. Run in a pod, or turn --kube-events off.",
  no_token: `The service account's token is missing or unreadable. ${MOUNT}`,
  no_ca: `The service account's ca.crt is missing or unreadable. ${MOUNT}`,
  certificate:
    "The API server's certificate does not verify against the service account's ca.crt. Check the node's clock, and look for a proxy that intercepts TLS.",
  unreachable: "Check that the API server is up, and that no NetworkPolicy blocks the pod's access to it.",
  unauthorized: "The API server does not accept the token. If the service account was recreated, restart the pod.",
  unavailable:
    "The API server is failing or overloaded. The sidecar needs no fix, and tries again with the next Event.",
  rejected:
    "The API server refused the Event. Look for an admission policy, a webhook or a ResourceQuota that applies to Events.",
};

function problemWithFix(cause: keyof typeof FIXES, error?: string): Problem {
  return { cause, error, fix: FIXES[cause] };
}

/** Reports only the HTTP status, because the response body may quote anything, even the token. */
function classifyReply(reply: HttpReply | Problem, namespace: string): "sent" | "dropped" | Problem {
  if ("cause" in reply) return reply;
  const { status, body } = reply;
  if (status >= 200 && status < 300) return "sent";
  // A namespace that is being deleted accepts no Events, which is not a failure.
  if (status === 404 || body.includes("NamespaceTerminating")) return "dropped";
  const error = `HTTP ${status}`;
  if (status === 401) return problemWithFix("unauthorized", error);
  if (status === 429 || status >= 500) return problemWithFix("unavailable", error);
  // Admission control and quotas answer 403 too, and no RBAC permission fixes those.
  if (status !== 403 || /admission ?(webhook|policy)|exceeded quota/i.test(body)) {
    return { ...problemWithFix("rejected", error), namespace };
  }
  const fix = `Give the pod's service account "create" and "patch" on "events" in namespace ${namespace}. The chart's eventsRole does that: see docs/guides/install.md#kubernetes-events.`;
  return { cause: "forbidden", error, namespace, fix };
}
