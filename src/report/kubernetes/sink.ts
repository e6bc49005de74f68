import type { Clocks } from "../../linux/host.ts";
import { NEVER } from "../../linux/time.ts";
import type { Sink } from "../../model/events.ts";
import { type ApiHost, type EventSeries, namespaceOf, type Problem, postEvent } from "./api.ts";
import { type KubeEvent, toKubeEvents } from "./kube-events.ts";

const MAX_PROBLEMS = 100;

/**
 * Posts Kubernetes Events on the custom resource. The sink only queues them: requests go out later, one at a time.
 * A failed request is not retried, but the Event's next repeat carries the whole count.
 */
export function createKubeEventsSink(host: ApiHost & Clocks, env: NodeJS.ProcessEnv, emit: Sink): Sink {
  const outbox = new Outbox();
  /** The problems that were logged and still last. */
  let logged: Problem[] = [];
  const timer = host.timer(() => void sendNext());
  let sending = false;

  async function sendNext(): Promise<void> {
    const next = outbox.take(host.monotonicMs());
    if (next === undefined) return;
    if (typeof next === "number") return timer.set(next);
    sending = true;
    const result = await postEvent(host, env, next);
    sending = false;
    timer.set(0);
    // A success ends this namespace's problems, and those of the whole cluster.
    if (result === "sent") logged = logged.filter(({ namespace }) => namespace && namespace !== namespaceOf(next));
    if (typeof result !== "string") logOnce(result);
    emit({ event: "kube_event", outcome: typeof result === "string" ? result : "failed" });
  }

  function logOnce(problem: Problem): void {
    const { cause, namespace, error = cause, fix } = problem;
    if (logged.some((known) => known.cause === cause && known.namespace === namespace)) return;
    if (namespace !== undefined && logged.length >= MAX_PROBLEMS) return;
    logged.push(problem);
    emit({ event: "kube_events_failed", error, fix });
  }

  return (event) => {
    for (const kubeEvent of toKubeEvents(event)) {
      if (!outbox.add(kubeEvent, host.wallMs())) emit({ event: "kube_event", outcome: "dropped" });
      else if (!sending) timer.set(0);
    }
  };
}

export const MAX_WAITING = 100;
export const MAX_REMEMBERED = 500;
export const BURST = 25;
export const REFILL_MS = 2000;
export const REPEAT_GAP_MS = 30_000;

/** Merges repeated Events and releases them at a limited rate. Times are monotonic unless named `wall`. */
class Outbox {
  /** Least recently repeated first. */
  private readonly remembered = new Map<string, EventSeries>();
  private readonly waiting = new Set<EventSeries>();
  /** When the token bucket, which holds BURST requests, is full again. */
  private refilledAtMs = NEVER;

  /** Returns false if the queue is full. */
  add(latest: KubeEvent, wallMs: number): boolean {
    const { resource, uid, reason, topic } = latest;
    const key = JSON.stringify([resource.group, resource.kind, resource.namespace, resource.name, uid, reason, topic]);
    const series = this.remembered.get(key) ?? {
      latest,
      count: 0,
      firstWallMs: wallMs,
      lastWallMs: wallMs,
      notBeforeMs: NEVER,
    };
    if (!this.waiting.has(series) && this.waiting.size >= MAX_WAITING) return false;
    this.waiting.add(Object.assign(series, { latest, count: series.count + 1, lastWallMs: wallMs }));
    this.remembered.delete(key);
    this.remembered.set(key, series);
    const [oldest] = this.remembered.keys();
    if (oldest !== undefined && this.remembered.size > MAX_REMEMBERED) this.remembered.delete(oldest);
    return true;
  }

  /** Returns the series to send now, or else the milliseconds to wait. Undefined if the queue is empty. */
  take(nowMs: number): EventSeries | number | undefined {
    if (this.waiting.size === 0) return undefined;
    const waiting = [...this.waiting];
    const allowedAtMs = this.refilledAtMs - (BURST - 1) * REFILL_MS;
    const next = allowedAtMs <= nowMs ? waiting.find(({ notBeforeMs }) => notBeforeMs <= nowMs) : undefined;
    if (!next) return Math.max(allowedAtMs, Math.min(...waiting.map(({ notBeforeMs }) => notBeforeMs))) - nowMs;
    this.waiting.delete(next);
    this.refilledAtMs = Math.max(this.refilledAtMs, nowMs) + REFILL_MS;
    next.notBeforeMs = nowMs + REPEAT_GAP_MS;
    return next;
  }
}
