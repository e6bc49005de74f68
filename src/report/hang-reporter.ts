import type { Logger } from "pino";
import type { CureReporter, HangOutcome, HangPlan } from "../act/cure.ts";
import type { Module } from "../track/module.ts";
import type { Scanner } from "../track/scanner.ts";
import type { Counters } from "./counters.ts";
import { Recent } from "./recent.ts";
import { identify, seconds } from "./views.ts";

const OUTCOMES: Record<HangOutcome, string> = {
  killed: "ended the hung module; its result stands",
  dry_run: "dry run: left the hung module running",
  excluded: "left the hung module running, because of --exclude-module",
  failed: "could not end the hung module",
  gone: "the hung module ended without our signal",
};

/** Logs and counts hangs. Ansible keeps no trace of a cure, so the record holds all the evidence. */
export class HangReporter implements CureReporter {
  readonly recentKills = new Recent();
  private readonly prepared = new WeakSet<Module>();
  /** The record as it was before the signal: by the outcome, the run is at its next task. */
  private readonly subjects = new WeakMap<Module, object>();

  constructor(
    private readonly scanner: Scanner,
    private readonly log: Logger,
    private readonly counters: Counters,
  ) {}

  inGrace(module: Module): void {
    this.counters.addHangs(module.label, module.phase, 0);
    if (this.prepared.has(module)) return;
    this.prepared.add(module);
    // Looked up now, so that they do not delay the cure.
    void this.scanner.usage.measure([module.process]);
    void this.scanner.runs.runOf(module.process)?.findTask();
  }

  hang(module: Module, plan: HangPlan): void {
    const { process, phase, label, evidence } = module;
    const subject = { module: label, pid: process.pid, phase, ...identify(this.scanner.runs.runOf(process)) };
    this.subjects.set(module, subject);
    this.counters.addHangs(label, phase, 1);
    this.log.warn(
      {
        event: "hang",
        ...subject,
        launch: evidence.launch,
        payloadDirectory: evidence.payload.state,
        wchan: module.pulse.wchan,
        idleSeconds: seconds(module.idleMs),
        threads: process.stat.threads,
        ...this.scanner.usage.total([process]),
        action: plan,
      },
      "a module has written its result and hangs at exit",
    );
  }

  hangOutcome(module: Module, outcome: HangOutcome, error?: string): void {
    const record = { ...this.subjects.get(module), outcome, error };
    if (outcome === "killed") this.counters.kills.inc();
    if (outcome === "failed") this.counters.killFailures.inc();
    this.recentKills.add(record);
    this.log[outcome === "failed" ? "error" : "info"]({ event: "hang_outcome", ...record }, OUTCOMES[outcome]);
  }

  hangOver(durationMs: number): void {
    this.counters.hangDuration.observe(durationMs / 1000);
  }
}
