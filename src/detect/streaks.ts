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

  all(): Streak<Detail>[] {
    return [...this.streaks.values()];
  }

  /** Returns the resource's failures in a row. An unknown outcome neither adds to them nor ends them. */
  record(resource: Resource, outcome: Outcome, detail: Detail, now: number): number {
    const key = resourceKey(resource);
    const before = this.streaks.get(key);
    if (outcome === "unknown") {
      if (before) before.lastRunAt = now;
      return before?.failures ?? 0;
    }
    this.streaks.delete(key);
    if (outcome === "successful") return 0;
    if (this.streaks.size >= MAX_FAILING_RESOURCES) this.dropShortest();
    const failures = (before?.failures ?? 0) + 1;
    this.streaks.set(key, { resource, failures, lastRunAt: now, lastFailure: detail });
    return failures;
  }

  /** Forgets resources that have had no run for an hour: they were probably deleted. */
  expire(now: number, isRunning: (key: string) => boolean): void {
    for (const [key, streak] of this.streaks) {
      if (now - streak.lastRunAt >= FORGET_AFTER_MS && !isRunning(key)) this.streaks.delete(key);
    }
  }

  /** A crowd of single failures must not push out a real loop. */
  private dropShortest(): void {
    const shortest = this.all().reduce((a, b) => (b.failures < a.failures ? b : a));
    this.streaks.delete(resourceKey(shortest.resource));
  }
}
