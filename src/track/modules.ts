import type { Proc } from "../ansible/command.ts";
import type { Inventory } from "./inventory.ts";
import { Module } from "./module.ts";
import type { Moment } from "./moment.ts";
import { PayloadLedger } from "./payloads.ts";

/** Follows every module. Those out of scope are not judged, but may own a directory that a judged one waits for. */
export class ModuleTracker {
  /** The modules in scope, as of the last scan. */
  watched: Module[] = [];
  private readonly modules = new Map<Proc, Module>();
  private readonly ledger = new PayloadLedger();

  constructor(
    private readonly inventory: Inventory,
    private readonly graceMs: number,
    private readonly onError: (error: unknown) => void,
  ) {}

  get size(): number {
    return this.modules.size;
  }

  get(process: Proc): Module | undefined {
    return this.modules.get(process);
  }

  update(moment: Moment): void {
    const running = new Set(this.inventory.modules());
    for (const [process, module] of this.modules) {
      // A new command is a new program: nothing that we knew of the old one holds.
      if (running.has(process) && process.command === module.command) continue;
      module.exitScan = moment.scan;
      module.candidates = [];
      this.modules.delete(process);
    }
    for (const process of running) {
      if (!this.modules.has(process))
        this.modules.set(process, new Module(process, this.inventory.table, this.onError));
    }
    const all = [...this.modules.values()];
    this.watched = all.filter((module) => this.inventory.inScope(module.process));
    for (const module of all) module.takePulse(moment);
    this.ledger.begin(all);
    for (const module of all) module.lookForPayload(this.ledger, moment);
    this.ledger.noteRemovers(moment);
    for (const module of this.watched) module.decide(this.ledger, moment, this.graceMs);
  }
}
