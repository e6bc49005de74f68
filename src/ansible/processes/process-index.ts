import { isAlive, ProcessTable, type RefreshPlan } from "../../linux/caches/process-table.ts";
import type { Host } from "../../linux/host.ts";
import { printable } from "../../linux/printable.ts";
import { Interpreters } from "../python/interpreters.ts";
import { describeCommand, type Proc, TASK_KINDS, type Table } from "./command-line.ts";
import { hasKind, isPlaybook, isRunner, isRunnerOrPlaybook } from "./roles.ts";

const RUN_KINDS = new Set(["runner", "job_runner", "playbook"]);
/** So many zombies and orphans are followed closely; of a larger pile, the count may lag. */
const MAX_LINGERING = 32;

/** The process table, an index of Ansible's processes in it, and which processes are ours to watch. */
export class ProcessIndex {
  readonly table: Table;
  /** Live processes with the argv of a runner, playbook, worker, wrapper or module, in scope or not. */
  readonly ansible = new Set<Proc>();
  /** Those of them that lead a run, and the wrappers and modules. */
  readonly runnersAndPlaybooks = new Set<Proc>();
  readonly tasks = new Set<Proc>();
  readonly operators = new Set<Proc>();
  /** Live turbo servers and ssh masters. */
  readonly helpers = new Set<Proc>();
  /** Goes up when a process comes, goes or changes its program. */
  changes = 0;
  private readonly lingering = new Set<Proc>();
  private readonly adopted = new WeakSet<Proc>();
  private readonly interpreters: Interpreters;
  private rootProcess: Proc | undefined;
  private rootSettled = false;

  constructor(
    private readonly host: Host,
    readonly rootPid: number | undefined,
    onError: (error: unknown) => void,
  ) {
    const onChange = (process: Proc): void => this.index(process);
    this.interpreters = new Interpreters(host);
    this.table = new ProcessTable(host, { describe: (argv, pid) => this.describe(argv, pid), onChange, onError });
  }

  get root(): Proc | undefined {
    return this.rootProcess;
  }

  describe(argv: readonly string[], pid: number): Proc["command"] {
    return describeCommand(argv, () => this.interpreters.isPython(pid));
  }

  /** Reads what is new, and again what is in focus. */
  refresh(focus: RefreshPlan<Proc>, elapsedMs: number): void {
    this.table.refresh({ ...focus, again: [...this.lingering, ...this.helpers, ...focus.again] }, elapsedMs);
    if (this.rootPid === undefined || this.rootSettled) return;
    this.rootProcess = this.table.get(this.rootPid);
    // Settled once, unless the read failed: a process that takes over the pid later is not the root.
    this.rootSettled = this.rootProcess !== undefined || !this.host.exists(`/proc/${this.rootPid}`);
    if (this.rootProcess) this.adopt(this.rootProcess);
  }

  /** Once in scope, always: a process that loses its parent is still the root's doing. */
  inScope(process: Proc): boolean {
    if (this.rootPid === undefined || this.adopted.has(process)) return true;
    if (!this.ancestors(process).some((ancestor) => this.adopted.has(ancestor))) return false;
    this.adopt(process);
    return true;
  }

  adopt(process: Proc): void {
    this.adopted.add(process);
  }

  /** Nearest first. */
  ancestors(process: Proc): Proc[] {
    const found: Proc[] = [];
    for (let next = this.table.parent(process); next && !found.includes(next); next = this.table.parent(next)) {
      found.push(next);
    }
    return found;
  }

  /** Whether it starts a run: a runner, or a playbook that is not part of a larger run. */
  isRunRoot(process: Proc): boolean {
    if (!isRunnerOrPlaybook(process) || !this.inScope(process)) return false;
    // It waits on stdin until its job arrives.
    if (hasKind(process, "job_runner")) return this.table.subtree(process).some(isPlaybook);
    return (
      isRunner(process) || !this.ancestors(process).some((above) => isRunnerOrPlaybook(above) && this.inScope(above))
    );
  }

  private index(process: Proc): void {
    this.changes++;
    const command = isAlive(process) ? process.command : undefined;
    const file = (set: Set<Proc>, belongs: boolean): unknown => (belongs ? set.add(process) : set.delete(process));
    const [ofRun, ofTask] = [RUN_KINDS.has(command?.kind ?? ""), TASK_KINDS.has(command?.kind ?? "")];
    file(this.ansible, ofRun || ofTask);
    file(this.runnersAndPlaybooks, ofRun && isRunnerOrPlaybook(process));
    file(this.tasks, ofTask);
    file(this.operators, command?.kind === "operator");
    file(this.helpers, command?.kind === "helper" && command.type !== "resource_tracker");
    if (process.gone) this.lingering.delete(process);
    else if ((process.reparented || !isAlive(process)) && this.lingering.size < MAX_LINGERING) {
      this.lingering.add(process);
    }
  }
}

/** Kubernetes' own PID 1 in a pod with a shared process namespace; CRI-O calls it `pod`. */
export function isPause(process: Proc | undefined): boolean {
  return process?.pid === 1 && /^(pause|pod)$/.test(process.stat.comm);
}

export interface Program {
  pid: number;
  name: string;
}

/** By comm, never by argv, which can hold secrets. */
export function toProgram(process: Proc): Program {
  return { pid: process.pid, name: printable(process.stat.comm) };
}
