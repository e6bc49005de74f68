import { attempt } from "../errors.ts";
import type { Files } from "../host.ts";
import { yamaAllowsReading } from "./access.ts";
import { readTargets } from "./descriptors.ts";
import { isFutex, listPids, readWchan } from "./process.ts";
import type { Stat } from "./stat.ts";

// Tells apart waits that have the same wchan.

/** Whether a process waits, with no time limit, for someone to type on its terminal. */
export function readsTerminal(host: Files, pid: number, { catchesAlarm }: Stat, hasTcp: () => boolean): boolean {
  if (!/^(wait_woken|n_tty_read)/.test(readWchan(host, pid))) return false;
  const byDescriptor = readTargets(host, pid);
  const targets = [...byDescriptor.values()];
  // A program opens /dev/tty to ask for a password.
  // A read from a TCP socket shows as wait_woken too, so only the call's descriptor tells the two apart.
  if (targets.includes("/dev/tty"))
    return !hasTcp() || byDescriptor.get(String(readFirstArgument(host, pid))) === "/dev/tty";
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

/** Before Python 3.11, time.sleep is a select(2) on no descriptors. */
function isSleep(host: Files, tid: number, wchan: string): boolean {
  return wchan.includes("nanosleep") || (/select|poll_schedule/.test(wchan) && readFirstArgument(host, tid) === 0);
}

/** The first argument of the system call in which a thread waits. Undefined without the right to trace the thread. */
function readFirstArgument(host: Files, tid: number): number | undefined {
  const call = yamaAllowsReading(host) ? attempt(() => host.readShort(`/proc/${tid}/syscall`)) : undefined;
  const argument = /^\d+ (0x\w+) /.exec(call ?? "")?.[1];
  return argument === undefined ? undefined : Number(argument);
}
