import { type Resource, resourceKey } from "../ansible/runner.ts";

const FORGET_AFTER_MS = 3_600_000;
export const MAX_FAILING_RESOURCES = 200;

export type Outcome = "successful" | "failed" | "aborted" | "unknown";

export interface Streak<Detail> {
  resource: Resource;
  failures: number;
  lastRunAt: number;
  lastFailure: Detail;
}

/** Consecutive failures per resource. */
export class Streaks<Detail> {
  /** Least recently failed first. */
  private readonly streaks = new Map<string, Streak<Detail>>();

  all(now: number): Streak<Detail>[] {
    for (const key of this.streaks.keys()) this.expire(key, now);
    return [...this.streaks.values()];
  }

  /** Notes that the resource has a run. */
  touch(key: string, now: number): Streak<Detail> | undefined {
    this.expire(key, now);
    const streak = this.streaks.get(key);
    if (streak) streak.lastRunAt = now;
    return streak;
  }

  /** Returns the resource's failures in a row. An unknown outcome neither adds to them nor ends them. */
  record(resource: Resource, outcome: Outcome, detail: Detail, now: number): number {
    const key = resourceKey(resource);
    const before = this.touch(key, now)?.failures ?? 0;
    if (outcome === "unknown") return before;
    this.streaks.delete(key);
    if (outcome === "successful") return 0;
    const others = this.all(now);
    if (others.length >= MAX_FAILING_RESOURCES) {
      // A crowd of single failures must not push out a real loop.
      this.streaks.delete(resourceKey(others.reduce((a, b) => (b.failures < a.failures ? b : a)).resource));
    }
    this.streaks.set(key, { resource, failures: before + 1, lastRunAt: now, lastFailure: detail });
    return before + 1;
  }

  /** Forgets a resource that has had no run for an hour: it was probably deleted. */
  private expire(key: string, now: number): void {
    const streak = this.streaks.get(key);
    if (streak && now - streak.lastRunAt >= FORGET_AFTER_MS) this.streaks.delete(key);
  }
}
