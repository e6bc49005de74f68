import { readlinkSync } from "node:fs";
import { attempt, isDenied, isGone } from "./files.ts";
import { listPids, readIo, readWchan } from "./process.ts";
import { readStat } from "./stat.ts";

/** A fact about the system holds once it was seen. A missing file says no; a failed read says nothing, and throws. */
function onceTrue(check: () => boolean): () => boolean {
  let holds = false;
  return () => {
    try {
      holds ||= check();
    } catch (error) {
      if (!isGone(error)) throw error;
    }
    return holds;
  };
}

/** Whether /proc is that of our own PID namespace. If not, its pids mean other processes to kill(2). */
export const procIsOurs: () => boolean = onceTrue(() => readlinkSync("/proc/self") === String(process.pid));

/** Node's helper threads sleep nearly always, so a kernel that reports wchan reports theirs. */
export const kernelReportsWchan: () => boolean = onceTrue(() => {
  readIo(process.pid);
  return listPids("/proc/self/task").some((tid) => !["", "0"].includes(readWchan(tid)));
});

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
