import { attempt } from "../errors.ts";
import type { Files } from "../host.ts";
import { yamaAllowsReading } from "./access.ts";
import { readTargets } from "./descriptors.ts";
import { isFutex, listPids, readWchan } from "./process.ts";
import type { Stat } from "./stat.ts";

// Tells apart waits that have the same wchan.

/** Whether a process waits, with no time limit, for someone to type on its terminal. */
export function readsTerminal(host: Files, pid: number, { catchesAlarm }: Stat): boolean {
  // A read from a TCP socket can show as wait_woken too.
  if (!/^(wait_woken|n_tty_read)/.test(readWchan(host, pid))) return false;
  const byDescriptor = readTargets(host, pid);
  const targets = [...byDescriptor.values()];
  // A program opens /dev/tty to ask for a password.
  if (targets.includes("/dev/tty")) return true;
  const hasSocket = targets.some((target) => target?.startsWith("socket:"));
  // Before ansible-core 2.15, a `pause` with a time limit also reads the terminal, until its alarm goes off.
  return byDescriptor.get("0")?.startsWith("/dev/pts/") === true && !hasSocket && !catchesAlarm;
}

/** Whether a thread of the process sleeps for a set time, and no thread waits for anything but a timer or a lock. */
export function onlySleeps(host: Files, pid: number): boolean {
  const waits = listPids(host, `/proc/${pid}/task`).map((tid) => ({ tid, wchan: readWchan(host, tid) }));
  const notOnLocks = waits.filter(({ wchan }) => !isFutex(wchan));
  return notOnLocks.length > 0 && notOnLocks.every(({ tid, wchan }) => isSleep(host, tid, wchan));
}

/** Before Python 3.11, time.sleep is a select(2) on no descriptors. A call's arguments need the right to trace. */
function isSleep(host: Files, tid: number, wchan: string): boolean {
  if (wchan.includes("nanosleep")) return true;
  if (!/select|poll_schedule/.test(wchan) || !yamaAllowsReading(host)) return false;
  return /^\d+ 0x0 /.test(attempt(() => host.readShort(`/proc/${tid}/syscall`)) ?? "");
}
