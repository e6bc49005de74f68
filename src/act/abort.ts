import type { State } from "../core/step.ts";
import type { Host } from "../host/host.ts";
import type { Program } from "../runs/wait.ts";
import { toProgram } from "../sample/inventory.ts";
import type { Sampler } from "../sample/sampler.ts";
import { findLeftovers, type Leftover, removeLeftovers } from "./leftovers.ts";
import { withoutShared } from "./shared.ts";
import { kill } from "./signal.ts";

/** Ends whole runs, for --abort-after and for the `abort` command. */
export class Aborter {
  private readonly leftovers = new Map<string, Leftover[]>();

  constructor(
    private readonly host: Host,
    private readonly sampler: Sampler,
  ) {}

  /**
   * Signals all that is left of a run, and is repeated after each scan until there are no `survivors`.
   * Parents go first, so that none reacts to a child's death: a playbook would start its `rescue`, and a runner exit 0.
   */
  end(runId: string, state: State): { survivors: Program[]; removed: string[] } {
    const { host, sampler } = this;
    const tree = sampler.trees.get(runId);
    const remains = withoutShared(host, sampler.inventory, tree ? sampler.trees.remains(tree) : []);
    const named = state.runs.get(runId)?.waiting?.stack?.stack?.payload;
    const leftovers =
      this.leftovers.get(runId) ?? findLeftovers(host, remains, { sampler, modules: state.modules, named });
    this.leftovers.set(runId, leftovers);
    const survivors = remains.filter(({ pid, stat }) => kill(host, pid, stat.startMs).result !== "gone").map(toProgram);
    if (survivors.length > 0) return { survivors, removed: [] };
    const removed = removeLeftovers(host, leftovers);
    this.forget(runId);
    return { survivors, removed };
  }

  /** Lets go of the aborts that were given up. */
  keepOnly(runIds: { has(id: string): boolean }): void {
    for (const id of this.leftovers.keys()) if (!runIds.has(id)) this.forget(id);
  }

  private forget(runId: string): void {
    for (const { parent } of this.leftovers.get(runId) ?? []) parent.release();
    this.leftovers.delete(runId);
  }
}
