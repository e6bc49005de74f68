import type { Clocks } from "../linux/host.ts";
import type { Sink } from "../model/events.ts";

const KEPT = 20;

/** Newest first. */
export interface RecentLists {
  recentKills: object[];
  recentAborts: object[];
}

/** Keeps the last few kills and aborts in `lists`, for /status. */
export function createRecentSink(lists: RecentLists, clocks: Clocks): Sink {
  return ({ event, ...record }) => {
    const name = event === "hang_outcome" ? "recentKills" : event === "abort" ? "recentAborts" : undefined;
    if (name)
      lists[name] = [{ time: new Date(clocks.wallMs()).toISOString(), ...record }, ...lists[name]].slice(0, KEPT);
  };
}
