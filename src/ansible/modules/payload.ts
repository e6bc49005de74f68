import { attempt, errnoError } from "../../linux/errors.ts";
import type { Files } from "../../linux/host.ts";
import { copyString } from "../../linux/printable.ts";
import { assertNotReplaced, latestPossibleMs, type TempDir } from "./temp-dirs.ts";
import { listZip } from "./zip.ts";

// The AnsiballZ wrapper unpacks itself into ansible_<name>_payload_<random> and removes that when the module's
// code has ended. Functions here throw on a failed read, so that an unreadable directory never counts as absent.

const PAYLOAD = /^(ansible_.*_payload)_[^/]+$/s;
/** async_wrapper.py is packed like a module, but its directory is no module's, and a short-lived fork removes it. */
const ASYNC_WRAPPER_PAYLOAD = /^ansible_(ansible\.(legacy|builtin)\.)?async_wrapper_payload_/;

const MAX_PAYLOADS = 2000;

/** Every wrapper writes a zip far larger than this, so a module that has written less has not begun to run. */
export const MIN_UNPACKED_BYTES = 16 * 1024;

export interface PayloadEntry {
  name: string;
  /** The latest time at which the directory can have been created, by the wall clock. */
  bornByMs: number;
}

export function isPayloadName(name: string): boolean {
  return PAYLOAD.test(name) && !ASYNC_WRAPPER_PAYLOAD.test(name);
}

/** The payload directories in `dir`, except those that are certainly older than `notBeforeMs`. */
export function listPayloads(host: Files, dir: TempDir, notBeforeMs: number): PayloadEntry[] {
  const found: PayloadEntry[] = [];
  if (dir.changedByMs < notBeforeMs) return found;
  for (const name of host.entries(dir.path)) {
    const info = isPayloadName(name) ? host.stat(`${dir.path}/${name}`) : undefined;
    if (info?.type !== "directory") continue;
    const bornByMs = dir.local ? latestPossibleMs(info.birthtimeMs || info.ctimeMs) : Number.POSITIVE_INFINITY;
    if (bornByMs >= notBeforeMs) found.push({ name, bornByMs });
    if (found.length > MAX_PAYLOADS) throw errnoError("E2BIG", "too many payload directories");
  }
  assertNotReplaced(host, dir);
  return found;
}

export function payloadExists(host: Files, dir: TempDir, name: string): boolean {
  const path = `${dir.path}/${name}`;
  if (host.exists(path) || host.stat(path)) return true;
  assertNotReplaced(host, dir);
  return false;
}

/** Every name that the module in a payload directory may go by. Undefined if its zip does not say. */
export function readPayloadModules(host: Files, dir: TempDir, name: string): string[] | undefined {
  const files = attempt(() => host.withFile(zipPath(dir, name), listZip)) ?? [];
  // A dot in the name as called becomes a slash: `backup.py` is packed as backup/py.py.
  const names = files
    .filter((file) => !file.endsWith("/__init__.py"))
    .flatMap((file) => /(?:^ansible|\/plugins)\/modules\/(.*)/s.exec(file)?.[1]?.split(/[./]/) ?? []);
  return names.length > 0 ? names.map(copyString) : undefined;
}

export function readZipBytes(host: Files, dir: TempDir, name: string): number | undefined {
  return attempt(() => host.withFile(zipPath(dir, name), ({ size }) => size));
}

function zipPath(dir: TempDir, name: string): string {
  return `${dir.path}/${name}/${PAYLOAD.exec(name)?.[1]}.zip`;
}
