import { errorCode, isGone } from "./errors.ts";
import type { Host } from "./host.ts";
import { procMatchesPidNamespace } from "./proc/access.ts";
import { isZombie, readStat } from "./proc/stat.ts";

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
