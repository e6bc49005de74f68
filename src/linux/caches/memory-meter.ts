import { attempt } from "../errors.ts";
import type { Host } from "../host.ts";
import { readUptimeMs } from "../proc/clock.ts";
import { readFileBackedBytes, readPrivateBytes } from "../proc/process.ts";
import { startTimeSlices } from "../time-slices.ts";
import { isAlive, type Process, type ProcessTable } from "./process-table.ts";

/** How long a measurement stays valid, by whether the process's resident size has changed since. */
const MAX_AGE_MS = { changed: 60_000, same: 600_000 };
const TIME_BUDGET_MS = 1000;

/**
 * Measures the private memory of processes: not the files that they map, nor what a fork shares with its parent.
 * Measuring is expensive, so between measurements the figure follows the resident size.
 */
export class MemoryMeter {
  private readonly measured = new WeakMap<Process, { at: number; residentBytes: number; sharedBytes: number }>();

  constructor(
    private readonly host: Host,
    private readonly table: Pick<ProcessTable<unknown>, "parent">,
  ) {}

  bytes(processes: readonly Process[]): number {
    let sum = 0;
    for (const process of processes) {
      const { residentBytes, forked } = process.stat;
      // A fork starts out with all its pages shared.
      const sharedBytes =
        this.measured.get(process)?.sharedBytes ?? (forked ? this.table.parent(process)?.stat.residentBytes : 0);
      sum += Math.max(0, residentBytes - (sharedBytes ?? 0));
    }
    return sum;
  }

  /** Renews the expired measurements of the processes that are at least `minAgeMs` old. */
  async measure(processes: readonly Process[], minAgeMs: number): Promise<void> {
    const { host } = this;
    if (processes.length === 0) return;
    const at = host.monotonicMs();
    const startedByMs = (attempt(() => readUptimeMs(host)) ?? 0) - minAgeMs;
    const slices = startTimeSlices(host);
    for (const process of processes) {
      const { residentBytes, forked, startMs } = process.stat;
      const last = this.measured.get(process);
      const isCurrent = last && at - last.at < MAX_AGE_MS[last.residentBytes === residentBytes ? "same" : "changed"];
      if (isCurrent || startMs > startedByMs || !isAlive(process)) continue;
      const sharedBytes = attempt(() =>
        forked ? residentBytes - readPrivateBytes(host, process.pid) : readFileBackedBytes(host, process.pid),
      );
      if (sharedBytes !== undefined) this.measured.set(process, { at, residentBytes, sharedBytes });
      if (slices.isDue()) await slices.yieldToEventLoop();
      if (host.monotonicMs() - at > TIME_BUDGET_MS) return;
    }
  }
}
