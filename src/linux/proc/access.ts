import { attempt, isDenied, isGone, unlessGone } from "../errors.ts";
import type { Files, Host } from "../host.ts";
import { isFutex, listPids, readIo, readWchan } from "./process.ts";
import { readStat } from "./stat.ts";

const CAP_SYS_PTRACE = 1 << 19;
const PTRACE_SCOPE_ADMIN_ONLY = 2;

/** Whether /proc belongs to the watchdog's PID namespace. If not, its pids mean other processes to kill(2). */
export function procMatchesPidNamespace(host: Host): boolean {
  return unlessGone(() => host.readLink("/proc/self")) === String(host.self.pid);
}

/** Without these two files no module can be read, so none is ever ended. */
export function kernelHasIoAndWchan(host: Host): boolean {
  return unlessGone(() => [readIo(host, host.self.pid), readWchan(host, host.self.pid)]) !== undefined;
}

/** Some of Node's own threads always wait on a lock. Kernels before 5.16 name only some waits, or none. */
export function kernelNamesLockWaits(host: Files): boolean {
  return listPids(host, "/proc/self/task").some((tid) => isFutex(unlessGone(() => readWchan(host, tid)) ?? ""));
}

/** Tries io, since a denied wchan reads as 0 with no error. Undefined if the failure says nothing about access. */
export function canRead(host: Files, pid: number): boolean | undefined {
  try {
    readIo(host, pid);
    host.readLink(`/proc/${pid}/root`);
    return true;
  } catch (error) {
    // The /proc files of an exiting process pass to root, so a denial then proves nothing.
    return isDenied(error) && attempt(() => readStat(host, pid).exiting) === false ? false : undefined;
  }
}

export function canSignal(host: Host, pid: number): boolean {
  try {
    host.signal(pid, 0);
    return true;
  } catch (error) {
    return !isDenied(error);
  }
}

/** Whether Yama lets a tool read another process's memory. Each refusal would put that argv in the kernel's log. */
export function yamaAllowsReading(host: Files): boolean {
  try {
    const scope = Number.parseInt(host.readShort("/proc/sys/kernel/yama/ptrace_scope"), 10);
    return scope === 0 || (scope <= PTRACE_SCOPE_ADMIN_ONLY && toolsMayTrace(host));
  } catch (error) {
    return isGone(error);
  }
}

/** A tool inherits CAP_SYS_PTRACE only if the watchdog is root, or the capability is ambient. */
function toolsMayTrace(host: Files): boolean {
  const status = host.readShort("/proc/self/status");
  const isRoot = /\nUid:\t\d+\t0\t/.test(status);
  const capabilities = isRoot ? /\nCapEff:\t\w*(\w{6})\n/ : /\nCapAmb:\t\w*(\w{6})\n/;
  return (Number.parseInt(capabilities.exec(status)?.[1] ?? "0", 16) & CAP_SYS_PTRACE) !== 0;
}

export function mountNamespace(host: Files, pid: number): string | undefined {
  return attempt(() => host.readLink(`/proc/${pid}/ns/mnt`));
}
