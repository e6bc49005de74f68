import { basename, dirname } from "node:path";
import type { Proc } from "../ansible/command.ts";
import { isPlaybook } from "../ansible/roles.ts";
import { attempt } from "../host/errors.ts";
import type { HeldDirectory, Host } from "../host/host.ts";
import { mayOwn } from "../modules/claim.ts";
import type { Modules } from "../modules/step.ts";
import { readBootWallMs } from "../proc/clock.ts";
import { resolveInRoot, rootOf } from "../proc/paths.ts";
import { readVariables } from "../proc/process.ts";
import type { ModuleReader } from "../sample/modules.ts";

// The temporary directories that an aborted run would have removed itself. Only those that are surely its own count.

const CLOCK_SLACK_MS = 1000;

export interface Leftover {
  /** Held, since the way to it goes with the run's processes. */
  parent: HeldDirectory;
  name: string;
}

/** `named` is the payload directory that a stack of the run has shown. */
export function findLeftovers(
  host: Host,
  processes: readonly Proc[],
  modules: Modules,
  reader: ModuleReader,
  named: string | undefined,
): Leftover[] {
  const paths = processes.flatMap((process) => [
    ...(attempt(() => localDirectories(host, process)) ?? []),
    ...(attempt(() => taskDirectory(host, process, processes)) ?? []),
    ...payloadDirectories(process, processes, modules, reader, named),
  ]);
  return [...new Set(paths)].flatMap(
    (path) => attempt(() => ({ parent: host.hold(dirname(path)), name: basename(path) })) ?? [],
  );
}

/** Returns the names of those that it removed. */
export function removeLeftovers(host: Host, leftovers: readonly Leftover[]): string[] {
  const remove = ({ parent, name }: Leftover): true => {
    host.removeTree(`${parent.path}/${name}`);
    return true;
  };
  return leftovers.filter((leftover) => attempt(() => remove(leftover))).map(({ name }) => name);
}

/** A playbook's own is named after its pid. One that ansible.cfg has moved is not found. */
function localDirectories(host: Host, playbook: Proc): string[] {
  if (!isPlaybook(playbook)) return [];
  const [local, ansibleHome, home = ""] = ["ANSIBLE_LOCAL_TEMP", "ANSIBLE_HOME", "HOME"].map(
    (name) => readVariables(host, playbook.pid, [name])[0],
  );
  const named = (local ?? `${ansibleHome ?? "~/.ansible"}/tmp`).replace(/^~(?=\/)/, home);
  const parent = named.startsWith("/") ? resolveInRoot(host, rootOf(playbook.pid), named) : undefined;
  if (parent === undefined) return [];
  const pattern = new RegExp(`^ansible-local-${playbook.pid}[a-z0-9_]{8}$`);
  const startedMs = readBootWallMs(host) + playbook.stat.startMs - CLOCK_SLACK_MS;
  const paths = [...host.entries(parent)].filter((name) => pattern.test(name)).map((name) => `${parent}/${name}`);
  // Pods that share a home share pids too, so two matches say nothing.
  const young = paths.filter((path) => (host.stat(path)?.ctimeMs ?? 0) >= startedMs);
  return young.length === 1 ? young : [];
}

/** The directory of a module's file is named after its worker. */
function taskDirectory(host: Host, { pid, command }: Proc, processes: readonly Proc[]): string[] {
  if (command?.kind !== "module_file" || !command.script?.startsWith("/")) return [];
  if (!processes.some((process) => process.pid === command.workerPid)) return [];
  const directory = dirname(command.script);
  const parent = resolveInRoot(host, rootOf(pid), dirname(directory));
  return parent === undefined ? [] : [`${parent}/${basename(directory)}`];
}

/** That one, and those that no module outside the run may own. A module that we did not get to see is younger than all of these. */
function payloadDirectories(
  process: Proc,
  processes: readonly Proc[],
  modules: Modules,
  reader: ModuleReader,
  named: string | undefined,
): string[] {
  const others = [...modules.byId.values()].filter(({ sample }) => !processes.some(({ pid }) => pid === sample.pid));
  const candidates = modules.byId.get(reader.idOf(process) ?? "")?.claim?.candidates ?? [];
  return [...candidates].flatMap((key) => {
    const directory = modules.directories.get(key);
    if (!directory || directory.gone || directory.newborn) return [];
    if (directory.name !== named && others.some(({ sample }) => mayOwn(sample, directory))) return [];
    const parent = reader.tempDirsOf(process).find(({ id }) => id === directory.parentId);
    return parent ? `${parent.path}/${directory.name}` : [];
  });
}
