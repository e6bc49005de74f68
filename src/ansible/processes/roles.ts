import type { Proc, Table } from "./command-line.ts";
import type { Launches } from "./shell.ts";

// A process's role follows from its argv and its ancestors'. A fork has its parent's argv, but never its role.

/** How many shims, scripts that start Python as their child, may stand between Ansible's shell and a module. */
const MAX_SHIMS = 4;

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
export function isWorker(table: Table, process: Proc): boolean {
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

/** Whether a process may run a module's code, whoever started it and whether or not the watchdog may end it. */
export function mayRunModule(table: Table, process: Proc): boolean {
  if (process.stat.forked) return false;
  if (hasKind(process, "module_file")) return true;
  if (!hasKind(process, "bare_python")) return false;
  return hasAnsibleShell(table, process) || findLaunch(table, process) !== undefined;
}

/** Whether the script of the module's shell ends in `&& sleep 0`, Ansible's mark before ansible-core 2.21. */
export function hasAnsibleShell(table: Table, module: Proc): boolean {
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
export function findLaunch(table: Table, module: Proc): LaunchChain | undefined {
  const parentOf = (process: Proc | undefined): Proc | undefined =>
    process && !process.stale ? table.parent(process) : undefined;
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
  if (!reader || reader.stale || !isWorker(table, reader)) return undefined;
  if (command?.kind !== "module_file") return { launch: "pipelined", reader, shim };
  // `raw` can run a wrapper's copy, but not from this task's own directory.
  const isFromTaskDirectory = hasAnsibleShell(table, module) || command.workerPid === reader.pid;
  return isFromTaskDirectory ? { launch: "plain", reader, shim } : undefined;
}

export function hasKind(process: Proc | undefined, kind: NonNullable<Proc["command"]>["kind"]): boolean {
  return process?.command?.kind === kind;
}
