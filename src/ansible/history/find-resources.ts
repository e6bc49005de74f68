import { attempt, type Host } from "../../linux/host.ts";
import { readVariables, resolveInRoot, rootOf } from "../../linux/proc.ts";
import { visitNames } from "../artifacts/directory.ts";
import { parseResource, type Resource } from "../resource.ts";

const RUNNER_ROOT = "/ansible-operator/runner";
/** group/version/Kind/namespace/name */
const MAX_DEPTH = 5;
const MAX_ENTRIES = 20_000;

export interface FoundResource {
  resource: Resource;
  /** The watchdog's path to the directory that the operator gives to this resource's runners. */
  path: string;
}

export interface RunnerDir {
  pid: number;
  directory: string;
}

/** The processes in whose file systems artifacts are searched for. */
export interface Locations {
  /** Directories that are already known to hold all of an operator's runs. */
  roots?: readonly string[];
  pids: readonly number[];
  runnerDirs: readonly RunnerDir[];
}

/** The resources that have artifacts, wherever one of these processes would keep them. */
export async function findResources(host: Host, locations: Locations): Promise<FoundResource[]> {
  const found: FoundResource[] = [];
  for (const root of findRunnerRoots(host, locations)) found.push(...(await walk(host, root)));
  return found;
}

/** The watchdog's paths to the directories under which an operator keeps all its runs. */
export function findRunnerRoots(host: Host, { roots: known = [], pids, runnerDirs }: Locations): string[] {
  const tried = new Set<string>();
  const roots = new Map<string, string>();
  for (const path of known) roots.set(attempt(() => host.stat(path)?.id) ?? path, path);
  const addRoot = (pid: number, parent: string): void => {
    const place = `${host.stat(rootOf(pid))?.id} ${parent}`;
    if (!parent.startsWith("/") || tried.has(place)) return;
    const path = resolveInRoot(host, rootOf(pid), parent + RUNNER_ROOT);
    const info = path === undefined ? undefined : host.stat(path);
    // If the process has just exited, another process may still lead to the same place.
    if (info || host.exists(rootOf(pid))) tried.add(place);
    if (path && info?.type === "directory" && !roots.has(info.id)) roots.set(info.id, path);
  };
  // A path works only while its process lives, and a low pid is likely the operator's.
  for (const pid of pids.toSorted((a, b) => a - b)) {
    for (const parent of ["/tmp", ...(attempt(() => readVariables(host, pid, ["TMPDIR"])) ?? [])]) {
      attempt(() => addRoot(pid, parent));
    }
  }
  for (const { pid, directory } of runnerDirs) {
    const end = directory.indexOf(`${RUNNER_ROOT}/`);
    if (end >= 0) attempt(() => addRoot(pid, directory.slice(0, end) || "/"));
  }
  return [...roots.values()];
}

/** Follows no symbolic link, since an absolute one would lead into the watchdog's own root. */
async function walk(host: Host, root: string): Promise<FoundResource[]> {
  const found: FoundResource[] = [];
  const isDirectory = (path: string): boolean => attempt(() => host.stat(path))?.type === "directory";
  const subpaths = [""];
  for (const subpath of subpaths) {
    await host.yieldIfDue();
    const path = root + subpath;
    if (!isDirectory(path)) continue;
    const resource = parseResource(RUNNER_ROOT + subpath);
    // A namespace can hold a resource that is called "artifacts".
    if (resource && isDirectory(`${path}/artifacts`) && !isDirectory(`${path}/artifacts/artifacts`)) {
      found.push({ resource, path });
    } else if (subpath.split("/").length <= MAX_DEPTH && subpaths.length < MAX_ENTRIES) {
      await visitNames(host, path, (name) => subpaths.push(`${subpath}/${name}`) >= MAX_ENTRIES);
    }
  }
  return found;
}
