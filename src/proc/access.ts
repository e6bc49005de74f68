import { readlinkSync } from "node:fs";
import { attempt, isDenied } from "./files.ts";
import { listPids, readIo, readWchan } from "./process.ts";
import { readStat } from "./stat.ts";

/** Whether /proc is that of our own PID namespace. If not, its pids mean other processes to kill(2). */
export function procIsOurs(): boolean {
  return attempt(() => readlinkSync("/proc/self")) === String(process.pid);
}

/** Node's helper threads sleep nearly always, so a kernel that reports wchan reports theirs. */
export function kernelReportsWchan(): boolean {
  const reports = (tid: number): boolean => !["", "0"].includes(readWchan(tid));
  return attempt(() => readIo(process.pid) && listPids("/proc/self/task").some(reports)) ?? false;
}

/** True only for a refusal: wchan reads 0 without an error, but io does not. */
export function readIsDenied(pid: number): boolean {
  try {
    readIo(pid);
    readlinkSync(`/proc/${pid}/root`);
    return false;
  } catch (error) {
    // The files of an exiting process pass to root.
    return isDenied(error) && attempt(() => readStat(pid).exiting) === false;
  }
}

/** Signal 0 asks for permission and sends nothing. */
export function signalIsDenied(pid: number): boolean {
  try {
    process.kill(pid, 0);
    return false;
  } catch (error) {
    return isDenied(error);
  }
}

export function mountNamespace(pid: number): string | undefined {
  return attempt(() => readlinkSync(`/proc/${pid}/ns/mnt`));
}
