import { resolve } from "node:path";
import { errnoError } from "../../linux/errors.ts";
import type { FileInfo, Files } from "../../linux/host.ts";
import { readCwd, resolveInRoot, rootOf } from "../../linux/proc/paths.ts";
import { readVariables } from "../../linux/proc/process.ts";

// Functions here throw on a failed read, so that an unreadable directory never counts as absent.

/** File systems that stamp files with this machine's clock: ext, xfs, btrfs, tmpfs, overlay, zfs, f2fs. */
const LOCAL_FILE_SYSTEMS = new Set([0xef53, 0x58465342, 0x9123683e, 0x01021994, 0x794c7630, 0x2fc12fc1, 0xf2f52010]);

export interface TempDir {
  id: string;
  /** The watchdog's path to the directory, through /proc/PID/root. Valid while the module lives. */
  path: string;
  /** The path as the module sees it. */
  pathInRoot: string;
  writable: boolean;
  /** The file system uses this machine's clock, so file times can be compared with process times. */
  local: boolean;
  /** As of the look-up, no entry had been created or removed since this time. */
  changedByMs: number;
}

/** Finds modules' temporary directories. Look-ups are cached, so an instance must not outlive its scan. */
export class TempDirFinder {
  /** Keyed by mount namespace, root, working directory and name. */
  private readonly cache = new Map<string, Omit<TempDir, "path"> | undefined>();

  constructor(private readonly host: Files) {}

  /** Every directory that Python's tempfile may have chosen for this module, in the order in which it tries them. */
  find(pid: number, parentPid: number): TempDir[] {
    const { host } = this;
    const root = rootOf(pid);
    const rootId = statOrThrow(host, root).id;
    if (rootId !== statOrThrow(host, rootOf(parentPid)).id) throw errnoError("EXDEV", "the module changed its root");
    const view = `${host.readLink(`/proc/${pid}/ns/mnt`)} ${rootId}`;
    // The module may have changed its working directory since, so its parent's counts too.
    const cwds = [...new Set([readCwd(host, parentPid), readCwd(host, pid)])];
    const names = [...readVariables(host, pid, ["TMPDIR", "TEMP", "TMP"]), "/tmp", "/var/tmp", "/usr/tmp", "."];
    // The wrapper moves to one of these when its working directory is unusable.
    if (cwds.some((cwd) => cwd.endsWith(" (deleted)"))) names.push("/", ...readVariables(host, pid, ["HOME"]));
    const dirs = new Map<string, TempDir>();
    for (const name of names) {
      for (const cwd of name.startsWith("/") ? ["/"] : cwds) {
        const key = `${view} ${cwd} ${name}`;
        // Like Python, resolve ".." in the name before following any link.
        if (!this.cache.has(key)) this.cache.set(key, this.lookUp(root, resolve(cwd, name)));
        const dir = this.cache.get(key);
        if (dir && !dirs.has(dir.id)) dirs.set(dir.id, { ...dir, path: root + dir.pathInRoot });
      }
    }
    return [...dirs.values()];
  }

  private lookUp(root: string, name: string): Omit<TempDir, "path"> | undefined {
    const { host } = this;
    const path = resolveInRoot(host, root, name);
    // Nothing exists under the root of a dead process, so a name counts as missing only if the root is still there.
    const info = statOrThrow(host, path ?? root);
    if (path === undefined || info.type !== "directory") return undefined;
    const local = LOCAL_FILE_SYSTEMS.has(host.fileSystemType(path));
    const changedByMs = local ? latestPossibleMs(info.ctimeMs) : Number.POSITIVE_INFINITY;
    return { id: info.id, pathInRoot: path.slice(root.length), writable: host.isWritable(path), local, changedByMs };
  }
}

/** The directory that Python chooses. */
export function chooseTempDir(dirs: readonly TempDir[]): TempDir | undefined {
  return dirs.find((dir) => dir.writable);
}

/** False if nothing was created or removed since `sinceMs` in the directory that Python chooses. */
export function mayHaveUnpacked(dirs: readonly TempDir[], sinceMs: number): boolean {
  return (chooseTempDir(dirs)?.changedByMs ?? sinceMs) >= sinceMs;
}

/** The latest time that a file time stamp can stand for, since some file systems keep whole seconds only. */
export function latestPossibleMs(stampMs: number): number {
  return stampMs + (stampMs % 1000 === 0 ? 1000 : 0);
}

export function assertNotReplaced(host: Files, dir: TempDir): void {
  if (statOrThrow(host, dir.path).id !== dir.id) throw errnoError("ESTALE", "the directory was replaced");
}

function statOrThrow(host: Files, path: string): FileInfo {
  const info = host.stat(path, { followLink: true });
  if (!info) throw errnoError("ENOENT", "the directory is gone");
  return info;
}
