import { basename, dirname } from "node:path";
import { type Proc, ProcessTable } from "../ansible/process-table.ts";
import { hasKind, isPlaybook } from "../ansible/roles.ts";
import type { Stack } from "../ansible/stack.ts";
import { type Candidate, Listings, mayBelongTo, PayloadCandidates } from "../hangs/payload.ts";
import { attempt, type HeldDirectory, type Host } from "../linux/host.ts";
import { readDescriptors, readVariables, resolveInRoot, rootOf } from "../linux/proc.ts";
import { readListeningPaths } from "../linux/sockets.ts";
import { FILE_TIME_SLACK_MS, readBootWallMs } from "../linux/time.ts";

// Finds the temporary directories that an aborted run would have removed itself, if they are surely its own.

export interface Leftover {
  /** Held open, since the path through /proc disappears with the run's processes. */
  parent: HeldDirectory;
  name: string;
}

export interface RunModule {
  process: Proc;
  stack: Stack | undefined;
  /** The module is known not to have got as far as its result. */
  isAtWork: boolean;
}

export function findLeftovers(
  host: Host,
  table: ProcessTable,
  processes: readonly Proc[],
  modules: readonly RunModule[],
): Leftover[] {
  const ofProcesses = processes.flatMap((process) => [
    ...(attempt(() => localDirectories(host, process)) ?? []),
    ...(attempt(() => socketDirectories(host, process)) ?? []),
    ...(attempt(() => taskDirectory(host, process, processes)) ?? []),
  ]);
  const outsiders = table.all().filter((other) => isPythonModule(other) && !processes.includes(other));
  const payloads = modules.flatMap((module) => attempt(() => payloadDirectory(host, module, outsiders)) ?? []);
  return [...new Set([...ofProcesses, ...payloads])].flatMap(
    (path) => attempt(() => ({ parent: host.hold(dirname(path)), name: basename(path) })) ?? [],
  );
}

export function isPythonModule(process: Proc): boolean {
  return hasKind(process, "module_file") || hasKind(process, "bare_python");
}

/** Returns the names of the directories that were removed. */
export function removeLeftovers(host: Host, directories: readonly Leftover[]): string[] {
  const remove = ({ parent, name }: Leftover): string => {
    host.removeTree(`${parent.path}/${name}`);
    return name;
  };
  return directories.flatMap((directory) => attempt(() => remove(directory)) ?? []);
}

/** A playbook's local temporary directory has its pid in the name. A location set in ansible.cfg is not found. */
function localDirectories(host: Host, playbook: Proc): string[] {
  if (!isPlaybook(playbook)) return [];
  const [local, ansibleHome, home = ""] = ["ANSIBLE_LOCAL_TEMP", "ANSIBLE_HOME", "HOME"].map(
    (name) => readVariables(host, playbook.pid, [name])[0],
  );
  const configured = (local ?? `${ansibleHome ?? "~/.ansible"}/tmp`).replace(/^~(?=\/)/, home);
  const parent = configured.startsWith("/") ? resolveInRoot(host, rootOf(playbook.pid), configured) : undefined;
  if (parent === undefined) return [];
  const pattern = new RegExp(`^ansible-local-${playbook.pid}[a-z0-9_]{8}$`);
  const startedMs = readBootWallMs(host) + playbook.stat.startMs - FILE_TIME_SLACK_MS;
  const paths = [...host.entries(parent)].filter((name) => pattern.test(name)).map((name) => `${parent}/${name}`);
  // Pods that share a home share pids too, so two matches say nothing.
  const createdSinceStart = paths.filter((path) => (host.stat(path)?.ctimeMs ?? 0) >= startedMs);
  return createdSinceStart.length === 1 ? createdSinceStart : [];
}

/** From ansible-core 2.22 on, a playbook listens on a socket in a directory that Python's multiprocessing makes for it. */
function socketDirectories(host: Host, playbook: Proc): string[] {
  if (!isPlaybook(playbook)) return [];
  const inodes = readDescriptors(host, playbook.pid, "socket").map(({ inode }) => inode);
  return readListeningPaths(host, playbook.pid, inodes).flatMap((path) => {
    const directory = dirname(path);
    if (!/\/pymp-\w{8}$/.test(directory)) return [];
    const parent = resolveInRoot(host, rootOf(playbook.pid), dirname(directory));
    return parent === undefined ? [] : `${parent}/${basename(directory)}`;
  });
}

/** The directory of a module's file is named after its worker. */
function taskDirectory(host: Host, { pid, command }: Proc, processes: readonly Proc[]): string[] {
  if (command?.kind !== "module_file" || !command.script?.startsWith("/")) return [];
  if (!processes.some((process) => process.pid === command.workerPid)) return [];
  const directory = dirname(command.script);
  const parent = resolveInRoot(host, rootOf(pid), dirname(directory));
  return parent === undefined ? [] : [`${parent}/${basename(directory)}`];
}

/**
 * A payload directory is known to be a module's if that module's stack has named it. Failing that, it must be the only
 * one that an unfinished module may own, with no Python outside the run that may own it too.
 */
function payloadDirectory(host: Host, { process, stack, isAtWork }: RunModule, outsiders: readonly Proc[]): string[] {
  const listings = new Listings(host);
  const candidates = new PayloadCandidates(host, process).findAll(listings);
  const pathOf = ({ parent, entry }: Candidate): string => `${parent.path}/${entry.name}`;
  if (stack?.payload !== undefined) return candidates.filter(({ entry }) => entry.name === stack.payload).map(pathOf);

  const [only, ...others] = candidates;
  const hasLeftWrapper = stack?.shows === "shutdown" || stack?.shows === "no_wrapper" || !process.stat.handlesSigint;
  if (!only || others.length > 0 || !isAtWork || hasLeftWrapper) return [];
  const bornByMs = only.entry.bornByMs + FILE_TIME_SLACK_MS - readBootWallMs(host);
  const usesParent = (outsider: Proc): boolean => {
    // The other run's module is read again, since it may have exited or lost its parent process meanwhile.
    const other = new ProcessTable(host).findAlive(outsider);
    if (!other || other.stat.exiting) return false;
    return listings.tempDirs.find(other.pid, other.stat.ppid).some(({ id }) => id === only.parent.id);
  };
  const mayOwn = (other: Proc): boolean =>
    other.stat.startMs <= bornByMs && mayBelongTo(host, other, only) && (attempt(() => usesParent(other)) ?? true);
  return outsiders.some(mayOwn) ? [] : [pathOf(only)];
}
