import { attempt } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";
import { resolveInRoot, rootOf } from "../../linux/proc/paths.ts";
import { readVariables } from "../../linux/proc/process.ts";
import { parseResource, type Resource, resourceKey } from "../resource.ts";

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

/** The resources that have artifacts, wherever one of these processes would keep them. */
export function findResources(host: Host, pids: readonly number[], runnerDirs: readonly RunnerDir[]): FoundResource[] {
  const tried = new Set<string>();
  const roots = new Map<string, string>();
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
  const found = [...roots.values()].flatMap((root) => walk(host, root));
  return found.sort((a, b) => (resourceKey(a.resource) < resourceKey(b.resource) ? -1 : 1));
}

/** Follows no symbolic link, since an absolute one would lead into the watchdog's own root. */
function walk(host: Host, root: string): FoundResource[] {
  const found: FoundResource[] = [];
  const isDirectory = (path: string): boolean => attempt(() => host.stat(path))?.type === "directory";
  let entries = 0;
  const visit = (subpath: string, depth: number): void => {
    const path = root + subpath;
    if (!isDirectory(path)) return;
    const resource = parseResource(RUNNER_ROOT + subpath);
    // A namespace can hold a resource that is called "artifacts".
    if (resource && isDirectory(`${path}/artifacts`) && !isDirectory(`${path}/artifacts/artifacts`)) {
      found.push({ resource, path });
    } else if (depth < MAX_DEPTH) {
      attempt(() => {
        for (const name of host.entries(path)) {
          if (++entries > MAX_ENTRIES) return;
          visit(`${subpath}/${name}`, depth + 1);
        }
      });
    }
  };
  visit("", 0);
  return found;
}
