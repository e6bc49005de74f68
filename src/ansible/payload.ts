import { existsSync, lstatSync, statfsSync, statSync } from "node:fs";
import { basename, resolve } from "node:path";
import { attempt, rawPath, withFile } from "../proc/files.ts";
import { directoryId, entries, readCwd, resolveInRoot, rootOf } from "../proc/paths.ts";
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

/** Every directory that Python's tempfile may have chosen for this module. */
export function findTempDirs(pid: number, parentPid: number): TempDir[] {
  const root = rootOf(pid);
  // The module may have changed its working directory since, so its parent's counts too.
  const cwds = new Set([readCwd(pid), readCwd(parentPid)]);
  const names = [...readVariables(pid, ["TMPDIR", "TEMP", "TMP"]), "/tmp", "/var/tmp", "/usr/tmp", "."];
  // The wrapper moves to one of these when its working directory is unusable.
  if ([...cwds].some((cwd) => cwd.endsWith(" (deleted)"))) names.push("/", ...readVariables(pid, ["HOME"]));
  const dirs = new Map<string, TempDir>();
  // Like Python, resolve ".." in the name before following any link.
  for (const name of new Set([...cwds].flatMap((cwd) => names.map((name) => resolve(cwd, name))))) {
    const path = resolveInRoot(root, name);
    const id = path && directoryId(path);
    if (path && id) dirs.set(id, { id, path });
  }
  // Checked last: under the root of a process that has just died, nothing exists.
  if (directoryId(root) !== directoryId(rootOf(parentPid))) {
    throw Object.assign(new Error("the module changed its root"), { code: "EXDEV" });
  }
  return [...dirs.values()];
}

/** The payload directories in `dir`, but for those that are surely older than `notBeforeMs`. */
export function listPayloads(dir: TempDir, notBeforeMs: number): PayloadEntry[] {
  const found: PayloadEntry[] = [];
  let local: boolean | undefined;
  for (const name of entries(dir.path)) {
    if (!name.startsWith("ansible_") || !PAYLOAD.test(name) || ASYNC_WRAPPER_PAYLOAD.test(name)) continue;
    const stats = lstatSync(rawPath(`${dir.path}/${name}`), { throwIfNoEntry: false });
    if (!stats?.isDirectory()) continue;
    local ??= LOCAL_FILE_SYSTEMS.has(statfsSync(rawPath(dir.path)).type >>> 0);
    const stampMs = stats.birthtimeMs > 0 ? stats.birthtimeMs : stats.ctimeMs;
    // Some file systems keep whole seconds only.
    const bornByMs = local ? stampMs + (stampMs % 1000 === 0 ? 1000 : 0) : Number.POSITIVE_INFINITY;
    if (bornByMs >= notBeforeMs) found.push({ name, bornByMs });
  }
  checkStillThere(dir);
  return found;
}

export function payloadExists(dir: TempDir, name: string): boolean {
  const path = rawPath(`${dir.path}/${name}`);
  // existsSync is the cheaper call, but says "no" for any failure.
  if (existsSync(path) || lstatSync(path, { throwIfNoEntry: false })) return true;
  checkStillThere(dir);
  return false;
}

function checkStillThere(dir: TempDir): void {
  const { dev, ino } = statSync(rawPath(dir.path), { bigint: true });
  if (`${dev}:${ino}` !== dir.id) throw Object.assign(new Error("the directory was replaced"), { code: "ESTALE" });
}

/** The modules that a payload directory may be for. Undefined if its zip does not say. */
export function readPayloadModules(dir: TempDir, name: string): string[] | undefined {
  const called = PAYLOAD.exec(name)?.[1];
  const files = attempt(() => withFile(`${dir.path}/${name}/${called}.zip`, listZip)) ?? [];
  const modules = files
    .filter((file) => /^ansible\/modules\/|\/plugins\/modules\//.test(file) && !file.endsWith("/__init__.py"))
    .map((file) => own(basename(file, ".py")));
  return modules.length > 0 ? modules : undefined;
}
