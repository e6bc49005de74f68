import type { Proc, Table } from "../../ansible/processes/command-line.ts";
import { isPause } from "../../ansible/processes/process-index.ts";
import { hasKind, isRunner } from "../../ansible/processes/roles.ts";
import type { RunTree } from "../../ansible/processes/run-trees.ts";
import { kindKey } from "../../ansible/resource.ts";
import { isAlive } from "../../linux/caches/process-table.ts";
import type { Host } from "../../linux/host.ts";
import { Cgroup } from "../../linux/proc/cgroup.ts";
import type { Operator, OperatorSample } from "./operator.ts";
import { readSlots } from "./slots.ts";

const MAX_KINDS = 100;
/** Each operator costs two open descriptors, and a pod normally has only one operator. */
const MAX_OPERATORS = 8;

interface FoundOperator {
  process: Proc;
  isAnsibleOperator: boolean;
  cgroup: Cgroup;
  slots: ReadonlyMap<string, number>;
  limitBytes: number | undefined;
  /** The operator has been in a sample, so its absence from the state means that its death was handled. */
  sampled: boolean;
}

/** Finds the operator by its runners, and reads its cgroup. */
export class OperatorReader {
  hasSeenAny = false;
  private readonly found = new Map<string, FoundOperator>();
  private readonly operatorByRun = new WeakMap<RunTree, Proc | undefined>();

  constructor(
    private readonly host: Host,
    private readonly table: Table,
  ) {}

  processes(): Proc[] {
    return [...this.found.values()].map(({ process }) => process);
  }

  /** The operator of a run: the parent that the runner had when it was first seen. */
  of(tree: RunTree): Proc | undefined {
    if (!this.operatorByRun.has(tree)) this.operatorByRun.set(tree, this.add(tree));
    return this.operatorByRun.get(tree);
  }

  read(known: ReadonlyMap<string, Operator>): OperatorSample[] {
    for (const [id, { cgroup, sampled, process }] of this.found) {
      if (!sampled || known.has(id) || isAlive(process)) continue;
      cgroup.release();
      this.found.delete(id);
    }
    return [...this.found.values()].map((found) => {
      const { process, isAnsibleOperator, cgroup, slots } = found;
      const { id, pid } = process;
      const oomKills = cgroup.oomKills();
      // The memory limit can be changed in place, and matters only when it is hit.
      if (oomKills !== known.get(id)?.oomKills) found.limitBytes = cgroup.limitBytes() ?? found.limitBytes;
      found.sampled = true;
      const cgroupReadings = { oomKills, limitBytes: found.limitBytes, cpuPeriods: cgroup.cpuPeriods() };
      return { id, pid, alive: isAlive(process), isAnsibleOperator, slots, ...cgroupReadings };
    });
  }

  private add({ root, resource }: RunTree): Proc | undefined {
    const process = resource && isRunner(root) ? this.table.parent(root) : undefined;
    if (!resource || !process || isPause(process)) return undefined;
    if (!this.found.has(process.id) && this.found.size >= MAX_OPERATORS) return undefined;
    const found = this.found.get(process.id) ?? {
      process,
      isAnsibleOperator: hasKind(process, "operator"),
      cgroup: new Cgroup(this.host, process.pid),
      slots: new Map(),
      limitBytes: undefined,
      sampled: false,
    };
    this.found.set(process.id, found);
    this.hasSeenAny = true;
    const kind = kindKey(resource);
    if (found.slots.has(kind) || found.slots.size >= MAX_KINDS) return process;
    const slots = readSlots(this.host, process.pid, resource);
    if (slots !== undefined) found.slots = new Map([...found.slots, [kind, slots]]);
    return process;
  }
}
