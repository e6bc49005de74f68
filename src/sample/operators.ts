import type { Proc, Table } from "../ansible/command.ts";
import { hasKind, isRunner } from "../ansible/roles.ts";
import { kindKey } from "../ansible/runner.ts";
import { readSlots } from "../ansible/slots.ts";
import type { Host } from "../host/host.ts";
import type { Operator, OperatorSample } from "../operators/operator.ts";
import { Cgroup } from "../proc/cgroup.ts";
import { isAlive } from "../proc/table.ts";
import { isPause } from "./inventory.ts";
import type { RunTree } from "./run-trees.ts";

const MAX_KINDS = 100;
/** Each holds two descriptors. A pod has one. */
const MAX_OPERATORS = 8;

interface Found {
  process: Proc;
  named: boolean;
  cgroup: Cgroup;
  slots: ReadonlyMap<string, number>;
  limitBytes: number | undefined;
  /** A step has seen it, so its absence from the state means that it has been let go. */
  sampled: boolean;
}

/** Finds the operator by its runners, and reads its cgroup. */
export class OperatorReader {
  hasSeenAny = false;
  private readonly found = new Map<string, Found>();
  private readonly operators = new WeakMap<RunTree, Proc | undefined>();

  constructor(
    private readonly host: Host,
    private readonly table: Table,
  ) {}

  processes(): Proc[] {
    return [...this.found.values()].map(({ process }) => process);
  }

  /** The parent that its runner had when we first saw it. */
  of(tree: RunTree): Proc | undefined {
    if (!this.operators.has(tree)) this.operators.set(tree, this.add(tree));
    return this.operators.get(tree);
  }

  read(known: ReadonlyMap<string, Operator>): OperatorSample[] {
    for (const [id, { cgroup, sampled, process }] of this.found) {
      if (!sampled || known.has(id) || isAlive(process)) continue;
      cgroup.release();
      this.found.delete(id);
    }
    return [...this.found.values()].map((found) => {
      const { process, named, cgroup, slots } = found;
      const oomKills = cgroup.oomKills();
      // The limit can be changed in place, and matters only when it is hit.
      if (oomKills !== known.get(process.id)?.oomKills) found.limitBytes = cgroup.limitBytes() ?? found.limitBytes;
      found.sampled = true;
      const { id, pid } = process;
      return {
        id,
        pid,
        alive: isAlive(process),
        named,
        slots,
        oomKills,
        limitBytes: found.limitBytes,
        cpuPeriods: cgroup.cpuPeriods(),
      };
    });
  }

  private add({ root, resource }: RunTree): Proc | undefined {
    const process = resource && isRunner(root) ? this.table.parent(root) : undefined;
    if (!resource || !process || isPause(process)) return undefined;
    if (!this.found.has(process.id) && this.found.size >= MAX_OPERATORS) return undefined;
    const found = this.found.get(process.id) ?? {
      process,
      named: hasKind(process, "operator"),
      cgroup: new Cgroup(this.host, process.pid),
      slots: new Map(),
      limitBytes: undefined,
      sampled: false,
    };
    this.found.set(process.id, found);
    this.hasSeenAny = true;
    const kind = kindKey(resource);
    const slots =
      found.slots.has(kind) || found.slots.size >= MAX_KINDS ? undefined : readSlots(this.host, process.pid, resource);
    if (slots !== undefined) found.slots = new Map([...found.slots, [kind, slots]]);
    return process;
  }
}
