import { existsSync } from "node:fs";
import { describeCommand, type Proc, type Table } from "../ansible/command.ts";
import { isRunner, leadsRun, runsModule } from "../ansible/roles.ts";
import { isAlive, ProcessTable } from "../proc/table.ts";

const ANSIBLE_KINDS = new Set(["runner", "playbook", "async_wrapper", "module_file", "bare_python"]);
/** So many zombies and orphans are followed closely; of a larger pile, the count may lag. */
const MAX_LINGERING = 32;

/** The process table, an index of Ansible's processes in it, and which processes are ours to watch. */
export class Inventory {
  readonly table: Table;
  /** Live processes with the argv of a runner, playbook, worker, wrapper or module, in scope or not. */
  readonly ansible = new Set<Proc>();
  /** Goes up when a process comes, goes or changes its program. */
  changes = 0;
  private readonly lingering = new Set<Proc>();
  private readonly adopted = new WeakSet<Proc>();
  private rootProcess: Proc | undefined;
  private rootSettled = false;

  constructor(
    readonly rootPid: number | undefined,
    onError: (error: unknown) => void,
  ) {
    this.table = new ProcessTable({ describe: describeCommand, onChange: (process) => this.index(process), onError });
  }

  get root(): Proc | undefined {
    return this.rootProcess;
  }

  refresh(pinned: Proc[], elapsedMs: number): void {
    this.table.refresh([...this.ansible, ...this.lingering, ...pinned], elapsedMs);
    if (this.rootPid === undefined || this.rootSettled) return;
    this.rootProcess = this.table.get(this.rootPid);
    // Settled once, unless the read failed: a process that takes over the pid later is not the root.
    this.rootSettled = this.rootProcess !== undefined || !existsSync(`/proc/${this.rootPid}`);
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

  modules(): Proc[] {
    return [...this.ansible].filter((process) => runsModule(this.table, process));
  }

  /** Each runner, and each playbook that is not part of a larger run. */
  runRoots(): Proc[] {
    const enclosed = (process: Proc): boolean =>
      this.ancestors(process).some((ancestor) => leadsRun(ancestor) && this.inScope(ancestor));
    return [...this.ansible].filter(
      (process) => leadsRun(process) && this.inScope(process) && (isRunner(process) || !enclosed(process)),
    );
  }

  private index(process: Proc): void {
    this.changes++;
    if (isAlive(process) && ANSIBLE_KINDS.has(process.command?.kind ?? "")) this.ansible.add(process);
    else this.ansible.delete(process);
    if (process.gone) this.lingering.delete(process);
    else if ((process.reparented || !isAlive(process)) && this.lingering.size < MAX_LINGERING) {
      this.lingering.add(process);
    }
  }
}
