import type { Host } from "./host.ts";

const SLICE_MS = 5;

/** Cuts a long read into time slices, between which scans and scrapes can run. */
export interface TimeSlices {
  host: Host;
  isDue(): boolean;
  yieldToEventLoop(): Promise<void>;
}

export function startTimeSlices(host: Host): TimeSlices {
  let sliceEnd = host.monotonicMs() + SLICE_MS;
  return {
    host,
    isDue: () => host.monotonicMs() > sliceEnd,
    async yieldToEventLoop() {
      await host.sleep(0);
      sliceEnd = host.monotonicMs() + SLICE_MS;
    },
  };
}
