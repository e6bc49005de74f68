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

/** Without access wchan reads 0 with no error, so we ask for io. Undefined if the answer says nothing of our access. */
export function canRead(pid: number): boolean | undefined {
  try {
    readIo(pid);
    readlinkSync(`/proc/${pid}/root`);
    return true;
  } catch (error) {
    // The files of an exiting process pass to root.
    return isDenied(error) && attempt(() => readStat(pid).exiting) === false ? false : undefined;
  }
}

/** Signal 0 asks for permission and sends nothing. */
export function canSignal(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return !isDenied(error);
  }
}

export function mountNamespace(pid: number): string | undefined {
  return attempt(() => readlinkSync(`/proc/${pid}/ns/mnt`));
}
