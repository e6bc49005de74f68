import type { Proc, Table } from "./command.ts";
import type { Launches } from "./shell.ts";

// A process's role follows from its argv and its parents'. A fork has its parent's argv, and is never the same thing.

export function isRunner(process: Proc): boolean {
  return process.command?.kind === "runner" && !process.stat.forked;
}

export function isPlaybook(process: Proc): boolean {
  return process.command?.kind === "playbook" && !process.stat.forked;
}

export function leadsRun(process: Proc): boolean {
  return isRunner(process) || isPlaybook(process);
}

/** Also a worker that has outlived its playbook. */
export function isWorker(table: Table, process: Proc): boolean {
  if (process.command?.kind !== "playbook" || !process.stat.forked) return false;
  const parent = table.parent(process);
  return !parent || !hasKind(parent, "playbook") || isPlaybook(parent);
}

/** A process that runs a module's code, whoever started it and whether or not we may end it. */
export function runsModule(table: Table, process: Proc): boolean {
  if (process.stat.forked) return false;
  if (process.command?.kind === "module_file") return true;
  const parent = table.parent(process);
  return process.command?.kind === "bare_python" && launches(parent, "module_on_stdin");
}

function launches(shell: Proc | undefined, what: Launches): boolean {
  return shell?.command?.kind === "shell" && shell.command.launches === what;
}

export type Launch = "plain" | "pipelined" | "async";

/** How Ansible started this module. Undefined if anything but Ansible's own shells or wrappers stands above it. */
export function findLaunch(table: Table, module: Proc): Launch | undefined {
  const parent = table.parent(module);
  const grandparent = parent && table.parent(parent);
  if (!parent || !grandparent || module.stale || parent.stale || grandparent.stale) return undefined;
  const fromFile = hasKind(module, "module_file");
  if (hasKind(parent, "async_wrapper")) return fromFile && hasKind(grandparent, "async_wrapper") ? "async" : undefined;
  if (!launches(parent, fromFile ? "module_file" : "module_on_stdin")) return undefined;
  // There are two shells, or one where the outer shell replaces itself with the inner.
  const worker = launches(grandparent, "shell") ? table.parent(grandparent) : grandparent;
  if (!worker || worker.stale || !isWorker(table, worker)) return undefined;
  return fromFile ? "plain" : "pipelined";
}

export function hasKind(process: Proc | undefined, kind: NonNullable<Proc["command"]>["kind"]): boolean {
  return process?.command?.kind === kind;
}
