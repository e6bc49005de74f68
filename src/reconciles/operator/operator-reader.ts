import type { Proc } from "../../ansible/processes/command-line.ts";
import { isPause, type ProcessIndex } from "../../ansible/processes/process-index.ts";
import { hasKind, isRunner } from "../../ansible/processes/roles.ts";
import type { RunTree } from "../../ansible/processes/run-trees.ts";
import { kindKey } from "../../ansible/resource.ts";
import { isAlive } from "../../linux/caches/process-table.ts";
import { attempt } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";
import { printableBytes } from "../../linux/printable.ts";
import { Cgroup } from "../../linux/proc/cgroup.ts";
import { readBootWallMs } from "../../linux/proc/clock.ts";
import { readVariables } from "../../linux/proc/process.ts";
import type { Operator, OperatorSample } from "./operator.ts";
import { readSlots } from "./slots.ts";

const MAX_KINDS = 100;
/** Each operator costs two open descriptors, and a pod normally has only one operator. */
const MAX_OPERATORS = 8;

interface FoundOperator {
  process: Proc;
  isAnsibleOperator: boolean;
  isJobWorker: boolean;
  startedWallMs: number;
  namespaces: string[] | undefined;
  cgroup: Cgroup;
  slots: ReadonlyMap<string, number>;
  limitBytes: number | undefined;
  /** The operator has been in a sample, so its absence from the state means that its death was handled. */
  sampled: boolean;
}

/** Finds the operator by its name or by its runners, and reads its settings and its cgroup. */
export class OperatorReader {
  hasSeenAny = false;
  private readonly found = new Map<string, FoundOperator>();
  private readonly operatorByRun = new WeakMap<RunTree, Proc | undefined>();

  constructor(
    private readonly host: Host,
    private readonly processIndex: ProcessIndex,
  ) {}

  processes(): Proc[] {
    return [...this.found.values()].map(({ process }) => process);
  }

  /** An exit allocates no pid, so the process table of an idle pod would not notice it. The check is one system call. */
  hasLostAny(): boolean {
    for (const { process } of this.found.values()) if (!this.host.exists(`/proc/${process.pid}/root`)) return true;
    return false;
  }

  /** The operator of a run: the parent that the runner had when it was first seen, or else a job's worker. */
  of(tree: RunTree): Proc | undefined {
    if (!this.operatorByRun.has(tree)) this.operatorByRun.set(tree, this.addParentOf(tree));
    return this.operatorByRun.get(tree);
  }

  read(known: ReadonlyMap<string, Operator>): OperatorSample[] {
    for (const process of this.processIndex.operators) if (this.processIndex.inScope(process)) this.add(process);
    for (const [id, { cgroup, sampled, process }] of this.found) {
      if (!sampled || known.has(id) || isAlive(process)) continue;
      cgroup.release();
      this.found.delete(id);
    }
    return [...this.found.values()].map((found) => {
      const { process, isAnsibleOperator, isJobWorker, startedWallMs, namespaces, cgroup, slots } = found;
      const { id, pid } = process;
      const oomKills = cgroup.oomKills();
      // The memory limit can be changed in place, and matters only when it is hit.
      if (oomKills !== known.get(id)?.oomKills) found.limitBytes = cgroup.limitBytes() ?? found.limitBytes;
      found.sampled = true;
      const cgroupReadings = { oomKills, limitBytes: found.limitBytes, cpuPeriods: cgroup.cpuPeriods() };
      return {
        id,
        pid,
        alive: isAlive(process),
        isAnsibleOperator,
        isJobWorker,
        startedWallMs,
        childCpuMs: process.stat.childCpuMs,
        namespaces,
        slots,
        ...cgroupReadings,
      };
    });
  }

  private addParentOf({ root, resource }: RunTree): Proc | undefined {
    if (hasKind(root, "job_runner")) return this.add(root)?.process;
    const process = resource && isRunner(root) ? this.processIndex.table.parent(root) : undefined;
    const found = process && !isPause(process) ? this.add(process) : undefined;
    if (!resource || !found) return undefined;
    const kind = kindKey(resource);
    if (found.slots.has(kind) || found.slots.size >= MAX_KINDS) return process;
    const slots = readSlots(this.host, found.process.pid, resource);
    if (slots !== undefined) found.slots = new Map([...found.slots, [kind, slots]]);
    return process;
  }

  private add(process: Proc): FoundOperator | undefined {
    const { host } = this;
    if (this.found.has(process.id) || this.found.size >= MAX_OPERATORS) return this.found.get(process.id);
    const isAnsibleOperator = hasKind(process, "operator");
    const found = {
      process,
      isAnsibleOperator,
      isJobWorker: hasKind(process, "job_runner"),
      startedWallMs: readBootWallMs(host) + process.stat.startMs,
      namespaces: isAnsibleOperator ? attempt(() => readNamespaces(host, process.pid)) : undefined,
      cgroup: new Cgroup(host, process.pid),
      slots: new Map(),
      limitBytes: undefined,
      sampled: false,
    };
    this.found.set(process.id, found);
    this.hasSeenAny = true;
    return found;
  }
}

function readNamespaces(host: Host, pid: number): string[] {
  const [list = ""] = readVariables(host, pid, ["WATCH_NAMESPACE"]);
  return printableBytes(list)
    .split(",")
    .map((name) => name.trim())
    .filter(Boolean);
}
