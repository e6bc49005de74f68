import type { Files, Host } from "../host.ts";

/** The wall time of the boot, which process start times count from. It moves when the wall clock steps, and errs early. */
export function readBootWallMs(host: Host): number {
  const wallMs = host.wallMs();
  return wallMs - readUptimeMs(host);
}

export function readUptimeMs(host: Files): number {
  return Number.parseFloat(host.readShort("/proc/uptime")) * 1000;
}

/** How long our main thread has run or wanted to, so far. A sleeping or frozen thread does neither. */
export function readRunnableMs(host: Files): number {
  const [runNs = 0, waitNs = 0] = host.readShort("/proc/self/schedstat").split(" ").map(Number);
  return (runNs + waitNs) / 1e6;
}
