import { type ApiHost, type ApiResult, callApi } from "./api.ts";
import type { EventSeries } from "./outbox.ts";

const COMPONENT = "ansible-watchdog";
const MAX_MESSAGE_BYTES = 1024;
const MAX_NAME_PREFIX = 200;

/** Events are namespaced, so a cluster-scoped resource's Events go to `default`. */
export function namespaceOf({ latest }: EventSeries): string {
  return latest.resource.namespace || "default";
}

export function isSuccess(result: ApiResult): boolean {
  return "status" in result && result.status >= 200 && result.status < 300;
}

/** Creates the series' Event object, or updates it if it exists. */
export async function postEvent(host: ApiHost, env: NodeJS.ProcessEnv, series: EventSeries): Promise<ApiResult> {
  const { resource, uid, type, reason, message } = series.latest;
  const namespace = namespaceOf(series);
  const path = `/api/v1/namespaces/${encodeURIComponent(namespace)}/events`;
  const update = { message: shorten(message), count: series.count, lastTimestamp: timestamp(series.lastWallMs) };
  if (series.name) {
    const result = await callApi(host, env, { method: "PATCH", path: `${path}/${series.name}`, body: update });
    // Create a new Event if the old one has expired (404), or if the service account may not patch it (403).
    if (!("status" in result) || ![403, 404].includes(result.status)) return result;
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
  const result = await callApi(host, env, { method: "POST", path, body });
  series.name = isSuccess(result) ? name : undefined;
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
