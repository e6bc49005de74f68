import type { Resource } from "../ansible/runner.ts";
import { STALL_REASONS } from "../detect/stall.ts";
import type { Outcome } from "../detect/streaks.ts";
import { Admission, type Counter, type Histogram, type Labels, type MetricRegistry } from "./registry.ts";

export const MAX_MODULE_NAMES = 100;
export const MAX_KINDS = 30;
const OUTCOMES: Outcome[] = ["successful", "failed", "aborted", "unknown"];
const KIND_LABELS = ["group", "version", "kind"];

/** The metrics that count events. A series exists at 0 before its first event, so that increase() sees that one. */
export class Counters {
  readonly kills: Counter;
  readonly killFailures: Counter;
  readonly aborts: Counter;
  readonly scanErrors: Counter;
  readonly droppedLines: Counter;
  readonly hangDuration: Histogram;
  private readonly scanDuration: Histogram;
  private readonly hangs: Counter;
  private readonly reconciles: Counter;
  private readonly reconcileDuration: Histogram;
  private readonly moduleNames = new Admission(MAX_MODULE_NAMES);
  private readonly kinds = new Admission(MAX_KINDS);
  private readonly scansMs: number[] = [];
  private readonly zeroed = new Set<string>();

  constructor(registry: MetricRegistry) {
    this.hangs = registry.counter("hangs_total", "Modules that stayed idle past the grace period.", [
      "module",
      "phase",
    ]);
    this.kills = registry.counter("kills_total", "Hung modules that were ended, and confirmed gone.");
    this.killFailures = registry.counter("kill_failures_total", "Hung modules that could not be ended.");
    this.hangDuration = registry.histogram(
      "hang_duration_seconds",
      "Time from the first proof until a hung module was gone.",
      [1, 5, 15, 35, 65, 125, 300, 900, 3600],
    );
    this.reconciles = registry.counter("reconciles_total", "Runs that ended.", [...KIND_LABELS, "outcome"]);
    this.reconcileDuration = registry.histogram(
      "reconcile_duration_seconds",
      "Length of the runs that ended.",
      [5, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200],
      KIND_LABELS,
    );
    this.aborts = registry.counter("aborts_total", "Runs that passed --abort-after, in dry run too.", ["reason"]);
    for (const reason of STALL_REASONS) this.aborts.inc({ reason }, 0);
    this.scanDuration = registry.histogram(
      "scan_duration_seconds",
      "Time that one scan took.",
      [0.001, 0.005, 0.025, 0.1, 0.5, 2.5],
    );
    this.scanErrors = registry.counter("scan_errors_total", "Reads and scans that failed.");
    this.droppedLines = registry.counter("log_lines_dropped_total", "Log lines dropped because nobody read stdout.");
  }

  /** Scans are observed in batches, as one observation costs more than an idle scan. */
  scanned(durationMs: number): void {
    if (this.scansMs.push(durationMs) >= 100) this.flush();
  }

  /** Call before a scrape. */
  flush(): void {
    for (const ms of this.scansMs.splice(0)) this.scanDuration.observe(ms / 1000);
  }

  addHangs(name: string, phase: string, count: 0 | 1): void {
    this.hangs.inc({ module: name === "unknown" || this.moduleNames.admits(name) ? name : "other", phase }, count);
  }

  /** Returns the labels of the resource's Kind, and creates its series. */
  runStarted(resource: Resource | undefined): Labels {
    const { group = "", version = "", kind = "" } = resource ?? {};
    const admitted = this.kinds.admits(`${group}/${version}/${kind}`);
    const labels = admitted ? { group, version, kind } : { group: "", version: "", kind: "other" };
    const key = Object.values(labels).join("/");
    if (!this.zeroed.has(key)) {
      this.zeroed.add(key);
      for (const outcome of OUTCOMES) this.reconciles.inc({ ...labels, outcome }, 0);
      this.reconcileDuration.zero(labels);
    }
    return labels;
  }

  runEnded(resource: Resource | undefined, outcome: Outcome, durationMs: number): void {
    const labels = this.runStarted(resource);
    this.reconciles.inc({ ...labels, outcome });
    this.reconcileDuration.observe(labels, durationMs / 1000);
  }
}
