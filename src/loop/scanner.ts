import { Aborter } from "../act/abort.ts";
import type { DryRunReading } from "../core/health.ts";
import type { Policy } from "../core/policy.ts";
import { type Action, type Answers, noAnswers } from "../core/scan.ts";
import { afterFailedScan, INITIAL_STATE, isAtRest, type State, step } from "../core/step.ts";
import type { Sink } from "../events/events.ts";
import { killIfStillHung } from "../hangs/kill.ts";
import { type Module, stepModule } from "../hangs/module.ts";
import { errorCode } from "../host/errors.ts";
import type { Host } from "../host/host.ts";
import { readDryRun } from "../sample/dry-run.ts";
import { Helpers } from "../sample/helpers.ts";
import { Lookups } from "../sample/lookups.ts";
import { Sampler } from "../sample/sampler.ts";
import { ObservedClock } from "./clock.ts";

export interface ScanSettings extends Policy {
  rootPid: number | undefined;
  stacks: boolean;
  dryRun: boolean;
  dryRunFile: string | undefined;
}

export interface ScanOptions {
  emit?: Sink;
  /** A slow look has been answered, so a scan would learn something. */
  onAnswer?(): void;
  /** Off, it makes no kill(2) call to check its access. */
  trySignal?: boolean;
}

/** One scan from end to end: sample, step, tell, act, ask. It holds the state between scans. */
export class Scanner {
  state: State = INITIAL_STATE;
  readonly sampler: Sampler;
  readonly helpers: Helpers;
  readonly lookups: Lookups;
  readonly aborter: Aborter;
  private readonly clock: ObservedClock;
  private readonly emit: Sink;
  private wantedInMs = 0;

  constructor(
    private readonly host: Host,
    private readonly settings: ScanSettings,
    { emit = () => {}, onAnswer = () => {}, trySignal = true }: ScanOptions = {},
  ) {
    const onError = (error: unknown): void => this.reportError(error);
    this.emit = emit;
    this.clock = new ObservedClock(host);
    this.sampler = new Sampler(host, { policy: settings, rootPid: settings.rootPid, trySignal, onError });
    this.helpers = new Helpers(host, settings.stacks);
    this.lookups = new Lookups(host, this.helpers, this.sampler.trees, { onAnswer, onError });
    this.aborter = new Aborter(host, this.sampler);
  }

  /** False when a scan is sure to change nothing, which is how an operator spends most of its life. */
  needsScan(): boolean {
    const { elapsedMs } = this.clock;
    return elapsedMs >= this.wantedInMs || !isAtRest(this.state) || this.sampler.mayHaveNews(elapsedMs);
  }

  readDryRun(): DryRunReading {
    return readDryRun(this.host, this.settings.dryRun, this.settings.dryRunFile);
  }

  /**
   * `plannedMs` is how long the caller meant to sleep since the last scan. Returns how soon the next is wanted.
   * Nothing is awaited in here, so no time passes between the last reading of a process and its signal.
   */
  scan(plannedMs: number, inDetail = false): number {
    const { clock, helpers, lookups } = this;
    const { elapsedMs, sinceLastMs } = clock.advance(plannedMs, !isAtRest(this.state));
    const { now } = clock;
    const wallMs = this.host.wallMs();
    try {
      const read = this.sampler.take(this.state, { now, wallMs, elapsedMs, inDetail, hasStacks: helpers.hasStacks() });
      const dryRun = this.readDryRun();
      const scan = {
        number: this.state.scan.number + 1,
        now,
        readBy: now + clock.elapsedMs,
        sinceLastMs,
        wallMs,
        dryRun: dryRun.on,
        inDetail,
        canReadStacks: helpers.canUse("py-spy"),
        canMeasureTraffic: helpers.canUse("ss"),
        answers: lookups.take(),
      };
      const { state, effects } = step(this.state, { ...read, scan, dryRun }, this.settings);
      this.state = state;
      // A record is out before the signal that it announces.
      for (const event of effects.events) this.emit(event);
      for (const action of effects.actions) this.act(action);
      this.aborter.keepOnly(state.aborts);
      lookups.want(effects.requests);
      this.wantedInMs = effects.nextScanInMs;
      return effects.nextScanInMs;
    } catch (error) {
      this.wantedInMs = 0;
      this.state = afterFailedScan(this.state);
      throw error;
    } finally {
      this.host.closeUnread();
    }
  }

  /** Reads a module again with no cache, and puts it to the kill rule again. No time counts as having passed. */
  judgeAgain(module: Module, stacks: Answers["stacks"] = new Map()): Module | undefined {
    const sample = this.sampler.modules.readAgain(module.sample);
    if (!sample) return undefined;
    const scan = {
      ...this.state.scan,
      sinceLastMs: 0,
      dryRun: this.readDryRun().on,
      answers: { ...noAnswers(), stacks },
    };
    return stepModule(module, sample, scan, this.settings);
  }

  /** Tells the frames, but never the message, which can quote a path or a file's content. */
  reportError(error: unknown): void {
    const frames = error instanceof Error ? error.stack?.slice(String(error).length).match(/(?<=^ +at )\S+/gm) : [];
    this.emit({ event: "scan_error", error: errorCode(error), at: frames?.slice(0, 5) ?? [] });
  }

  private act(action: Action): void {
    const { signals, survivors } = this.lookups.pending;
    if (action.kind === "abort") {
      survivors.set(
        action.id,
        this.aborter.end(action.id, this.state).survivors.map(({ pid }) => pid),
      );
      return;
    }
    const module = this.state.modules.get(action.id);
    const fresh = module && this.judgeAgain(module);
    signals.set(action.id, killIfStillHung(this.host, fresh, action.record, this.emit));
  }
}
