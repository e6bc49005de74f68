import { errorCode, type Host, isGone, unlessGone } from "./host.ts";
import { isZombie, readStat } from "./proc.ts";

// The only file that signals a process which the watchdog did not start.

export type SignalResult = { result: "sent" | "gone" } | { result: "failed"; error: string };

/**
 * Sends SIGKILL to a process, unless its pid has been reused.
 * Not SIGTERM: Python cleans nothing up on it, and a module's handler could turn a good result into a failure.
 */
export function kill(host: Host, pid: number, startMs: number): SignalResult {
  try {
    // To kill(2), 0 and negative pids mean process groups.
    if (!(pid > 1) || pid === host.self.pid || !procMatchesPidNamespace(host))
      return { result: "failed", error: "EINVAL" };
    const stat = readStat(host, pid);
    if (stat.startMs !== startMs || stat.isThread || isZombie(stat)) return { result: "gone" };
    host.signal(pid, "SIGKILL");
    return { result: "sent" };
  } catch (error) {
    return isGone(error) ? { result: "gone" } : { result: "failed", error: errorCode(error) };
  }
}

/** Whether /proc belongs to the watchdog's PID namespace. If not, its pids mean other processes to kill(2). */
export function procMatchesPidNamespace(host: Host): boolean {
  return unlessGone(() => host.readLink("/proc/self")) === String(host.self.pid);
}

/** A process that is still there this long after SIGKILL has survived it. */
export const CONFIRM_WITHIN_MS = 5000;

const MIN_CONFIRM_DELAY_MS = 25;

/** The delay until the next look after a signal, which doubles each time. */
export function confirmDelayMs(sinceSignalMs: number): number {
  return sinceSignalMs < CONFIRM_WITHIN_MS ? Math.max(MIN_CONFIRM_DELAY_MS, sinceSignalMs) : Number.POSITIVE_INFINITY;
}
