import pidusage from "pidusage";
import { isAlive, type Process } from "./table.ts";

/** pidusage holds a descriptor per pid for this long, and fails on a pid that was reused meanwhile. */
const MAX_AGE_MS = 5000;
const BATCH = 32;
const MIN_SPAN_MS = 200;

export interface Usage {
  cpuCores: number;
  memoryBytes: number;
}

interface Reading extends Usage {
  cpuMs: number;
  ageMs: number;
}

/** CPU and memory figures for people. The kill rule never depends on them. */
export class UsageMeter {
  private readonly readings = new WeakMap<Process<unknown>, Reading>();
  /** Overlapping calls to pidusage leak descriptors. */
  private queue: Promise<void> = Promise.resolve();

  constructor() {
    // Without a shell, pidusage would print stack traces.
    process.env.PIDUSAGE_SILENT = "1";
  }

  measure(processes: readonly Process<unknown>[]): Promise<void> {
    this.queue = this.queue.then(async () => {
      for (let from = 0; from < processes.length; from += BATCH) {
        await this.measureBatch(processes.slice(from, from + BATCH).filter(isAlive));
      }
    });
    return this.queue;
  }

  /** The sum of the latest readings, or undefined if there is none. */
  total(processes: readonly Process<unknown>[]): Usage | undefined {
    const readings = processes.filter(isAlive).flatMap((process) => this.readings.get(process) ?? []);
    if (readings.length === 0) return undefined;
    return {
      cpuCores: Math.round(readings.reduce((sum, reading) => sum + reading.cpuCores, 0) * 1000) / 1000,
      memoryBytes: readings.reduce((sum, reading) => sum + reading.memoryBytes, 0),
    };
  }

  private async measureBatch(processes: Process<unknown>[]): Promise<void> {
    if (processes.length === 0) return;
    const pids = processes.map((process) => process.pid);
    const results = await pidusage(pids, { maxage: MAX_AGE_MS }).catch(() => undefined);
    for (const process of processes) {
      const result = results?.[process.pid];
      if (!result || !Number.isFinite(result.ctime + result.memory)) continue;
      // pidusage's own `cpu` is 0 on a first sample. Counting from the process's start gives a figure at once.
      const before = this.readings.get(process) ?? { cpuMs: 0, ageMs: 0 };
      const spanMs = result.elapsed - before.ageMs;
      if (spanMs < MIN_SPAN_MS && before.ageMs > 0) continue;
      this.readings.set(process, {
        cpuMs: result.ctime,
        ageMs: result.elapsed,
        cpuCores: Math.max(0, result.ctime - before.cpuMs) / Math.max(spanMs, MIN_SPAN_MS),
        memoryBytes: result.memory,
      });
    }
  }
}
