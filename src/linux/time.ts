import type { Clocks, Files, Host } from "./host.ts";

/** The time of something that has not happened: earlier than any other. */
export const NEVER = Number.NEGATIVE_INFINITY;

/** File times and process start times can be this far behind the wall clock. */
export const FILE_TIME_SLACK_MS = 1000;

export function seconds(ms: number): number {
  return Math.round(ms) / 1000;
}

/** The wall time of the boot, from which process start times count. Errs early, and moves when the clock steps. */
export function readBootWallMs(host: Host): number {
  return host.wallMs() - readUptimeMs(host);
}

export function readUptimeMs(host: Files): number {
  return Number.parseFloat(host.readShort("/proc/uptime")) * 1000;
}

const SLICE_MS = 5;

/** Makes a host's `yieldIfDue`. All readers share one time slice, so that many short reads yield as one long read does. */
export function createTimeSlicer({ monotonicMs, sleep }: Pick<Clocks, "monotonicMs" | "sleep">): Clocks["yieldIfDue"] {
  let sliceEnd = NEVER;
  return async () => {
    if (monotonicMs() <= sliceEnd) return;
    await sleep(0);
    sliceEnd = monotonicMs() + SLICE_MS;
  };
}
