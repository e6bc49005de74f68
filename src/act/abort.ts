import { type PerKind, type StallReason, thresholdMs, type Wait } from "../detect/stall.ts";
import { isAlive } from "../proc/table.ts";
import type { Run } from "../track/run.ts";
import type { Scanner } from "../track/scanner.ts";
import { CONFIRM_WITHIN_MS, confirmDelayMs, kill } from "./signal.ts";

/** How soon to look again while a task is being looked up. */
const LOOKUP_POLL_MS = 100;

export interface AbortReporter {
  abort(run: Run, wait: Wait, dryRun: boolean, repeated: boolean): void;
  abortOutcome(run: Run, survivors: number[]): void;
}

export interface AbortSettings {
  abortAfter: PerKind;
  abortReasons: readonly StallReason[];
}

interface Lookup {
  /** Whether the search for the run's task has ended. */
  named: boolean;
}

function startLookup(run: Run): Lookup {
  const lookup = { named: false };
  void run.findTask().then(() => {
    lookup.named = true;
  });
  return lookup;
}

/** Ends whole runs that have been stuck for too long. Unlike a cure, this acts without proof. */
export class Aborter {
  private readonly announced = new WeakSet<Run>();
  private readonly attempted = new WeakSet<Run>();
  /** When each was first signalled. */
  private readonly dying = new Map<Run, number>();
  /** The runs that are past their threshold. */
  private overdue = new Map<Run, Lookup>();

  constructor(
    private readonly scanner: Scanner,
    private readonly settings: AbortSettings,
    private readonly reporter: AbortReporter,
  ) {}

  get idle(): boolean {
    return this.dying.size === 0;
  }

  /** Call after every scan: it ends what was forked while the run was being ended. */
  observe(): void {
    this.findOverdue();
    for (const [run, signalledAt] of this.dying) {
      const survivors = this.killAll(run);
      if (survivors.length > 0 && this.scanner.now - signalledAt < CONFIRM_WITHIN_MS) continue;
      this.dying.delete(run);
      // A runner that we could not end has an outcome of its own.
      run.aborted &&= !survivors.includes(run.root.pid);
      this.reporter.abortOutcome(run, survivors);
    }
  }

  due(dryRun: boolean): Run[] {
    return [...this.overdue]
      .filter(([run, { named }]) => named && !this.attempted.has(run) && !(dryRun && this.announced.has(run)))
      .map(([run]) => run);
  }

  /** Call straight after a scan. */
  act(dryRun: boolean): void {
    for (const run of this.due(dryRun)) {
      this.reporter.abort(run, this.scanner.waitOf(run), dryRun, this.announced.has(run));
      this.announced.add(run);
      if (dryRun) continue;
      run.aborted = true;
      this.attempted.add(run);
      this.dying.set(run, this.scanner.now);
      this.killAll(run);
    }
  }

  nextScanInMs(): number {
    return Math.min(
      ...[...this.dying.values()].map((signalledAt) => confirmDelayMs(this.scanner.now - signalledAt)),
      ...[...this.overdue.values()].filter(({ named }) => !named).map(() => LOOKUP_POLL_MS),
    );
  }

  /** An abort is not urgent, and its record is all that tells of it, so it waits for the task's name. */
  private findOverdue(): void {
    const before = this.overdue;
    this.overdue = new Map();
    for (const run of this.scanner.runs.all()) {
      if (!run.wait || !this.settings.abortReasons.includes(run.wait.reason)) continue;
      if (this.scanner.now - run.waitSince < thresholdMs(this.settings.abortAfter, run.resource?.kind)) continue;
      this.overdue.set(run, before.get(run) ?? startLookup(run));
    }
  }

  /**
   * Returns the pids that were still there. Parents go first, so that none reacts to a child's death:
   * a playbook would start its `rescue`, and a runner would exit 0.
   */
  private killAll(run: Run): number[] {
    const remains = this.scanner.runs.remains(run).filter(isAlive);
    return remains.filter((process) => kill(process).result !== "gone").map(({ pid }) => pid);
  }
}
