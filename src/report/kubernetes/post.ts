import { type Answer, type ApiHost, callApi, type Environment } from "./api.ts";
import type { EventSeries } from "./outbox.ts";

const COMPONENT = "ansible-watchdog";
const MAX_MESSAGE_BYTES = 1024;

/** Events are namespaced. Those of a cluster-scoped resource go to `default`. */
export function namespaceOf({ notice }: EventSeries): string {
  return notice.resource.namespace || "default";
}

export function isSuccess(answer: Answer): boolean {
  return "status" in answer && answer.status >= 200 && answer.status < 300;
}

/** Creates the Event, or brings the one that it created up to date. */
export async function postEvent(host: ApiHost, env: Environment, folded: EventSeries): Promise<Answer> {
  const { resource, uid, type, reason, message } = folded.notice;
  const namespace = namespaceOf(folded);
  const path = `/api/v1/namespaces/${encodeURIComponent(namespace)}/events`;
  const latest = { message: shorten(message), count: folded.count, lastTimestamp: timestamp(folded.lastWallMs) };
  if (folded.name) {
    const answer = await callApi(host, env, { method: "PATCH", path: `${path}/${folded.name}`, body: latest });
    // Events expire, and an account may be allowed to create them only.
    if (!("status" in answer) || ![403, 404].includes(answer.status)) return answer;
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
    ...latest,
    firstTimestamp: timestamp(folded.firstWallMs),
    source: { component: COMPONENT },
    reportingComponent: COMPONENT,
    reportingInstance: env.HOSTNAME,
  };
  const answer = await callApi(host, env, { method: "POST", path, body });
  folded.name = isSuccess(answer) ? name : undefined;
  return answer;
}

/** A DNS subdomain, which the name of a resource need not be. */
function nameFor(resourceName: string): string {
  const words = resourceName
    .toLowerCase()
    .slice(0, 200)
    .match(/[a-z0-9]+/g) ?? [COMPONENT];
  return `${words.join("-")}.${Math.floor(Math.random() * 2 ** 52).toString(16)}`;
}

function shorten(message: string): string {
  const { read } = new TextEncoder().encodeInto(message, new Uint8Array(MAX_MESSAGE_BYTES - 3));
  return read < message.length ? `${message.slice(0, read)}...` : message;
}

function timestamp(wallMs: number): string {
  return new Date(wallMs).toISOString().replace(/\.\d+Z$/, "Z");
}
