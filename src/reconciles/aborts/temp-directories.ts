import { basename, dirname } from "node:path";
import { TempDirFinder } from "../../ansible/modules/temp-dirs.ts";
import type { Proc } from "../../ansible/processes/command-line.ts";
import type { ProcessIndex } from "../../ansible/processes/process-index.ts";
import { hasKind, isPlaybook } from "../../ansible/processes/roles.ts";
import type { RunTrees } from "../../ansible/processes/run-trees.ts";
import type { Module, Modules } from "../../hangs/module.ts";
import type { ModuleReader } from "../../hangs/read/module-reader.ts";
import { type Candidate, mayBelongTo } from "../../hangs/read/payload-candidates.ts";
import { attempt } from "../../linux/errors.ts";
import type { HeldDirectory, Host } from "../../linux/host.ts";
import { readBootWallMs } from "../../linux/proc/clock.ts";
import { readDescriptors } from "../../linux/proc/descriptors.ts";
import { resolveInRoot, rootOf } from "../../linux/proc/paths.ts";
import { readVariables } from "../../linux/proc/process.ts";
import { readListeningPaths } from "../../linux/proc/sockets.ts";

// Finds the temporary directories that an aborted run would have removed itself, if they are surely its own.

const CLOCK_SLACK_MS = 1000;

export interface TempDirectory {
  /** Held open, since the path through /proc disappears with the run's processes. */
  parent: HeldDirectory;
  name: string;
}

export interface Readers {
  processIndex: ProcessIndex;
  trees: RunTrees;
  modules: ModuleReader;
}

interface Sources {
  readers: Readers;
  modules: Modules;
  /** The payload directory that a stack of the run has proven. */
  payloadOnStack: string | undefined;
}

export function findTempDirectories(host: Host, processes: readonly Proc[], sources: Sources): TempDirectory[] {
  const paths = processes.flatMap((process) => [
    ...(attempt(() => localDirectories(host, process)) ?? []),
    ...(attempt(() => socketDirectories(host, process)) ?? []),
    ...(attempt(() => taskDirectory(host, process, processes)) ?? []),
    ...(attempt(() => payloadDirectory(host, process, processes, sources)) ?? []),
  ]);
  return [...new Set(paths)].flatMap(
    (path) => attempt(() => ({ parent: host.hold(dirname(path)), name: basename(path) })) ?? [],
  );
}

/** Returns the names of the directories that were removed. */
export function removeTempDirectories(host: Host, directories: readonly TempDirectory[]): string[] {
  const remove = ({ parent, name }: TempDirectory): string => {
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
  const startedMs = readBootWallMs(host) + playbook.stat.startMs - CLOCK_SLACK_MS;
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
function payloadDirectory(
  host: Host,
  process: Proc,
  run: readonly Proc[],
  { readers, modules, payloadOnStack }: Sources,
): string[] {
  const candidates = readers.modules.candidatesOf(process);
  const pathOf = ({ parent, entry }: Candidate): string => `${parent.path}/${entry.name}`;
  const proven = candidates.filter(({ entry }) => entry.name === payloadOnStack);
  if (proven.length > 0) return proven.map(pathOf);

  const [only, ...others] = candidates;
  const module = modules.get(readers.modules.idOf(process) ?? "");
  if (!only || others.length > 0 || !module || mayHaveRemovedPayload(module)) return [];
  const bornByMs = only.entry.bornByMs + CLOCK_SLACK_MS - readBootWallMs(host);
  const finder = new TempDirFinder(host);
  const mayUseParent = ({ pid, stat }: Proc): boolean =>
    attempt(() => finder.find(pid, stat.ppid).some(({ id }) => id === only.parent.id)) ?? true;
  const mayOwn = (other: Proc): boolean =>
    other.stat.startMs <= bornByMs && mayBelongTo(host, other, only) && mayUseParent(other);
  const outsiders = [...readers.processIndex.tasks].filter(
    (other) => !run.includes(other) && !hasKind(other, "async_wrapper"),
  );
  return outsiders.some(mayOwn) ? [] : [pathOf(only)];
}

function mayHaveRemovedPayload({ evidence }: Module): boolean {
  if (evidence.unreadable !== undefined || evidence.payload === "unknown") return true;
  const hasLeftWrapper = evidence.stack === "shutdown" || evidence.stack === "no_wrapper";
  return hasLeftWrapper || evidence.isFinalizing || evidence.stdout.startsWith("written");
}
