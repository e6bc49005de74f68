import { type Proc, runsPython } from "../ansible/process-table.ts";
import { matchesSelector } from "../ansible/resource.ts";
import { Scope } from "../ansible/roles.ts";
import { StackReader } from "../ansible/stack.ts";
import { HangLoop } from "../hangs/loop.ts";
import { attempt, errorCode, type Host, type Timer, type TrialSubjects } from "../linux/host.ts";
import { isRunning } from "../linux/proc.ts";
import { ObservedClock } from "../linux/time.ts";
import type { Sink } from "../model/events.ts";
import type { WatchSettings } from "../model/policy.ts";
import type { Operator } from "../reconciles/operator.ts";
import type { Run } from "../reconciles/run.ts";
import { AbortLog, checkAnnouncement } from "./abort-log.ts";
import { findChanges } from "./changes.ts";
import { type Inspection, type InspectionSources, inspect, type Releasable } from "./inspect.ts";
import { Trials } from "./trials.ts";

const INTERVALS_PER_INSPECTION = 15;
const MAX_PERIOD_MS = 15_000;
/** A short --stall-after or --abort-after gets this many inspections. */
const INSPECTIONS_PER_THRESHOLD = 8;
const MAX_ERROR_FRAMES = 5;

/** Runs the hang loop and the inspections. The two share a clock, and the inspection reads the hang loop's verdicts. */
export class Watchdog {
  readonly hangs: HangLoop;
  readonly stacks: StackReader;
  readonly trials: Trials;
  readonly scope: Scope;
  last: Inspection | undefined;
  isStarted = false;
  private readonly emit: Sink;
  private readonly trySignal: boolean;
  private readonly clock: ObservedClock;
  private readonly aborts: AbortLog;
  private readonly timer: Timer;
  private readonly startedWallMs: number;
  private readonly opened = new Set<Releasable | undefined>();
  private current: Promise<unknown> = Promise.resolve();
  /** The inspection that has yet to begin, which all who ask meanwhile share. */
  private next: { selectors: string[]; done: Promise<Inspection> } | undefined;
  private subjects: TrialSubjects | undefined;

  /** A watchdog that is never started, as in a command, only reads: it sets no watch, and ends nothing. */
  constructor(
    readonly host: Host,
    readonly settings: WatchSettings,
    { emit = () => {}, trySignal = true }: { emit?: Sink; trySignal?: boolean } = {},
  ) {
    this.emit = emit;
    this.trySignal = trySignal;
    const onError = (error: unknown): void => this.reportError(error);
    this.clock = new ObservedClock(host, settings.intervalMs);
    this.stacks = new StackReader(host, settings.stacks);
    this.scope = new Scope(host, settings.rootPid);
    this.hangs = new HangLoop({ host, settings, clock: this.clock, stacks: this.stacks, emit, onError });
    this.trials = new Trials({
      host,
      stacks: this.stacks,
      stdout: this.hangs.stdout,
      findAnsible: () => this.findAnsiblePython(),
      onError,
    });
    this.aborts = new AbortLog(host, emit);
    this.timer = host.timer(() => void this.inspect());
    this.startedWallMs = host.wallMs();
  }

  /** `afterPass` gets the duration of each pass of the hang loop that completes. */
  start(subjects: TrialSubjects | undefined, afterPass: (durationMs: number) => void = () => {}): void {
    Object.assign(this, { isStarted: true, subjects });
    this.hangs.start(({ durationMs, hasNewAnsible }) => {
      afterPass(durationMs);
      if (this.isInspectionUrgent(hasNewAnsible)) void this.inspect();
    });
    void this.inspect();
  }

  stop(): void {
    this.isStarted = false;
    this.hangs.stop();
    this.timer.clear();
  }

  /** An inspection that begins after this call. The runs that `selector` names get their stack. */
  inspect(selector?: string): Promise<Inspection> {
    if (!this.next) {
      const selectors: string[] = [];
      this.next = { selectors, done: this.current.then(() => this.inspectNow(selectors)) };
      // A failure has been reported, so only a caller that awaits the result hears of it.
      this.current = this.next.done.catch(() => {});
    }
    if (selector !== undefined) this.next.selectors.push(selector);
    return this.next.done;
  }

  /** Records what the `cure` or `abort` command is about to end. An announcement never leads to a signal. */
  async recordAnnouncement(body: unknown): Promise<boolean> {
    const announcement = attempt(() => checkAnnouncement(this.host, body));
    if (announcement?.command === "abort") {
      const run = this.last?.runs.find(({ root }) => root.pid === announcement.runPid);
      if (run) void this.aborts.followCommand(run).then(() => void this.inspect());
      return run !== undefined;
    }
    const recorded = (announcement?.modules ?? []).map(({ pid, proof }) => this.hangs.recordCommand(pid, proof));
    return (await Promise.all(recorded)).includes(true);
  }

  /** Reports an error's stack frames but never its message, which can quote a path or a file's content. */
  reportError(error: unknown): void {
    const frames = error instanceof Error ? error.stack?.slice(String(error).length).match(/(?<=^ +at )\S+/gm) : [];
    this.emit({ event: "scan_error", error: errorCode(error), at: frames?.slice(0, MAX_ERROR_FRAMES) ?? [] });
  }

  private async inspectNow(selectors: readonly string[]): Promise<Inspection> {
    const { last } = this;
    this.next = undefined;
    this.timer.clear();
    try {
      const sources = this.sourcesFor(selectors);
      const next = await inspect(sources, last);
      this.last = next;
      for (const event of findChanges(last, next)) this.emit(event);
      if (!this.isStarted) return next;
      if (this.subjects) void this.trials.runIfDue(this.subjects).then((hasRun) => hasRun && void this.inspect());
      await this.aborts.abortOverdue(sources, next);
      return next;
    } catch (error) {
      this.reportError(error);
      // What the runs did meanwhile is not known, so the time towards an abort starts again.
      for (const { waiting } of this.last?.runs ?? []) if (waiting) waiting.since = this.clock.now();
      throw error;
    } finally {
      this.releaseUnused();
      if (this.isStarted) this.timer.set(this.nextDelayMs());
    }
  }

  /** Closes the directories that the last complete inspection does not need. */
  private releaseUnused(): void {
    const { operators = [], runs = [], open = [] } = this.last ?? {};
    const needed = new Set<Releasable | undefined>([
      ...operators.flatMap(({ cgroup, artifacts }) => [cgroup, artifacts]),
      ...[...runs, ...open.map(({ run }) => run)].map(({ artifacts }) => artifacts),
    ]);
    for (const held of this.opened) {
      if (needed.has(held)) continue;
      this.opened.delete(held);
      held?.release();
    }
  }

  /** A runner or a playbook that has got far enough to have a stack. */
  private findAnsiblePython(): Proc | undefined {
    const started = this.last?.runs.filter(
      ({ root, playbook, members }) => playbook && (playbook !== root || members.length > 1),
    );
    return started?.map(({ root }) => root).find(({ pid }) => attempt(() => runsPython(this.host, pid)));
  }

  private sourcesFor(selectors: readonly string[]): InspectionSources {
    const { host, settings, clock, scope, stacks, hangs, trySignal, startedWallMs, opened } = this;
    return {
      host,
      settings,
      clock,
      scope,
      stacks,
      trySignal,
      startedWallMs,
      opened,
      modules: hangs.modules,
      watchProblem: hangs.stdout.findProblem(),
      signalError: this.trials.signalError,
      wasAborted: (run) => this.aborts.wasAborted(run),
      isNamed: (run) => selectors.some((selector) => matchesSelector(selector, run)),
    };
  }

  private nextDelayMs(): number {
    const { intervalMs, stallAfter, abortAfter } = this.settings;
    const thresholdMs = Math.min(
      ...[stallAfter, abortAfter].flatMap(({ defaultMs, names }) => [defaultMs, ...names.values()]),
    );
    const wantedMs = Math.min(INTERVALS_PER_INSPECTION * intervalMs, thresholdMs / INSPECTIONS_PER_THRESHOLD);
    const { operators = [], open = [], runs = [] } = this.last ?? {};
    // An exit or an OOM kill is logged once the runs that it has hit are known, and a stall once its stack is.
    const hasOpenEvent =
      open.length > 0 ||
      operators.some((one) => one.exitedWallMs !== undefined || one.oomKills !== one.loggedOomKills) ||
      runs.some(({ waiting }) => waiting?.stalled && !waiting.reasons.includes(waiting.wait.reason));
    return Math.min(MAX_PERIOD_MS, hasOpenEvent ? intervalMs : Math.max(intervalMs, wantedMs));
  }

  /** Whether something has happened whose time matters, or which would leave no trace by the next inspection. */
  private isInspectionUrgent(hasNewAnsible: boolean): boolean {
    const { host, last } = this;
    if (!last) return false;
    const { operators, runs, histories } = last;
    if (!last.watchProblem && this.hangs.stdout.findProblem()) return true;
    // The operator's artifacts show each of its runs afterwards. Nothing shows any other run.
    if (hasNewAnsible && (histories.size === 0 || last.operatorDownWallMs !== undefined)) return true;
    const hasExited = ({ process, exitedWallMs }: Operator): boolean =>
      exitedWallMs === undefined && !isRunning(host, process.pid);
    const hadOomKill = ({ cgroup, oomKills }: Operator): boolean => (cgroup.oomKills() ?? oomKills) !== oomKills;
    const wasCutOff = ({ root, artifacts }: Run): boolean =>
      !isRunning(host, root.pid) && !host.exists(`${artifacts?.path}/status`);
    return operators.some(hasExited) || (this.hangs.hasPlaybooks && operators.some(hadOomKill)) || runs.some(wasCutOff);
  }
}
