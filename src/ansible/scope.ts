import type { Host } from "../linux/host.ts";
import type { Proc, ProcessTable } from "./process-table.ts";
import { hasKind, isWorker, readArtifactsVariable } from "./roles.ts";

const MAX_MARKS = 5000;

/** Which processes --root-pid lets the watchdog see. */
export class Scope {
  private rootId: string | undefined;
  /** Marks of what has been under the root, least recently seen first: process ids, workers' pids, artifacts paths. */
  private readonly marks = new Set<string | number>();

  constructor(
    private readonly host: Host,
    readonly rootPid: number | undefined,
  ) {}

  /** The root is resolved once: a process that reuses its pid later is not the root. */
  findRoot(table: ProcessTable): Proc | undefined {
    if (this.rootPid === undefined) return undefined;
    this.rootId ??= table.get(this.rootPid)?.id ?? "gone";
    return table.findAlive({ pid: this.rootPid, id: this.rootId });
  }

  /** A process that has been asked about stays in scope when it loses the parent that linked it to the root. */
  includes(table: ProcessTable, process: Proc): boolean {
    if (this.rootPid === undefined) return true;
    const root = this.findRoot(table);
    const isInside = (one: Proc): boolean => one === root || this.marks.has(one.id) || this.hasDetached(one);
    if (![process, ...table.ancestors(process)].some(isInside)) {
      // This process may have reused the pid of a worker under the root, whose mark would bring its async jobs into scope.
      this.marks.delete(process.pid);
      return false;
    }
    this.mark(process.id);
    if (isWorker(table, process)) this.mark(process.pid);
    if (hasKind(process, "playbook")) this.mark(readArtifactsVariable(this.host, process.pid));
    return true;
  }

  /** An async job or a helper detaches at once, and is known by its run's artifacts path or by its worker's pid. */
  private hasDetached({ pid, command }: Proc): boolean {
    if (command?.kind !== "async_wrapper" && command?.kind !== "helper") return false;
    const workerPid = command.kind === "async_wrapper" ? command.workerPid : undefined;
    return this.marks.has(readArtifactsVariable(this.host, pid) ?? workerPid ?? "");
  }

  private mark(mark: string | number | undefined): void {
    if (mark === undefined) return;
    this.marks.delete(mark);
    this.marks.add(mark);
    const [oldest = ""] = this.marks;
    if (this.marks.size > MAX_MARKS) this.marks.delete(oldest);
  }
}
