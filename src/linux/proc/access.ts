import { attempt, isDenied, isGone } from "../errors.ts";
import type { Files, Host } from "../host.ts";
import { listPids, readIo, readWchan } from "./process.ts";
import { readStat } from "./stat.ts";

const CAP_SYS_PTRACE = 1 << 19;

/** A missing file says no; a failed read says nothing, and throws. */
function holds(check: () => boolean): boolean {
  try {
    return check();
  } catch (error) {
    if (isGone(error)) return false;
    throw error;
  }
}

/** Whether /proc is that of our own PID namespace. If not, its pids mean other processes to kill(2). */
export function procIsOurs(host: Host): boolean {
  return holds(() => host.readLink("/proc/self") === String(host.self.pid));
}

/** Node's helper threads sleep nearly always, so a kernel that reports wchan reports theirs. */
export function kernelReportsWchan(host: Host): boolean {
  return holds(() => {
    readIo(host, host.self.pid);
    return listPids(host, "/proc/self/task").some((tid) => !["", "0"].includes(readWchan(host, tid)));
  });
}

/** Without access wchan reads 0 with no error, so we ask for io. Undefined if the answer says nothing of our access. */
export function canRead(host: Files, pid: number): boolean | undefined {
  try {
    readIo(host, pid);
    host.readLink(`/proc/${pid}/root`);
    return true;
  } catch (error) {
    // The files of an exiting process pass to root.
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

/** Whether Yama lets us read another process's memory. Each refused try would put its argv in the kernel's log. */
export function yamaAllowsReading(host: Files): boolean {
  try {
    const scope = Number.parseInt(host.readShort("/proc/sys/kernel/yama/ptrace_scope"), 10);
    return scope === 0 || (scope <= 2 && helpersMayTrace(host));
  } catch (error) {
    return isGone(error);
  }
}

/** A helper keeps our capability only if we are root, or it is ambient. */
function helpersMayTrace(host: Files): boolean {
  const status = host.readShort("/proc/self/status");
  const set = /\nUid:\t\d+\t0\t/.test(status) ? /\nCapEff:\t\w*(\w{6})\n/ : /\nCapAmb:\t\w*(\w{6})\n/;
  return (Number.parseInt(set.exec(status)?.[1] ?? "0", 16) & CAP_SYS_PTRACE) !== 0;
}

export function mountNamespace(host: Files, pid: number): string | undefined {
  return attempt(() => host.readLink(`/proc/${pid}/ns/mnt`));
}
