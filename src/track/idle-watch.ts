import { cpuExcess, findWork, type Work } from "../detect/idle.ts";
import { type Activity, readActivity } from "../proc/activity.ts";
import type { Moment } from "./moment.ts";

/** Watches every thread of a finished module and of its descendants, and times how long none has worked. */
export class IdleWatch {
  private last: { activity: Activity; at: number } | undefined;
  private cpuExcessMs = 0;
  private idleSince: number | undefined;

  /** Undefined for the first sample, which has nothing to be compared with. */
  sample(pids: readonly number[], moment: Moment): Work | "none" | undefined {
    const before = this.last;
    const activity = readActivity(pids);
    this.last = { activity, at: moment.exactlyNow() };
    if (!before) return undefined;
    this.cpuExcessMs = cpuExcess(this.cpuExcessMs, activity.cpuMs - before.activity.cpuMs, moment.sinceLastMs);
    const work = findWork(before.activity, activity, this.cpuExcessMs);
    this.idleSince = work ? undefined : (this.idleSince ?? before.at);
    return work ?? "none";
  }

  idleMs(now: number): number {
    return Math.max(0, now - (this.idleSince ?? now));
  }

  reset(): void {
    this.last = undefined;
    this.idleSince = undefined;
    this.cpuExcessMs = 0;
  }
}
