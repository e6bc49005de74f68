import type { Logger } from "pino";
import { Aborter } from "../act/abort.ts";
import { Curer } from "../act/cure.ts";
import type { Counters } from "../report/counters.ts";
import { gatherDetails } from "../report/details.ts";
import { HangReporter } from "../report/hang-reporter.ts";
import { HealthReporter } from "../report/health-reporter.ts";
import { RunReporter } from "../report/run-reporter.ts";
import { Scanner } from "../track/scanner.ts";
import { type Blindness, SightCheck } from "../track/sight.ts";
import { DryRunSwitch } from "./dry-run.ts";
import type { Settings } from "./settings.ts";

const MIN_DELAY_MS = 10;
/** A record's task and usage figures may hold up its signal for this long, or half an interval. */
const DETAILS_WITHIN_MS = 250;
const MIN_UNHEALTHY_AFTER_MS = 10_000;

/** The sidecar's loop: scan, report, and act on what a second scan confirms. */
export class Watchdog {
  readonly scanner: Scanner;
  readonly curer: Curer;
  readonly dryRun: DryRunSwitch;
  readonly hangs: HangReporter;
  readonly runs: RunReporter;
  readonly health: HealthReporter;
  blindness: Blindness | undefined;
  private readonly aborter: Aborter;
  private readonly sight: SightCheck;
  private lastScanAt = performance.now();
  private stopped = false;
  private timer: NodeJS.Timeout | undefined;
  private delayMs = 0;

  constructor(
    private readonly settings: Settings,
    log: Logger,
    private readonly counters: Counters,
  ) {
    this.health = new HealthReporter(log, counters);
    this.runs = new RunReporter(log, counters);
    this.scanner = new Scanner(settings, {
      onError: (error) => this.health.error(error),
      onRunEnd: (run) => void this.runs.ended(run),
    });
    this.hangs = new HangReporter(this.scanner, log, counters);
    this.curer = new Curer(this.scanner, settings, this.hangs);
    this.aborter = new Aborter(this.scanner, settings, this.runs);
    this.dryRun = new DryRunSwitch(settings, log);
    this.sight = new SightCheck(this.scanner.inventory);
  }

  get lastScanWallMs(): number {
    return Math.round(Date.now() - (performance.now() - this.lastScanAt));
  }

  get healthy(): boolean {
    return performance.now() - this.lastScanAt < Math.max(MIN_UNHEALTHY_AFTER_MS, 3 * this.settings.intervalMs);
  }

  start(): void {
    void this.work();
  }

  stop(): void {
    this.stopped = true;
  }

  /** An idle operator's whole cost is this path, and after a sleep all code is cold: it touches as little as it can. */
  private readonly tick = (): void => {
    if (this.stopped) return;
    const startedAt = performance.now();
    if (this.curer.idle && this.aborter.idle && !this.scanner.needsScan()) {
      this.completed(startedAt);
      this.sleep(this.settings.intervalMs);
    } else {
      void this.work();
    }
  };

  private async work(): Promise<void> {
    const startedAt = performance.now();
    try {
      this.scan(this.delayMs);
      if (this.curer.due(this.dryRun.on).length > 0 || this.abortIsDue()) await this.act();
    } catch (error) {
      this.health.error(error);
    }
    const wantedMs = Math.min(this.settings.intervalMs, this.curer.nextScanInMs(), this.aborter.nextScanInMs());
    const spentMs = performance.now() - startedAt;
    // A slow scan still leaves the CPU alone for as long again.
    this.sleep(Math.ceil(Math.max(wantedMs - spentMs, Math.min(spentMs, wantedMs), MIN_DELAY_MS)));
  }

  private sleep(delayMs: number): void {
    this.timer = this.timer && delayMs === this.delayMs ? this.timer.refresh() : setTimeout(this.tick, delayMs);
    this.delayMs = delayMs;
  }

  private scan(plannedMs: number): void {
    const startedAt = performance.now();
    this.dryRun.refresh();
    this.scanner.scan(plannedMs);
    this.blindness = this.sight.check();
    this.health.sight(this.blindness);
    this.curer.observe();
    this.aborter.observe();
    this.runs.observe(this.scanner.runs.all());
    this.completed(startedAt);
  }

  private completed(startedAt: number): void {
    this.lastScanAt = performance.now();
    this.counters.scanned(this.lastScanAt - startedAt);
  }

  private async act(): Promise<void> {
    const usageOf = this.curer.due(this.dryRun.on).map((module) => module.process);
    const tasksOf = usageOf.flatMap((process) => this.scanner.runs.runOf(process) ?? []);
    await gatherDetails(this.scanner, { tasksOf, usageOf }, Math.min(DETAILS_WITHIN_MS, this.settings.intervalMs / 2));
    if (this.stopped) return;
    // All the evidence once more, with nothing awaited between it and the signal.
    this.scan(0);
    this.curer.act(this.dryRun.on);
    if (!this.blindness) this.aborter.act(this.dryRun.on);
  }

  /** `no_worker` shows even without access, but a watchdog that cannot see ends nothing. */
  private abortIsDue(): boolean {
    return !this.blindness && this.aborter.due(this.dryRun.on).length > 0;
  }
}
