import type { Clocks } from "../linux/host.ts";
import type { Sink } from "../model/events.ts";

const MAX_RECORDS = 20;

export type RecentLists = Record<"recentKills" | "recentAborts", object[]>;

/** Keeps the last few kills and aborts in `lists`, newest first, for /status. */
export function createRecentSink(lists: RecentLists, clocks: Clocks): Sink {
  return ({ event, ...record }) => {
    const name = event === "hang_outcome" ? "recentKills" : event === "abort" ? "recentAborts" : undefined;
    if (!name) return;
    lists[name] = [{ time: new Date(clocks.wallMs()).toISOString(), ...record }, ...lists[name]].slice(0, MAX_RECORDS);
  };
}
