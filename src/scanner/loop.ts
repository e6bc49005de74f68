import { attempt } from "../linux/errors.ts";
import type { Host, Timer } from "../linux/host.ts";
import type { Sink } from "../model/events.ts";
import { acceptAnnouncement } from "./announcements.ts";
import { Scanner, type ScanSettings } from "./scanner.ts";

const MIN_DELAY_MS = 10;
/** The wait after a background read, so that answers that come together share one scan. */
const AFTER_ANSWER_MS = 25;
const SLOW_START_MS = 50;
const MIN_UNHEALTHY_AFTER_MS = 10_000;

/** Schedules the scans: at each interval, when a period ends, and when a background read has been answered. */
export class Loop {
  readonly scanner: Scanner;
  private readonly timer: Timer;
  /** Undefined once the first full scan can begin. */
  private warmUp: Iterator<void> | undefined;
  private lastScanAt: number;
  private dueAt = 0;
  private spentMs = 0;
  /** The sleep that was planned since the last full scan. */
  private plannedMs = 0;
  private stopped = false;

  constructor(
    private readonly host: Host,
    private readonly settings: ScanSettings,
    emit: Sink,
    private readonly onScan: (durationMs: number) => void = () => {},
  ) {
    this.scanner = new Scanner(host, settings, { emit, onAnswer: () => this.scanSoon() });
    this.warmUp = this.scanner.sampler.warmUp();
    this.timer = host.timer(() => this.tick());
    this.lastScanAt = host.monotonicMs();
  }

  get lastScanWallMs(): number {
    return Math.round(this.host.wallMs() - (this.host.monotonicMs() - this.lastScanAt));
  }

  get healthy(): boolean {
    return this.host.monotonicMs() - this.lastScanAt < Math.max(MIN_UNHEALTHY_AFTER_MS, 3 * this.settings.intervalMs);
  }

  /** With many processes each warm-up step takes as long as a scan, so health probes get a turn between the steps. */
  start(): void {
    const startedAt = this.host.monotonicMs();
    // The first scan meets any failure of a step again, and reports it.
    while (attempt(() => this.warmUp?.next().done) === false) {
      if (this.host.monotonicMs() - startedAt < SLOW_START_MS) continue;
      this.recordScan(startedAt);
      this.sleep(MIN_DELAY_MS);
      return;
    }
    this.warmUp = undefined;
    this.scan(false);
  }

  /** The sidecar of a job pod is stopped as soon as the job ends, which can be before a scan has logged the outcome. */
  async logLastJob(withinMs: number): Promise<void> {
    const { state, backgroundReads } = this.scanner;
    if (![...state.operators.values()].some(({ sample }) => sample.isJobWorker)) return;
    this.scan(true);
    await Promise.race([backgroundReads.idle(), this.host.sleep(withinMs)]);
    this.scan(false);
  }

  stop(): void {
    this.stopped = true;
    this.timer.clear();
    this.scanner.sampler.operatorMetrics.follow(undefined);
  }

  /**
   * Brings every run's task and wait, and the operator's metrics, up to date for a status request, as far as `withinMs`
   * allows. The runs that `selector` names get their stack too.
   */
  async scanInDetail(withinMs: number, selector?: string): Promise<void> {
    const { backgroundReads, sampler } = this.scanner;
    this.scan(true);
    if (selector !== undefined) this.scanner.requestDetailsOf(selector);
    await Promise.race([
      Promise.all([backgroundReads.idle(), sampler.operatorMetrics.poll()]),
      this.host.sleep(withinMs),
    ]);
    this.scan(true);
  }

  /** Scans before the announcement, so that its run is known, and after it, so that its record precedes the signals. */
  announce(body: unknown): boolean {
    this.scan(true);
    const isAccepted = acceptAnnouncement(this.host, this.scanner, body);
    if (isAccepted) this.scan(false);
    return isAccepted;
  }

  /** This path is the whole cost beside an idle operator, and runs cold after a sleep, so keep it minimal. */
  private tick(): void {
    const startedAt = this.host.monotonicMs();
    if (this.scanner.needsScan()) {
      if (this.warmUp) this.start();
      else this.scan(false);
      return;
    }
    this.recordScan(startedAt);
    this.sleep(this.settings.intervalMs);
  }

  private scan(inDetail: boolean): void {
    if (this.stopped) return;
    const startedAt = this.host.monotonicMs();
    const { plannedMs } = this;
    let wantedMs = this.settings.intervalMs;
    this.plannedMs = 0;
    try {
      wantedMs = Math.min(wantedMs, this.scanner.scan(plannedMs, inDetail));
      this.recordScan(startedAt);
    } catch (error) {
      this.scanner.reportError(error);
    }
    this.spentMs = this.host.monotonicMs() - startedAt;
    // After a slow scan, sleep at least as long as the scan took, up to the interval.
    const minDelayMs = Math.max(MIN_DELAY_MS, Math.min(this.spentMs, this.settings.intervalMs));
    this.sleep(Math.ceil(Math.max(wantedMs - this.spentMs, minDelayMs)));
  }

  private recordScan(startedAt: number): void {
    this.lastScanAt = this.host.monotonicMs();
    this.onScan(this.lastScanAt - startedAt);
  }

  private sleep(delayMs: number): void {
    this.plannedMs += delayMs;
    this.dueAt = this.host.monotonicMs() + delayMs;
    this.timer.set(delayMs);
  }

  private scanSoon(): void {
    const delayMs = Math.ceil(Math.max(AFTER_ANSWER_MS, this.spentMs));
    const dueAt = this.host.monotonicMs() + delayMs;
    if (this.stopped || dueAt >= this.dueAt) return;
    this.dueAt = dueAt;
    this.timer.set(delayMs);
  }
}
