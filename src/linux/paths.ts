import { errnoError, errorCode } from "./errors.ts";
import type { Files } from "./host.ts";

const MAX_LINKS = 40;

/**
 * The watchdog's path to the file that an absolute `path` names for another process, or undefined if there is none.
 * Links are resolved a component at a time: under /proc/PID/root an absolute link would lead to the watchdog's root.
 */
export function resolveInRoot(host: Files, root: string, path: string): string | undefined {
  const pending = path.split("/");
  let resolved: string[] = [];
  let links = 0;
  for (let name = pending.shift(); name !== undefined; name = pending.shift()) {
    if (name === "" || name === ".") continue;
    if (name === "..") {
      resolved.pop();
      continue;
    }
    // Links such as /proc/self mean one thing to the watchdog and another to that process.
    if (resolved.length === 0 && name === "proc") throw errnoError("EXDEV", "through /proc");
    const here = [root, ...resolved, name].join("/");
    try {
      const stats = host.stat(here);
      if (!stats) return undefined;
      if (stats.type !== "link") {
        resolved.push(name);
        continue;
      }
    } catch (error) {
      if (errorCode(error) === "ENOTDIR") return undefined;
      throw error;
    }
    if (++links > MAX_LINKS) return undefined;
    const target = host.readLink(here);
    if (target.startsWith("/")) resolved = [];
    pending.unshift(...target.split("/"));
  }
  return [root, ...resolved].join("/");
}

/** The trailing slash makes calls that do not follow links still pass through the `root` link. */
export function rootOf(pid: number): string {
  return `/proc/${pid}/root/`;
}

/** The working directory as the process itself would name it. */
export function readCwd(host: Files, pid: number): string {
  const root = host.readLink(`/proc/${pid}/root`);
  const cwd = host.readLink(`/proc/${pid}/cwd`);
  return root !== "/" && `${cwd}/`.startsWith(`${root}/`) ? cwd.slice(root.length) || "/" : cwd;
}
