import type { Proc, Table } from "../ansible/command.ts";
import { attempt } from "../host/errors.ts";
import type { Host } from "../host/host.ts";
import { readProportionalBytes } from "../proc/process.ts";
import { isAlive } from "../proc/table.ts";

const MAX_AGE_MS = 60_000;
const SLICE_MS = 10;
const MEASURE_WITHIN_MS = 1000;

/** Memory with shared pages counted once. That is dear to measure, so between measurements it follows the resident size. */
export class MemoryMeter {
  private readonly measured = new WeakMap<Proc, { at: number; sharedBytes: number }>();

  constructor(
    private readonly host: Host,
    private readonly table: Table,
  ) {}

  bytes(processes: readonly Proc[]): number {
    let sum = 0;
    for (const process of processes) {
      const { residentBytes, forked } = process.stat;
      // A fork starts out with all its pages shared.
      const guess = forked ? (this.table.parent(process)?.stat.residentBytes ?? 0) : 0;
      sum += Math.max(0, residentBytes - (this.measured.get(process)?.sharedBytes ?? guess));
    }
    return sum;
  }

  /** Each group is measured together, as a new member changes the shares of the others. */
  async measure(groups: readonly (readonly Proc[])[]): Promise<void> {
    const { host } = this;
    const startedAt = host.monotonicMs();
    let sliceAt = startedAt;
    const isCurrent = (process: Proc): boolean =>
      startedAt - (this.measured.get(process)?.at ?? -MAX_AGE_MS) < MAX_AGE_MS;
    for (const group of groups) {
      const alive = group.filter(isAlive);
      const due = alive.filter((process) => !isCurrent(process));
      const forkedFrom = due.flatMap((process) => (process.stat.forked && this.table.parent(process)) || []);
      for (const process of new Set([...due, ...forkedFrom])) {
        const bytes = attempt(() => readProportionalBytes(host, process.pid));
        if (bytes !== undefined)
          this.measured.set(process, { at: startedAt, sharedBytes: process.stat.residentBytes - bytes });
      }
      if (host.monotonicMs() - sliceAt < SLICE_MS) continue;
      await host.sleep(0);
      sliceAt = host.monotonicMs();
      if (sliceAt - startedAt > MEASURE_WITHIN_MS) return;
    }
  }
}
