import { lstatSync, opendirSync, readlinkSync, statSync } from "node:fs";
import { errorCode, rawPath } from "./files.ts";

const MAX_LINKS = 40;

/**
 * Our path to the file that `path` (absolute) names for another process, or undefined if there is none.
 * Links are resolved a component at a time: under /proc/PID/root an absolute link would land in our own root.
 */
export function resolveInRoot(root: string, path: string): string | undefined {
  const pending = path.split("/");
  let resolved: string[] = [];
  let links = 0;
  for (let name = pending.shift(); name !== undefined; name = pending.shift()) {
    if (name === "" || name === ".") continue;
    if (name === "..") {
      resolved.pop();
      continue;
    }
    // Links such as /proc/self mean something else to us than to that process.
    if (resolved.length === 0 && name === "proc") throw Object.assign(new Error("through /proc"), { code: "EXDEV" });
    const here = rawPath([root, ...resolved, name].join("/"));
    try {
      const stats = lstatSync(here, { throwIfNoEntry: false });
      if (!stats) return undefined;
      if (!stats.isSymbolicLink()) {
        resolved.push(name);
        continue;
      }
    } catch (error) {
      if (errorCode(error) === "ENOTDIR") return undefined;
      throw error;
    }
    if (++links > MAX_LINKS) return undefined;
    const target = readlinkSync(here, "latin1");
    if (target.startsWith("/")) resolved = [];
    pending.unshift(...target.split("/"));
  }
  return [root, ...resolved].join("/");
}

/** With the slash, calls that do not follow links still pass through this one. */
export function rootOf(pid: number): string {
  return `/proc/${pid}/root/`;
}

/** The working directory as the process itself would name it. */
export function readCwd(pid: number): string {
  const root = readlinkSync(`/proc/${pid}/root`, "latin1");
  const cwd = readlinkSync(`/proc/${pid}/cwd`, "latin1");
  return root !== "/" && `${cwd}/`.startsWith(`${root}/`) ? cwd.slice(root.length) || "/" : cwd;
}

/** Tells one directory from another, by whatever path it is reached. Undefined for other kinds of file. */
export function directoryId(path: string): string | undefined {
  const stats = statSync(rawPath(path), { bigint: true });
  return stats.isDirectory() ? `${stats.dev}:${stats.ino}` : undefined;
}

/** Yields a directory's names without holding them all: it may have a hundred thousand. */
export function* entries(path: string): Generator<string> {
  const directory = opendirSync(rawPath(path), { encoding: "latin1", bufferSize: 128 });
  try {
    for (let entry = directory.readSync(); entry; entry = directory.readSync()) yield entry.name;
  } finally {
    directory.closeSync();
  }
}
