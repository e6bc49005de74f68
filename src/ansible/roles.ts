import { resolve } from "node:path";
import { attempt, errnoError, type Files, type Host, unlessGoneOrDenied } from "../linux/host.ts";
import { holdsPipe, readCwd, readMainThreadIo, readPipe, readVariables, resolveInRoot, rootOf } from "../linux/proc.ts";
import type { Launches } from "./command-line.ts";
import type { Proc, ProcessTable } from "./process-table.ts";

// What a process is to the watchdog: its role in Ansible, and whether it is under --root-pid.
// A role follows from the process's argv and its ancestors'. A fork has its parent's argv, but never its role.

/** How many shims, scripts that start Python as their child, may stand between Ansible's shell and a module. */
export const MAX_SHIMS = 4;

export function isRunner(process: Proc): boolean {
  return (hasKind(process, "runner") || hasKind(process, "job_runner")) && !process.stat.forked;
}

export function isPlaybook(process: Proc): boolean {
  return hasKind(process, "playbook") && !process.stat.forked;
}

export function isRunnerOrPlaybook(process: Proc): boolean {
  return isRunner(process) || isPlaybook(process);
}

/** A worker is a direct fork of a playbook, and remains one if it outlives the playbook. */
export function isWorker(table: ProcessTable, process: Proc): boolean {
  if (!hasKind(process, "playbook") || !process.stat.forked) return false;
  const parent = table.parent(process);
  return !parent || !hasKind(parent, "playbook") || isPlaybook(parent);
}

/**
 * Python's multiprocessing starts a resource tracker and a forkserver, which do no work and exit after their parent.
 * A fork of the forkserver is one of a pool's processes, and does work.
 */
export function isPoolHelper({ command, stat }: Proc): boolean {
  if (command?.kind === "forkserver") return !stat.forked;
  return command?.kind === "helper" && command.type === "resource_tracker";
}

/** A turbo server or an ssh master, which outlives its run by design. */
export function isSharedHelper({ command }: Proc): boolean {
  return command?.kind === "helper" && command.type !== "resource_tracker";
}

/** Kubernetes' own PID 1 in a pod with a shared process namespace; CRI-O calls it `pod`. */
export function isPause(process: Proc | undefined): boolean {
  return process?.pid === 1 && /^(pause|pod)$/.test(process.stat.comm);
}

/** Whether a process may run a module's code, whoever started it and whether or not the watchdog may end it. */
export function mayRunModule(table: ProcessTable, process: Proc): boolean {
  if (process.stat.forked) return false;
  if (hasKind(process, "module_file")) return true;
  if (!hasKind(process, "bare_python")) return false;
  return hasAnsibleShell(table, process) || findLaunch(table, process) !== undefined;
}

/** Whether the argv of a process, or of its shell, is that of a module. */
export function looksLikeModule(table: ProcessTable, process: Proc): boolean {
  if (process.stat.forked) return false;
  return hasKind(process, "module_file") || (hasKind(process, "bare_python") && hasAnsibleShell(table, process));
}

/** A pipelined module has no name. */
export function moduleName({ command }: Proc): string | undefined {
  return command?.kind === "module_file" ? command.name : undefined;
}

export function moduleLabel(process: Proc): string {
  return moduleName(process) ?? "unknown";
}

/** Whether the script of the module's shell ends in `&& sleep 0`, Ansible's mark before ansible-core 2.21. */
function hasAnsibleShell(table: ProcessTable, module: Proc): boolean {
  const parent = table.parent(module);
  return launches(parent, launchedAs(module)) && parent?.command?.kind === "shell" && parent.command.marked;
}

function launches(shell: Proc | undefined, what: Launches): boolean {
  return shell?.command?.kind === "shell" && shell.command.launches === what;
}

function launchedAs(module: Proc): Launches {
  return hasKind(module, "module_file") ? "module_file" : "module_on_stdin";
}

export type Launch = "plain" | "pipelined" | "async";

export interface LaunchChain {
  launch: Launch;
  /** The worker or async wrapper that reads the module's output. */
  reader: Proc;
  /** What Ansible started as the interpreter, if that is a shim which has started the module as its child. */
  shim: Proc | undefined;
}

/** How Ansible started a module. Undefined if anything but shims and Ansible's shells or wrappers is in between. */
export function findLaunch(table: ProcessTable, module: Proc): LaunchChain | undefined {
  const parentOf = (process: Proc | undefined): Proc | undefined => process && table.parent(process);
  let shim: Proc | undefined;
  let parent = parentOf(module);
  for (let depth = 0; parent && parent.command === undefined && depth < MAX_SHIMS; depth++) {
    [shim, parent] = [parent, parentOf(parent)];
  }
  const { command } = module;
  if (parent && hasKind(parent, "async_wrapper")) {
    const isJob = command?.kind === "module_file" && hasKind(parentOf(parent), "async_wrapper");
    return isJob ? { launch: "async", reader: parent, shim } : undefined;
  }
  // There are two shells, but bash replaces itself with its last command.
  const outer = launches(parent, launchedAs(module)) ? parentOf(parent) : parent;
  const reader = launches(outer, "shell") ? parentOf(outer) : outer;
  if (!reader || !isWorker(table, reader)) return undefined;
  if (command?.kind !== "module_file") return { launch: "pipelined", reader, shim };
  // `raw` can run a wrapper's copy, but not from this task's own directory.
  const isFromTaskDirectory = hasAnsibleShell(table, module) || command.workerPid === reader.pid;
  return isFromTaskDirectory ? { launch: "plain", reader, shim } : undefined;
}

export function hasKind(process: Proc | undefined, kind: NonNullable<Proc["command"]>["kind"]): boolean {
  return process?.command?.kind === kind;
}

/** The artifacts directory of a process's run. The runner exports this variable, and its descendants inherit it. */
export function readArtifactsVariable(host: Files, pid: number): string | undefined {
  return attempt(() => readArtifactsVariableOrThrow(host, pid));
}

export function readArtifactsVariableOrThrow(host: Files, pid: number): string | undefined {
  return unlessGoneOrDenied(() => readVariables(host, pid, ["AWX_ISOLATED_DATA_DIR"])[0]);
}

/** The task's arguments, which can hold secrets, follow within 5 kB, so no more of a wrapper is read. */
const HEAD_BYTES = 256;
/** A wrapper carries a zip of the module and its utilities, and the smallest is twice this. */
const MIN_WRAPPER_BYTES = 48 * 1024;

/** Whether the script is an AnsiballZ wrapper, the only kind of module that keeps a payload directory. */
export function isWrapperScript(host: Files, pid: number, script: string): boolean {
  const path = resolveInRoot(host, rootOf(pid), script.startsWith("/") ? script : resolve(readCwd(host, pid), script));
  if (path === undefined) throw errnoError("ENOENT", "the script is gone");
  return host.withFile(path, (file) => file.read(0, HEAD_BYTES).includes("_ANSIBALLZ_WRAPPER"));
}

/**
 * Whether a bare Python was started as Ansible starts a pipelined module: through a shell, by a worker that has
 * written as much as a wrapper. bash leaves no process behind, only the variable `_`.
 */
export function wasPipelined(host: Files, module: Proc, { reader: { pid: workerPid }, shim }: LaunchChain): boolean {
  if (readMainThreadIo(host, workerPid).writtenBytes < MIN_WRAPPER_BYTES) return false;
  const hasShell = (shim ?? module).stat.ppid !== workerPid;
  if (hasShell) return true;
  const [command] = readVariables(host, module.pid, ["_"]);
  return command !== undefined && command !== readVariables(host, workerPid, ["_"])[0];
}

/** Whether a shim has passed Ansible's pipes on to the module. A shim that collects output may drop it after a kill. */
export function shimPassesPipes(host: Files, pid: number, { launch, reader, shim }: LaunchChain): boolean {
  if (!shim) return true;
  const stdin = readPipe(host, pid, 0);
  const isFedByAnsible = stdin !== undefined && stdin === readPipe(host, shim.pid, 0);
  return (launch !== "pipelined" || isFedByAnsible) && holdsPipe(host, reader.pid, readPipe(host, pid, 1));
}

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
