import type { Proc } from "../ansible/command.ts";
import { observedMs } from "../detect/observed-time.ts";
import { type PerKind, thresholdMs, type Wait } from "../detect/stall.ts";
import { isDenied, isGone } from "../proc/files.ts";
import { UsageMeter } from "../proc/usage.ts";
import { type Census, takeCensus } from "./census.ts";
import { Inventory } from "./inventory.ts";
import { ModuleTracker } from "./modules.ts";
import { Moment } from "./moment.ts";
import type { Run } from "./run.ts";
import { RunTracker } from "./runs.ts";
import { WaitFinder } from "./waits.ts";

/** A module that works in bursts stays "busy" for a quarter of the stall threshold, up to this long. */
const MAX_BUSY_MEMORY_MS = 30_000;

export interface ScanSettings {
  graceMs: number;
  rootPid: number | undefined;
  stallAfter: PerKind;
  abortAfter: PerKind;
}

export interface ScanListener {
  onRunEnd?(run: Run): void;
  onError?(error: unknown): void;
}

/** One look at everything: processes, then runs, then modules, then stalls. It sends no signal. */
export class Scanner {
  readonly inventory: Inventory;
  readonly runs: RunTracker;
  readonly modules: ModuleTracker;
  readonly usage = new UsageMeter();
  private readonly waits: WaitFinder;
  private moment = new Moment(0, 0, 0);

  constructor(
    private readonly settings: ScanSettings,
    listener: ScanListener = {},
  ) {
    const onError = (error: unknown): void => listener.onError?.(error);
    this.inventory = new Inventory(settings.rootPid, onError);
    this.runs = new RunTracker(this.inventory, (run) => listener.onRunEnd?.(run));
    this.modules = new ModuleTracker(this.inventory, settings.graceMs, (error) => {
      // Vanishing is normal, and a refusal shows in the verdict and in can_inspect.
      if (!isGone(error) && !isDenied(error)) onError(error);
    });
    this.waits = new WaitFinder(this.inventory.table, this.modules);
  }

  /** Observed time, as of the last scan. */
  get now(): number {
    return this.moment.now;
  }

  /** Nothing of Ansible's runs, which is how an operator spends most of its life. */
  private get idle(): boolean {
    return this.inventory.ansible.size + this.runs.size + this.modules.size === 0;
  }

  /** False when a scan is sure to find nothing. */
  needsScan(): boolean {
    return !this.idle || !this.inventory.table.isCurrent(performance.now() - this.moment.startedAt);
  }

  /** `plannedMs` is how long the caller meant to wait since the last scan. */
  scan(plannedMs: number): void {
    const last = this.moment;
    const elapsedMs = performance.now() - last.startedAt;
    const sinceLastMs = observedMs(elapsedMs, plannedMs);
    const moment = new Moment(last.scan + 1, last.now + sinceLastMs, sinceLastMs);
    this.moment = moment;
    try {
      this.inventory.refresh(this.followed(), elapsedMs);
      if (this.idle) return;
      this.runs.update(moment);
      this.modules.update(moment);
      for (const run of this.runs.all()) this.trackStall(run);
    } catch (error) {
      for (const module of this.modules.watched) module.forget(error);
      for (const run of this.runs.all()) run.waitSince = moment.now;
      throw error;
    }
  }

  /** What the run waits for, stalled or not. */
  waitOf(run: Run): Wait {
    return run.wait ?? this.findWait(run);
  }

  census(): Census {
    return takeCensus(this.inventory, this.runs);
  }

  /** The processes to read at every scan: the runs, and the families of modules outside them. */
  private followed(): Proc[] {
    const { inventory } = this;
    const members = new Set(this.runs.all().flatMap((run) => run.members));
    const loose = this.modules.watched.map(({ process }) => process).filter((process) => !members.has(process));
    return [
      ...members,
      ...loose.flatMap((process) => [...inventory.ancestors(process), ...inventory.table.subtree(process)]),
    ];
  }

  private trackStall(run: Run): void {
    const kind = run.resource?.kind;
    // Telling busy from quiet takes two samples.
    run.stalled = run.scans > 1 && run.quietMs >= thresholdMs(this.settings.stallAfter, kind);
    const needed = run.stalled || Number.isFinite(thresholdMs(this.settings.abortAfter, kind));
    const wait = needed ? this.findWait(run) : undefined;
    if (wait?.reason !== run.wait?.reason) run.waitSince = this.now;
    run.wait = wait;
  }

  private findWait(run: Run): Wait {
    const memoryMs = Math.min(MAX_BUSY_MEMORY_MS, thresholdMs(this.settings.stallAfter, run.resource?.kind) / 4);
    return this.waits.find(run, this.now - memoryMs);
  }
}
