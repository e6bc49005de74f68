import type { Files, Host } from "../host.ts";

/** The wall time of the boot, from which process start times count. Errs early, and moves when the clock steps. */
export function readBootWallMs(host: Host): number {
  return host.wallMs() - readUptimeMs(host);
}

export function readUptimeMs(host: Files): number {
  return Number.parseFloat(host.readShort("/proc/uptime")) * 1000;
}

/** How long the watchdog's main thread has run or waited for a CPU. A sleeping or frozen thread does neither. */
export function readRunnableMs(host: Files): number {
  const [runNs = 0, waitNs = 0] = host.readShort("/proc/self/schedstat").split(" ").map(Number);
  return (runNs + waitNs) / 1e6;
}
