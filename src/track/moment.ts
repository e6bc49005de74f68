import { readUptimeMs } from "../proc/clock.ts";

/** The clocks, as one scan sees them. */
export class Moment {
  readonly startedAt = performance.now();
  readonly wallMs = Date.now();
  private boot: number | undefined;

  /**
   * @param scan counts up from 1
   * @param now observed time: monotonic, with the gaps in scanning left out
   * @param sinceLastMs observed time since the scan before
   */
  constructor(
    readonly scan: number,
    readonly now: number,
    readonly sinceLastMs: number,
  ) {}

  /** Observed time at this very instant, for what is sampled late in a slow scan. */
  exactlyNow(): number {
    return this.now + (performance.now() - this.startedAt);
  }

  /** The wall time of a process's start, if the wall clock has not stepped since. A delay here errs early. */
  toWallMs(sinceBootMs: number): number {
    this.boot ??= Date.now() - readUptimeMs();
    return this.boot + sinceBootMs;
  }
}
