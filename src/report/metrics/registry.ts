import { Counter, Histogram, Gauge as PromGauge, Registry } from "prom-client";
import { attempt, type Files } from "../../linux/host.ts";

// Only this file imports prom-client, because its maintainers are renaming the package.

export type Gauge = PromGauge;
export type Labels = Record<string, string>;

const PREFIX = "ansible_watchdog_";

export const KIND_LABELS = ["group", "version", "kind"];
export const MAX_KINDS = 30;

export class MetricRegistry {
  private readonly registry = new Registry();
  readonly contentType = this.registry.contentType;

  counter(name: string, help: string, labelNames: readonly string[] = []): Counter {
    return new Counter(this.options(name, help, labelNames));
  }

  gauge(name: string, help: string, labelNames: readonly string[] = []): Gauge {
    return new PromGauge(this.options(name, help, labelNames));
  }

  histogram(name: string, help: string, buckets: number[], labelNames: readonly string[] = []): Histogram {
    return new Histogram({ ...this.options(name, help, labelNames), buckets });
  }

  render(): Promise<string> {
    return this.registry.metrics();
  }

  private options(name: string, help: string, labelNames: readonly string[]) {
    // The process_ metrics have standard names.
    return { name: name.startsWith("process_") ? name : PREFIX + name, help, labelNames, registers: [this.registry] };
  }
}

const SCAN_BUCKETS = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 2.5];

interface OwnMetrics {
  recordScan(durationMs: number): void;
  countDroppedLine(): void;
  /** Call before a scrape. */
  update(lastScanWallMs: number): void;
}

/** Metrics about the watchdog itself. prom-client's default metrics would cost more CPU than all the rest. */
export function createOwnMetrics(registry: MetricRegistry, host: Files, version: string): OwnMetrics {
  registry.gauge("build_info", "The running version; always 1.", ["version"]).set({ version }, 1);
  registry.gauge("process_start_time_seconds", "When the watchdog started.").set(performance.timeOrigin / 1000);
  const scans = registry.histogram("scan_duration_seconds", "Duration of one pass of the hang loop.", SCAN_BUCKETS);
  const lastScan = registry.gauge("last_scan_timestamp_seconds", "When the hang loop last completed a pass.");
  const dropped = registry.counter("log_lines_dropped_total", "Log lines dropped because stdout was blocked.");
  const cpu = registry.counter("process_cpu_seconds_total", "CPU time that the watchdog has used.");
  const memory = registry.gauge("process_resident_memory_bytes", "The watchdog's resident memory.");
  const fds = registry.gauge("process_open_fds", "The watchdog's open file descriptors.");
  return {
    recordScan: (durationMs) => scans.observe(durationMs / 1000),
    countDroppedLine: () => dropped.inc(),
    update(lastScanWallMs) {
      lastScan.set(lastScanWallMs / 1000);
      const { user, system } = process.cpuUsage();
      cpu.reset();
      cpu.inc((user + system) / 1e6);
      attempt(() => {
        memory.set(process.memoryUsage.rss());
        fds.set(host.list("/proc/self/fd").length);
      });
    },
  };
}
