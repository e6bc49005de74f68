import { matchesSelector } from "../ansible/resource.ts";
import { killIfStillHung } from "../hangs/kill.ts";
import { type Module, stepModule } from "../hangs/module.ts";
import { errorCode } from "../linux/errors.ts";
import type { Host } from "../linux/host.ts";
import type { Sink } from "../model/events.ts";
import type { Policy } from "../model/policy.ts";
import { type Action, Answers, Effects } from "../model/scan.ts";
import { Aborter } from "../reconciles/aborts/aborter.ts";
import { requestDetails } from "../reconciles/stalls/wait-state.ts";
import { BackgroundReads } from "./background-reads.ts";
import { type DryRunReading, readDryRun } from "./dry-run.ts";
import { ObservedClock } from "./observed-clock.ts";
import { Sampler } from "./sampler.ts";
import { INITIAL_STATE, isAtRest, resetTimers, type State, step } from "./state.ts";
import { Tools } from "./tools.ts";
import { Trials } from "./trials.ts";

const MAX_ERROR_FRAMES = 5;
/** The operator's metrics and the artifacts of missed runs are read after this many intervals, or this long at most. */
const POLL_INTERVALS = 15;
const MAX_POLL_MS = 15_000;

export interface ScanSettings extends Policy {
  intervalMs: number;
  operatorMetrics: string;
  rootPid: number | undefined;
  stacks: boolean;
  dryRun: boolean;
  dryRunFile: string | undefined;
}

interface ScanOptions {
  emit?: Sink;
  /** Called when a background read has been answered, so that a scan would learn something. */
  onAnswer?(): void;
  /** If false, the scanner makes no kill(2) call to check its access. */
  trySignal?: boolean;
  /** The scanner sets no inotify watch, and carries out no kill and no abort. */
  readOnly?: boolean;
}

/** Runs each scan (sample, decide, emit events, act, request reads), and holds the state between scans. */
export class Scanner {
  state: State = INITIAL_STATE;
  readonly sampler: Sampler;
  readonly tools: Tools;
  readonly backgroundReads: BackgroundReads;
  readonly aborter: Aborter;
  readonly trials: Trials;
  private readonly clock: ObservedClock;
  private readonly emit: Sink;
  readonly readOnly: boolean;
  private nextScanInMs = 0;

  constructor(
    private readonly host: Host,
    private readonly settings: ScanSettings,
    { emit = () => {}, onAnswer = () => {}, trySignal = true, readOnly = false }: ScanOptions = {},
  ) {
    const onError = (error: unknown): void => this.reportError(error);
    this.emit = emit;
    this.readOnly = readOnly;
    this.clock = new ObservedClock(host);
    const { rootPid, operatorMetrics, intervalMs } = settings;
    const pollMs = Math.min(MAX_POLL_MS, POLL_INTERVALS * intervalMs);
    const options = { policy: settings, rootPid, operatorMetrics, pollMs, trySignal, readOnly, onError };
    this.sampler = new Sampler(host, options);
    this.tools = new Tools(host, settings.stacks);
    this.backgroundReads = new BackgroundReads(host, this, { onAnswer, onError });
    this.aborter = new Aborter(host, this.sampler);
    this.trials = new Trials(host, this);
  }

  /** Makes the next scan a full one, even if no process has changed. */
  markChanged(): void {
    this.nextScanInMs = 0;
  }

  /** False when a scan is sure to change nothing, which is how an operator spends most of its life. */
  needsScan(): boolean {
    const { elapsedMs } = this.clock;
    return elapsedMs >= this.nextScanInMs || !isAtRest(this.state) || this.sampler.mayHaveChanged(elapsedMs);
  }

  readDryRun(): DryRunReading {
    return readDryRun(this.host, this.settings.dryRun, this.settings.dryRunFile);
  }

  /**
   * `plannedMs` is how long the caller meant to sleep since the last scan. Returns how soon the next scan is wanted.
   * Nothing is awaited in here, so no time passes between the last reading of a process and its signal.
   */
  scan(plannedMs: number, inDetail = false): number {
    const { clock, tools, backgroundReads } = this;
    const { elapsedMs, sinceLastMs } = clock.advance(plannedMs, !isAtRest(this.state));
    const { now } = clock;
    const wallMs = this.host.wallMs();
    try {
      const read = this.sampler.take(this.state, { now, wallMs, elapsedMs, inDetail, hasStacks: tools.hasStacks() });
      const dryRun = this.readDryRun();
      const scan = {
        number: this.state.scan.number + 1,
        now,
        readsEndedAt: now + clock.elapsedMs,
        sinceLastMs,
        wallMs,
        dryRun: dryRun.on,
        inDetail,
        canReadStacks: tools.canUse("py-spy"),
        canMeasureTraffic: tools.canUse("ss"),
        answers: backgroundReads.take(),
      };
      const lastRuns = backgroundReads.missedRuns.resources;
      const { signalError: error } = this.trials;
      const problem = read.problem ?? (error === undefined ? undefined : ({ problem: "no_signal", error } as const));
      const { state, effects } = step(this.state, { ...read, problem, scan, dryRun, lastRuns }, this.settings);
      this.state = state;
      // Events go first, so that a record is logged before the signal that it announces.
      for (const event of effects.events) this.emit(event);
      for (const action of effects.actions) this.act(action);
      this.aborter.keepOnly(state.aborts);
      backgroundReads.replace(effects.requests);
      this.nextScanInMs = effects.nextScanInMs;
      this.trials.afterScan();
      return effects.nextScanInMs;
    } catch (error) {
      this.nextScanInMs = 0;
      this.state = resetTimers(this.state);
      throw error;
    }
  }

  /** Requests the stack and the traffic of the runs that RESOURCE names, even if they are not stalled. */
  requestDetailsOf(selector: string): void {
    const effects = new Effects();
    for (const { sample, waiting, limits } of this.state.runs.values()) {
      if (waiting && matchesSelector(selector, sample)) requestDetails(waiting, limits, this.state.scan, effects);
    }
    this.backgroundReads.add(effects.requests);
  }

  /** Reads a module again with no cache, and puts it to the kill rule again. No time counts as having passed. */
  recheckModule(module: Module, stacks: Answers["stacks"] = new Map()): Module | undefined {
    const ownPayload = stacks.get(module.sample.id)?.payload ?? module.reading?.payload;
    const sample = this.sampler.modules.readAgain(module.sample, ownPayload);
    if (!sample) return undefined;
    const answers = { ...new Answers(), stacks };
    const scan = { ...this.state.scan, sinceLastMs: 0, dryRun: this.readDryRun().on, answers };
    return stepModule(module, sample, scan, this.settings);
  }

  /** Reports an error's stack frames but never its message, which can quote a path or a file's content. */
  reportError(error: unknown): void {
    const frames = error instanceof Error ? error.stack?.slice(String(error).length).match(/(?<=^ +at )\S+/gm) : [];
    this.emit({ event: "scan_error", error: errorCode(error), at: frames?.slice(0, MAX_ERROR_FRAMES) ?? [] });
  }

  private act(action: Action): void {
    const { signals, survivors } = this.backgroundReads.answers;
    if (this.readOnly) {
      signals.set(action.id, { result: "withheld" });
    } else if (action.kind === "abort") {
      try {
        const pids = this.aborter.end(action.id, this.state).survivors.map(({ pid }) => pid);
        survivors.set(action.id, pids);
      } catch (error) {
        // The next scan tries the abort again, and this scan's other actions go ahead.
        this.reportError(error);
      }
    } else {
      const module = this.state.modules.get(action.id);
      const fresh = module && this.recheckModule(module);
      signals.set(action.id, killIfStillHung(this.host, fresh, action.record, this.emit));
    }
  }
}
