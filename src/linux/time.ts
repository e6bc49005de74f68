import { Cgroup } from "./cgroup.ts";
import { attempt, type Clocks, type Files, type Host } from "./host.ts";

/** The time of something that has not happened: earlier than any other. */
export const NEVER = Number.NEGATIVE_INFINITY;

/** File times and process start times can be this far behind the wall clock. */
export const FILE_TIME_SLACK_MS = 1000;

export function seconds(ms: number): number {
  return Math.round(ms) / 1000;
}

/** The wall time of the boot, from which process start times count. Errs early, and moves when the clock steps. */
export function readBootWallMs(host: Host): number {
  return host.wallMs() - readUptimeMs(host);
}

export function readUptimeMs(host: Files): number {
  return Number.parseFloat(host.readShort("/proc/uptime")) * 1000;
}

const SLICE_MS = 5;

/** Makes a host's `yieldIfDue`. All readers share one time slice, so that many short reads yield as one long read does. */
export function createTimeSlicer({ monotonicMs, sleep }: Pick<Clocks, "monotonicMs" | "sleep">): Clocks["yieldIfDue"] {
  let sliceEnd = NEVER;
  return async () => {
    if (monotonicMs() <= sliceEnd) return;
    await sleep(0);
    sliceEnd = monotonicMs() + SLICE_MS;
  };
}

/** The period of the CPU quota (cpu.max) under Kubernetes. */
const QUOTA_PERIOD_MS = 100;
/** A wake-up may be this late, or half its delay if that is more, and still count in full. */
const TOLERANCE_MS = 500;
/** What an unexplained gap counts for, so that periods still end on a kernel with no scheduler statistics. */
const LATE_CREDIT_MS = 100;

/** Keeps observed time: monotonic time without the gaps in which the pod was frozen, and its modules could not work. */
export class ObservedClock {
  private observedMs = 0;
  private lastAt: number;
  /** How long the watchdog had run, waited for a CPU and been throttled when its last sleep began. */
  private before: { runnableMs: number; throttledMs: number } | undefined;
  private cgroup: Cgroup | undefined;

  constructor(
    private readonly host: Host,
    private plannedMs: number,
  ) {
    this.lastAt = host.monotonicMs();
  }

  /** Call before each sleep. `isTiming` says whether any period is running, which is worth two more reads. */
  planSleep(plannedMs: number, isTiming: boolean): void {
    this.now();
    this.plannedMs = plannedMs;
    this.before = isTiming ? this.readCounters() : undefined;
  }

  now(): number {
    const { plannedMs } = this;
    const elapsedMs = this.host.monotonicMs() - this.lastAt;
    this.lastAt += elapsedMs;
    const onTimeMs = plannedMs + Math.max(TOLERANCE_MS, plannedMs / 2);
    // Modules can work while the watchdog only waits for a CPU, so that time counts in full.
    const starvedMs = elapsedMs > onTimeMs ? this.takeStarvedMs() : 0;
    this.observedMs += elapsedMs <= onTimeMs + starvedMs ? elapsedMs : starvedMs + Math.min(plannedMs, LATE_CREDIT_MS);
    return this.observedMs;
  }

  /** Kernels differ in whether a throttled thread counts as waiting for a CPU, so both counters are read. */
  private takeStarvedMs(): number {
    const { before } = this;
    if (!before) return 0;
    this.before = this.readCounters();
    return Math.max(0, this.before.runnableMs - before.runnableMs, this.before.throttledMs - before.throttledMs);
  }

  private readCounters(): { runnableMs: number; throttledMs: number } {
    this.cgroup ??= new Cgroup(this.host, this.host.self.pid);
    const [runNs = 0, waitNs = 0] =
      attempt(() => this.host.readShort("/proc/self/schedstat").split(" ").map(Number)) ?? [];
    return {
      runnableMs: (runNs + waitNs) / 1e6,
      throttledMs: QUOTA_PERIOD_MS * (this.cgroup.cpuPeriods()?.throttled ?? 0),
    };
  }
}

/** When something was read: in observed time, by the wall clock, and since the boot. */
export interface Moment {
  now: number;
  wallMs: number;
  uptimeMs: number;
}

export function readMoment(host: Host, clock: ObservedClock): Moment {
  return { now: clock.now(), wallMs: host.wallMs(), uptimeMs: readUptimeMs(host) };
}
