import { NEVER } from "../../model/scan.ts";
import type { KubeEvent } from "./events.ts";

export const MAX_WAITING = 100;
export const MAX_REMEMBERED = 500;
export const BURST = 25;
export const REFILL_MS = 2000;
export const REPEAT_GAP_MS = 30_000;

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

/** Merges repeated Events and releases them at a limited rate. Times are monotonic unless named `wall`. */
export class Outbox {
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
