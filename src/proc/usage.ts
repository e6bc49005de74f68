import { closeSync, readdirSync, readlinkSync } from "node:fs";
import pidusage from "pidusage";
import { attempt } from "./files.ts";
import { isAlive, type Process } from "./table.ts";

const BATCH = 128;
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
  private readonly wanted = new Set<Process<unknown>>();
  /** One call at a time, since each ends by closing all that pidusage has open. */
  private queue: Promise<void> = Promise.resolve();

  constructor() {
    // Without a shell, pidusage would print stack traces.
    process.env.PIDUSAGE_SILENT = "1";
  }

  measure(processes: readonly Process<unknown>[]): Promise<void> {
    for (const process of processes) this.wanted.add(process);
    this.queue = this.queue.then(async () => {
      // All that was asked for meanwhile goes into one pass, so that a backlog cannot build up.
      const all = [...this.wanted];
      this.wanted.clear();
      for (let from = 0; from < all.length; from += BATCH) {
        await this.measureBatch(all.slice(from, from + BATCH).filter(isAlive));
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
    const results = await pidusage(pids, { maxage: 60_000 }).catch(() => undefined);
    releasePidusage();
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

/**
 * pidusage keeps /proc/PID/stat open for a minute, fails on a pid that is reused meanwhile, and leaks the descriptor
 * when a process dies between open and read. So we make it forget them, and close them ourselves.
 * Our own reads of such files are synchronous, so none of them is open now.
 */
function releasePidusage(): void {
  pidusage.clear();
  for (const fd of attempt(() => readdirSync("/proc/self/fd")) ?? []) {
    attempt(() => /^\/proc\/\d+\/stat\b/.test(readlinkSync(`/proc/self/fd/${fd}`)) && closeSync(Number(fd)));
  }
}
