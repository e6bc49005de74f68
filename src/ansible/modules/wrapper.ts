import { resolve } from "node:path";
import { errnoError } from "../../linux/errors.ts";
import type { Files } from "../../linux/host.ts";
import { holdsPipe, readPipe } from "../../linux/proc/descriptors.ts";
import { readCwd, resolveInRoot, rootOf } from "../../linux/proc/paths.ts";
import { readMainThreadIo, readVariables } from "../../linux/proc/process.ts";
import type { LaunchChain } from "../processes/roles.ts";

/** The task's arguments, which can hold secrets, follow within 5 kB, so no more of a wrapper is read. */
const HEAD_BYTES = 256;
/** A wrapper carries a zip of the module and its utilities, and the smallest is twice this. */
const MIN_WRAPPER_BYTES = 48 * 1024;

/** Whether the script is an AnsiballZ wrapper, the only kind of module that keeps a payload directory. */
export function isWrapperScript(host: Files, pid: number, script: string): boolean {
  const path = resolveInRoot(host, rootOf(pid), script.startsWith("/") ? script : resolve(readCwd(host, pid), script));
  if (path === undefined) throw errnoError("ENOENT", "the script is gone");
  return host.withFile(path, (file) => file.read(0, HEAD_BYTES).includes("_ANSIBALLZ_WRAPPER"));
}

/**
 * Whether a bare Python was started as Ansible starts a pipelined module: through a shell, by a worker that has
 * written as much as a wrapper. bash leaves no process behind, only the variable `_`.
 */
export function wasPipelined(host: Files, pid: number, workerPid: number, hasShell: boolean): boolean {
  if (readMainThreadIo(host, workerPid).writtenBytes < MIN_WRAPPER_BYTES) return false;
  if (hasShell) return true;
  const [command] = readVariables(host, pid, ["_"]);
  return command !== undefined && command !== readVariables(host, workerPid, ["_"])[0];
}

/** Whether a shim has passed Ansible's pipes on to the module. A shim that collects output may drop it after a kill. */
export function shimPassesPipes(host: Files, pid: number, { launch, reader, shim }: LaunchChain): boolean {
  if (!shim) return true;
  const stdin = readPipe(host, pid, 0);
  const isFedByAnsible = stdin !== undefined && stdin === readPipe(host, shim.pid, 0);
  return (launch !== "pipelined" || isFedByAnsible) && holdsPipe(host, reader.pid, readPipe(host, pid, 1));
}
