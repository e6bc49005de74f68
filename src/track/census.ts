import type { Proc } from "../ansible/command.ts";
import { hasKind, isWorker } from "../ansible/roles.ts";
import { isAlive } from "../proc/table.ts";
import type { Inventory } from "./inventory.ts";
import type { RunTracker } from "./runs.ts";

export interface Census {
  visible: number;
  zombies: number;
  orphans: number;
}

/** Kubernetes' own PID 1 in a pod with a shared process namespace; CRI-O calls it `pod`. */
export function isPause(process: Proc | undefined): boolean {
  return process?.pid === 1 && /^(pause|pod)$/.test(process.stat.comm);
}

/** Goes through the whole table, so it is taken on demand and not at each scan. */
export function takeCensus(inventory: Inventory, runs: RunTracker): Census {
  const { table } = inventory;
  const isOrphan = (process: Proc): boolean => {
    // These detach by design.
    if (hasKind(process, "async_wrapper") || hasKind(process, "helper")) return false;
    const parent = table.parent(process);
    if (isPause(parent) || (process.reparented && runs.runOf(process))) return true;
    return isWorker(table, process) && !hasKind(parent, "playbook");
  };
  const census = { visible: 0, zombies: 0, orphans: 0 };
  for (const other of table.all()) {
    if (other.pid === 1 || other.pid === process.pid) continue;
    census.visible++;
    if (!isAlive(other)) census.zombies += Number(inventory.inScope(other));
    else if (isOrphan(other)) census.orphans += Number(inventory.inScope(other));
  }
  return census;
}
