import { Counter, Gauge, Histogram, Registry } from "prom-client";

// Only this file imports prom-client, because its maintainers are renaming the package.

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
