import { attempt } from "../linux/errors.ts";
import type { Host } from "../linux/host.ts";
import { Cgroup } from "../linux/proc/cgroup.ts";
import { readRunnableMs } from "../linux/proc/clock.ts";

/** The period of the CPU quota (cpu.max) under Kubernetes. */
const PERIOD_MS = 100;
/** A scan may be this late, or half its delay if that is more, and still count in full. */
const TOLERANCE_MS = 500;
/** What an unexplained gap counts for, so that periods still end on a kernel with no scheduler statistics. */
const LATE_CREDIT_MS = 100;

/** Keeps observed time: monotonic time without the gaps in which the pod did not run. */
export class ObservedClock {
  now = 0;
  private lastAt: number;
  private runnableMs = 0;
  private throttledMs = 0;
  private cgroup: Cgroup | undefined;

  constructor(private readonly host: Host) {
    this.lastAt = host.monotonicMs();
  }

  get elapsedMs(): number {
    return this.host.monotonicMs() - this.lastAt;
  }

  /** `plannedMs` is the sleep that was planned since the last call. `isTiming` is true if any period is running. */
  advance(plannedMs: number, isTiming: boolean): { elapsedMs: number; sinceLastMs: number } {
    const { elapsedMs } = this;
    this.lastAt += elapsedMs;
    const sinceLastMs = observedMs(elapsedMs, plannedMs, isTiming ? this.takeStarvedMs() : 0);
    if (!isTiming) this.runnableMs = 0;
    this.now += sinceLastMs;
    return { elapsedMs, sinceLastMs };
  }

  /** Kernels differ in whether a throttled thread counts as waiting for a CPU, so both counters are read. */
  private takeStarvedMs(): number {
    this.cgroup ??= new Cgroup(this.host, this.host.self.pid);
    const runnableMs = attempt(() => readRunnableMs(this.host)) ?? 0;
    const throttledMs = PERIOD_MS * (this.cgroup.cpuPeriods()?.throttled ?? 0);
    const starvedMs =
      this.runnableMs > 0 ? Math.max(0, runnableMs - this.runnableMs, throttledMs - this.throttledMs) : 0;
    Object.assign(this, { runnableMs, throttledMs });
    return starvedMs;
  }
}

/**
 * How much of the time since the last scan was observed. A frozen pod is no evidence, as its modules could not work.
 * `starvedMs` is the time that the watchdog spent running or waiting for a CPU, in which modules could work.
 */
function observedMs(elapsedMs: number, plannedMs: number, starvedMs: number): number {
  const onTime = elapsedMs <= plannedMs + starvedMs + Math.max(TOLERANCE_MS, plannedMs / 2);
  return onTime ? elapsedMs : starvedMs + Math.min(plannedMs, LATE_CREDIT_MS);
}
