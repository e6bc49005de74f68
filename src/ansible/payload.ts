import { resolve } from "node:path";
import { attempt, failure } from "../host/errors.ts";
import type { FileInfo, Files } from "../host/host.ts";
import { readCwd, resolveInRoot, rootOf } from "../proc/paths.ts";
import { readVariables } from "../proc/process.ts";
import { own } from "../proc/text.ts";
import { listZip } from "./zip.ts";

// The AnsiballZ wrapper unpacks itself into ansible_<name>_payload_<random> and removes that when the module's
// code has ended. Everything here throws rather than let a directory that it could not see pass for absent.

const PAYLOAD = /^(ansible_.*_payload)_[^/]+$/s;
/** async_wrapper.py is packed like a module. Its directory is no module's, and a passing fork removes it. */
const ASYNC_WRAPPER_PAYLOAD = /^ansible_(ansible\.(legacy|builtin)\.)?async_wrapper_payload_/;
/** File systems that stamp files with this machine's clock: ext, xfs, btrfs, tmpfs, overlay, zfs, f2fs. */
const LOCAL_FILE_SYSTEMS = new Set([0xef53, 0x58465342, 0x9123683e, 0x01021994, 0x794c7630, 0x2fc12fc1, 0xf2f52010]);
const FOLLOW = { followLink: true };

export interface TempDir {
  id: string;
  /** Our path to it, which works while that module lives. */
  path: string;
}

export interface PayloadEntry {
  name: string;
  /** It was born no later than this, by the wall clock. */
  bornByMs: number;
}

/** Every directory that Python's tempfile may have chosen for this module, in the order in which it tries them. */
export function findTempDirs(host: Files, pid: number, parentPid: number): TempDir[] {
  const root = rootOf(pid);
  // The module may have changed its working directory since, so its parent's counts too.
  const cwds = [...new Set([readCwd(host, parentPid), readCwd(host, pid)])];
  const names = [...readVariables(host, pid, ["TMPDIR", "TEMP", "TMP"]), "/tmp", "/var/tmp", "/usr/tmp", "."];
  // The wrapper moves to one of these when its working directory is unusable.
  if (cwds.some((cwd) => cwd.endsWith(" (deleted)"))) names.push("/", ...readVariables(host, pid, ["HOME"]));
  const dirs = new Map<string, TempDir>();
  // Like Python, resolve ".." in the name before following any link.
  for (const name of new Set(names.flatMap((name) => cwds.map((cwd) => resolve(cwd, name))))) {
    const path = resolveInRoot(host, root, name);
    const info = path === undefined ? undefined : statOrThrow(host, path);
    if (path && info?.type === "directory") dirs.set(info.id, { id: info.id, path });
  }
  // Checked last: under the root of a process that has just died, nothing exists.
  if (statOrThrow(host, root).id !== statOrThrow(host, rootOf(parentPid)).id) {
    throw failure("EXDEV", "the module changed its root");
  }
  return [...dirs.values()];
}

/** False if nothing was made or removed since then in the directory that Python chooses. */
export function mayHaveUnpacked(host: Files, dirs: readonly TempDir[], sinceMs: number): boolean {
  const chosen = dirs.find((dir) => host.isWritable(dir.path));
  return !chosen || !isLocal(host, chosen) || latestMs(statOrThrow(host, chosen.path).mtimeMs) >= sinceMs;
}

/** The payload directories in `dir`, but for those that `isKnown` and those that are surely older than `notBeforeMs`. */
export function listPayloads(
  host: Files,
  dir: TempDir,
  notBeforeMs: number,
  isKnown: (name: string) => boolean,
): PayloadEntry[] {
  const found: PayloadEntry[] = [];
  let local: boolean | undefined;
  for (const name of host.entries(dir.path)) {
    if (!name.startsWith("ansible_") || !PAYLOAD.test(name) || ASYNC_WRAPPER_PAYLOAD.test(name)) continue;
    const info = isKnown(name) ? undefined : host.stat(`${dir.path}/${name}`);
    if (info?.type !== "directory") continue;
    local ??= isLocal(host, dir);
    const bornByMs = local ? latestMs(info.birthtimeMs || info.ctimeMs) : Number.POSITIVE_INFINITY;
    if (bornByMs >= notBeforeMs) found.push({ name, bornByMs });
  }
  checkStillThere(host, dir);
  return found;
}

export function payloadExists(host: Files, dir: TempDir, name: string): boolean {
  const path = `${dir.path}/${name}`;
  if (host.exists(path) || host.stat(path)) return true;
  checkStillThere(host, dir);
  return false;
}

/** Every name that the module in a payload directory may go by. Undefined if its zip does not say. */
export function readPayloadModules(host: Files, dir: TempDir, name: string): string[] | undefined {
  const called = PAYLOAD.exec(name)?.[1];
  const files = attempt(() => host.withFile(`${dir.path}/${name}/${called}.zip`, listZip)) ?? [];
  // A dot in the name as called becomes a slash: `backup.py` is packed as backup/py.py.
  const names = files
    .filter((file) => !file.endsWith("/__init__.py"))
    .flatMap((file) => /(?:^ansible|\/plugins)\/modules\/(.*)/s.exec(file)?.[1]?.split(/[./]/) ?? []);
  return names.length > 0 ? names.map(own) : undefined;
}

function isLocal(host: Files, dir: TempDir): boolean {
  return LOCAL_FILE_SYSTEMS.has(host.fileSystemType(dir.path));
}

/** Some file systems keep whole seconds only. */
function latestMs(stampMs: number): number {
  return stampMs + (stampMs % 1000 === 0 ? 1000 : 0);
}

function checkStillThere(host: Files, dir: TempDir): void {
  if (statOrThrow(host, dir.path).id !== dir.id) throw failure("ESTALE", "the directory was replaced");
}

function statOrThrow(host: Files, path: string): FileInfo {
  const info = host.stat(path, FOLLOW);
  if (!info) throw failure("ENOENT", "the directory is gone");
  return info;
}
