import { readShort } from "./files.ts";

/** Time since boot, the clock that process start times are on. */
export function readUptimeMs(): number {
  return Number.parseFloat(readShort("/proc/uptime")) * 1000;
}
