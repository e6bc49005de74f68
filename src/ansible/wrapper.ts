import { resolve } from "node:path";
import { withFile } from "../proc/files.ts";
import { readCwd, resolveInRoot, rootOf } from "../proc/paths.ts";

/** The task's arguments follow within 5 kB, so we read no further. */
const HEAD_BYTES = 256;

/** Whether the script is an AnsiballZ wrapper, the only kind of module that keeps a payload directory. */
export function isWrapperScript(pid: number, script: string): boolean {
  const path = resolveInRoot(rootOf(pid), script.startsWith("/") ? script : resolve(readCwd(pid), script));
  if (path === undefined) throw Object.assign(new Error("the script is gone"), { code: "ENOENT" });
  return withFile(path, (file) => file.read(0, HEAD_BYTES).includes("_ANSIBALLZ_WRAPPER"));
}
