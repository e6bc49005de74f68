import type { KubeEvent } from "./events.ts";

export const MAX_WAITING = 100;
export const MAX_REMEMBERED = 500;
export const BURST = 25;
export const REFILL_MS = 2000;
export const REPEAT_GAP_MS = 30_000;

/** One Event object, which stands for every repeat of a notice. */
export interface EventSeries {
  /** The latest. */
  notice: KubeEvent;
  count: number;
  firstWallMs: number;
  lastWallMs: number;
  notBeforeMs: number;
  /** Its name, once the API server has it. */
  name?: string;
}

/** Folds repeats, and lets them out at a limited rate. Times are monotonic unless they say otherwise. */
export class Outbox {
  /** Least recently repeated first. */
  private readonly remembered = new Map<string, EventSeries>();
  private readonly waiting = new Set<EventSeries>();
  /** When the allowance of BURST is whole again. */
  private refilledAtMs = Number.NEGATIVE_INFINITY;

  /** False if there is no room. */
  add(notice: KubeEvent, wallMs: number): boolean {
    const { resource, uid, reason, topic } = notice;
    const key = JSON.stringify([resource.group, resource.kind, resource.namespace, resource.name, uid, reason, topic]);
    const folded = this.remembered.get(key) ?? {
      notice,
      count: 0,
      firstWallMs: wallMs,
      lastWallMs: wallMs,
      notBeforeMs: Number.NEGATIVE_INFINITY,
    };
    if (!this.waiting.has(folded) && this.waiting.size >= MAX_WAITING) return false;
    this.waiting.add(Object.assign(folded, { notice, count: folded.count + 1, lastWallMs: wallMs }));
    this.remembered.delete(key);
    this.remembered.set(key, folded);
    const [oldest] = this.remembered.keys();
    if (oldest !== undefined && this.remembered.size > MAX_REMEMBERED) this.remembered.delete(oldest);
    return true;
  }

  /** What to send now, or else how long to wait. Undefined if nothing waits. */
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
