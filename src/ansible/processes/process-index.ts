import { isAlive, ProcessTable, type RefreshPlan } from "../../linux/caches/process-table.ts";
import { attempt, unlessGoneOrDenied } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";
import { printable } from "../../linux/printable.ts";
import { readTargets } from "../../linux/proc/descriptors.ts";
import { Interpreters } from "../python/interpreters.ts";
import { describeCommand, type Proc, TASK_KINDS, type Table } from "./command-line.ts";
import { hasKind, isPlaybook, isRunner, isRunnerOrPlaybook } from "./roles.ts";

const RUN_KINDS = new Set(["runner", "job_runner", "playbook"]);
/** How many zombies and orphans each scan rereads. With more than this, their count may lag. */
const MAX_REREAD = 32;

/** The process table, an index of Ansible's processes in it, and the scope that --root-pid sets. */
export class ProcessIndex {
  readonly table: Table;
  /** Live processes with the argv of a runner, playbook, worker, wrapper or module, in scope or not. */
  readonly ansible = new Set<Proc>();
  /** The subsets of `ansible`: runners and playbooks, and wrappers and modules. */
  readonly runnersAndPlaybooks = new Set<Proc>();
  readonly tasks = new Set<Proc>();
  readonly operators = new Set<Proc>();
  /** Live turbo servers and ssh masters. */
  readonly helpers = new Set<Proc>();
  /** Goes up when a process comes, goes or changes its program. */
  changes = 0;
  root: Proc | undefined;
  private readonly zombiesAndOrphans = new Set<Proc>();
  private readonly adopted = new WeakSet<Proc>();
  private readonly interpreters: Interpreters;
  private isRootResolved = false;

  constructor(
    private readonly host: Host,
    readonly rootPid: number | undefined,
    onError: (error: unknown) => void,
  ) {
    const onChange = (process: Proc): void => this.index(process);
    this.interpreters = new Interpreters(host);
    this.table = new ProcessTable(host, { describe: (argv, pid) => this.describe(argv, pid), onChange, onError });
  }

  describe(argv: readonly string[], pid: number): Proc["command"] {
    if (pid === this.host.self.pid) return { kind: "watchdog" };
    return describeCommand(argv, {
      isPython: () => this.interpreters.isPython(pid),
      isOwnScript: (script) => this.isOwnScript(pid, script),
    });
  }

  /** Reads new processes, and rereads those in the plan. */
  refresh(plan: RefreshPlan<Proc>, elapsedMs: number): void {
    this.table.refresh({ ...plan, reread: [...this.zombiesAndOrphans, ...this.helpers, ...plan.reread] }, elapsedMs);
    if (this.rootPid === undefined || this.isRootResolved) return;
    this.root = this.table.get(this.rootPid);
    // The root is resolved once, unless the read failed: a process that reuses the pid later is not the root.
    this.isRootResolved = this.root !== undefined || !this.host.exists(`/proc/${this.rootPid}`);
    if (this.root) this.adopt(this.root);
  }

  /** A process stays in scope for good, even after it loses the parent that linked it to the root. */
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

  /** Whether a process starts a run: a runner, or a playbook that is not part of a larger run. */
  isRunRoot(process: Proc): boolean {
    if (!isRunnerOrPlaybook(process) || !this.inScope(process)) return false;
    if (hasKind(process, "job_runner")) return this.hasJob(process);
    if (isRunner(process)) return true;
    return !this.ancestors(process).some((ancestor) => isRunnerOrPlaybook(ancestor) && this.inScope(ancestor));
  }

  isPython({ pid }: Proc): boolean {
    return attempt(() => this.interpreters.isPython(pid)) === true;
  }

  private isOwnScript(pid: number, script: string): boolean {
    const idOf = (path: string): string | undefined =>
      unlessGoneOrDenied(() => this.host.stat(path, { followLink: true }))?.id;
    const id = idOf(`/proc/${pid}/${script.startsWith("/") ? "root" : "cwd/"}${script}`);
    return id !== undefined && id === idOf(this.host.self.script);
  }

  /** A job's worker waits on stdin until the job arrives, and then starts the job's program on a terminal of its own. */
  private hasJob(worker: Proc): boolean {
    if (this.table.children(worker).size === 0) return false;
    if (this.table.subtree(worker).some(isPlaybook)) return true;
    const targets = attempt(() => readTargets(this.host, worker.pid)) ?? new Map();
    return [...targets.values()].some((target) => target?.endsWith("/ptmx"));
  }

  private index(process: Proc): void {
    this.changes++;
    const command = isAlive(process) ? process.command : undefined;
    const include = (set: Set<Proc>, belongs: boolean): unknown => (belongs ? set.add(process) : set.delete(process));
    const [ofRun, ofTask] = [RUN_KINDS.has(command?.kind ?? ""), TASK_KINDS.has(command?.kind ?? "")];
    include(this.ansible, ofRun || ofTask);
    include(this.runnersAndPlaybooks, ofRun && isRunnerOrPlaybook(process));
    include(this.tasks, ofTask);
    include(this.operators, command?.kind === "operator" && !process.stat.forked);
    include(this.helpers, command?.kind === "helper" && command.type !== "resource_tracker");
    const isZombieOrOrphan = process.reparented || !isAlive(process);
    if (process.gone) this.zombiesAndOrphans.delete(process);
    else if (isZombieOrOrphan && this.zombiesAndOrphans.size < MAX_REREAD) this.zombiesAndOrphans.add(process);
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

/** Names a process by its comm, never by argv, which can hold secrets. */
export function toProgram(process: Proc): Program {
  // The kernel keeps only the first 15 characters of a name.
  const name = process.stat.comm === "ansible-invento" ? "ansible-inventory" : printable(process.stat.comm);
  return { pid: process.pid, name };
}
