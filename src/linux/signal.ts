import { errorCode, isGone } from "./errors.ts";
import type { Host } from "./host.ts";
import { procIsOurs } from "./proc/access.ts";
import { isZombie, readStat } from "./proc/stat.ts";

// The only file that sends a signal to a process which we did not start.

export type SignalResult = { result: "sent" | "gone" } | { result: "failed"; error: string };

/**
 * Sends SIGKILL to one process, if the pid is still that process.
 * Not SIGTERM: Python cleans nothing up on it, and a module's handler could turn a good result into a failure.
 */
export function kill(host: Host, pid: number, startMs: number): SignalResult {
  try {
    // 0 and negative pids mean groups.
    if (!(pid > 1) || pid === host.self.pid || !procIsOurs(host)) return { result: "failed", error: "EINVAL" };
    const now = readStat(host, pid);
    if (now.startMs !== startMs || now.isThread || isZombie(now)) return { result: "gone" };
    host.signal(pid, "SIGKILL");
    return { result: "sent" };
  } catch (error) {
    return isGone(error) ? { result: "gone" } : { result: "failed", error: errorCode(error) };
  }
}
