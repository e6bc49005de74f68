import { Counter, Gauge, Histogram, Registry } from "prom-client";

// The only import of prom-client, which upstream is renaming.

export type { Gauge };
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
    return new Gauge(this.options(name, help, labelNames));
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

/** Admits the first `max` distinct values, so that labels taken from processes cannot grow without bound. */
export class LabelLimit {
  private readonly seen = new Set<string>();

  constructor(private readonly max: number) {}

  admits(value: string): boolean {
    if (this.seen.size < this.max) this.seen.add(value);
    return this.seen.has(value);
  }
}
