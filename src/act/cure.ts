import { isAlive } from "../proc/table.ts";
import type { Module } from "../track/module.ts";
import type { Scanner } from "../track/scanner.ts";
import { CONFIRM_WITHIN_MS, confirmDelayMs, kill } from "./signal.ts";

export type HangOutcome = "killed" | "dry_run" | "excluded" | "failed" | "gone";
export type HangPlan = "kill" | "dry_run" | "excluded";

export interface CureReporter {
  inGrace(module: Module): void;
  hang(module: Module, plan: HangPlan): void;
  /** Each outcome at most once per module. */
  hangOutcome(module: Module, outcome: HangOutcome, error?: string): void;
  hangOver(durationMs: number): void;
}

export interface CureSettings {
  graceMs: number;
  /** Lower case. */
  excludeModules: readonly string[];
}

interface Hang {
  provenAt: number;
  signalledAt: number | undefined;
  retryAt: number;
  outcomes: Set<HangOutcome>;
}

/** Takes each hung module from its record, through the signal, to its confirmed end. */
export class Curer {
  private readonly hangs = new Map<Module, Hang>();

  constructor(
    private readonly scanner: Scanner,
    private readonly settings: CureSettings,
    private readonly reporter: CureReporter,
  ) {}

  get idle(): boolean {
    return this.hangs.size === 0;
  }

  /** A module that was signalled stays hung until it is gone, whatever it looks like while it dies. */
  stateOf(module: Module): Module["verdict"]["state"] {
    return this.hangs.get(module)?.signalledAt === undefined ? module.verdict.state : "hung";
  }

  /** Call after every scan. */
  observe(): void {
    for (const module of this.scanner.modules.watched) {
      if (module.verdict.state !== "working") this.reporter.inGrace(module);
    }
    for (const [module, hang] of this.hangs) {
      if (!isAlive(module.process)) {
        this.hangs.delete(module);
        this.report(module, hang, hang.signalledAt === undefined ? "gone" : "killed");
        this.reporter.hangOver(this.scanner.now - hang.provenAt);
      } else if (hang.signalledAt !== undefined && this.scanner.now - hang.signalledAt >= CONFIRM_WITHIN_MS) {
        this.report(module, hang, "failed", "survived SIGKILL");
      }
    }
  }

  /** The hung modules for which `act` has something to do. */
  due(dryRun: boolean): Module[] {
    return this.scanner.modules.watched.filter((module) => {
      if (module.verdict.state !== "hung") return false;
      const hang = this.hangs.get(module);
      const plan = this.plan(module, dryRun);
      return !hang || (plan === "kill" && hang.signalledAt === undefined && this.scanner.now >= hang.retryAt);
    });
  }

  /** Call straight after a scan, which is then the last check before the signal. */
  act(dryRun: boolean): void {
    const { now } = this.scanner;
    for (const module of this.due(dryRun)) {
      const plan = this.plan(module, dryRun);
      let hang = this.hangs.get(module);
      if (!hang) {
        hang = { provenAt: now - module.idleMs, signalledAt: undefined, retryAt: now, outcomes: new Set() };
        this.hangs.set(module, hang);
        this.reporter.hang(module, plan);
      }
      if (plan !== "kill") {
        this.report(module, hang, plan);
        continue;
      }
      const sent = kill(module.process);
      hang.retryAt = now + this.settings.graceMs;
      if (sent.result === "sent") hang.signalledAt = now;
      if (sent.result === "failed") this.report(module, hang, "failed", sent.error);
    }
  }

  /** How soon a scan is wanted: as a grace period ends, or to confirm a kill. */
  nextScanInMs(): number {
    let soonest = Number.POSITIVE_INFINITY;
    for (const module of this.scanner.modules.watched) {
      const signalledAt = this.hangs.get(module)?.signalledAt;
      if (signalledAt !== undefined) soonest = Math.min(soonest, confirmDelayMs(this.scanner.now - signalledAt));
      else if (module.verdict.state === "exiting") soonest = Math.min(soonest, this.settings.graceMs - module.idleMs);
    }
    return soonest;
  }

  private plan(module: Module, dryRun: boolean): HangPlan {
    const { excludeModules } = this.settings;
    // A module of unknown name may be one of those.
    if (excludeModules.some((name) => module.name === undefined || name === module.name.toLowerCase()))
      return "excluded";
    return dryRun ? "dry_run" : "kill";
  }

  private report(module: Module, hang: Hang, outcome: HangOutcome, error?: string): void {
    if (hang.outcomes.has(outcome)) return;
    hang.outcomes.add(outcome);
    this.reporter.hangOutcome(module, outcome, error);
  }
}
