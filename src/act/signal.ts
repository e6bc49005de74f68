import { procIsOurs } from "../proc/access.ts";
import { errorCode, isGone } from "../proc/files.ts";
import { isZombie, readStat } from "../proc/stat.ts";

// The only file that sends signals.

export type Sent = { result: "sent" | "gone" } | { result: "failed"; error: string };

export interface Target {
  pid: number;
  stat: { startMs: number };
}

/**
 * Sends SIGKILL to one process, if the pid is still that process.
 * Not SIGTERM: Python cleans nothing up on it, and a module's handler could turn a good result into a failure.
 */
export function kill({ pid, stat }: Target): Sent {
  try {
    // 0 and negative pids mean groups.
    if (!(pid > 1) || pid === process.pid || !procIsOurs()) return { result: "failed", error: "EINVAL" };
    const now = readStat(pid);
    if (now.startMs !== stat.startMs || now.isThread || isZombie(now)) return { result: "gone" };
    process.kill(pid, "SIGKILL");
    return { result: "sent" };
  } catch (error) {
    return isGone(error) ? { result: "gone" } : { result: "failed", error: errorCode(error) };
  }
}

/** A process that is still there this long after SIGKILL has survived it. */
export const CONFIRM_WITHIN_MS = 5000;

/** When to look again after a signal: soon at first, then less and less often. */
export function confirmDelayMs(sinceSignalMs: number): number {
  return sinceSignalMs < CONFIRM_WITHIN_MS ? Math.max(25, sinceSignalMs) : Number.POSITIVE_INFINITY;
}
