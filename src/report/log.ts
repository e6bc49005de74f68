import { type Level, type Logger, type LoggerOptions, stdTimeFunctions } from "pino";
import type { Clocks } from "../linux/host.ts";
import { NEVER } from "../linux/time.ts";
import type { Sink, WatchdogEvent } from "../model/events.ts";
import { isOnlySlow } from "../model/wait.ts";
import { describeAccess, describeMetricsProblem } from "./messages/abilities.ts";
import { describeEvent } from "./messages/records.ts";
import { describeWait } from "./messages/stalls.ts";

/** The level is a word and the time is RFC 3339, as in the operator's own log. */
export const LOG_FORMAT: LoggerOptions = {
  base: undefined,
  formatters: { level: (level) => ({ level }) },
  timestamp: stdTimeFunctions.isoTime,
};

/** A scan error is logged again only after it has not occurred for this long. */
const ERROR_QUIET_MS = 600_000;

export function createLogSink(log: Logger, clocks: Clocks): Sink {
  const lastErrorAt = new Map<string, number>();
  const isRepeat = (error: string): boolean => {
    const [lastAt, now] = [lastErrorAt.get(error) ?? NEVER, clocks.monotonicMs()];
    lastErrorAt.set(error, now);
    return now - lastAt < ERROR_QUIET_MS;
  };
  return (event) => {
    if (event.event === "scan_error" && isRepeat(event.error)) return;
    const message = describeEvent(event);
    if (message !== undefined) log[levelOf(event)](toRecord(event), message);
  };
}

function toRecord(event: WatchdogEvent): object {
  switch (event.event) {
    case "blind":
      return { event: event.event, problem: event.cause.problem, fix: describeAccess(event.cause).nextStep };
    case "cannot_read_operator_metrics":
      return {
        event: event.event,
        problem: event.problem.problem,
        fix: describeMetricsProblem(event.problem).nextStep,
      };
    case "stall":
      return { ...event, nextStep: describeWait(event, event).nextStep };
    case "stall_over":
      return { ...event, wasOnlySlow: undefined };
    default:
      return event;
  }
}

function levelOf(event: WatchdogEvent): Level {
  switch (event.event) {
    case "run_started":
    case "run_ended":
      return "debug";
    case "stall":
      return isOnlySlow(event.reason) ? "info" : "warn";
    case "stall_over":
    case "sighted":
      return "info";
    case "hang_outcome":
    case "abort_outcome":
      return event.outcome === "failed" ? "error" : "info";
    case "dry_run":
      return event.trouble ? "warn" : "info";
    case "scan_error":
      return "error";
    default:
      return "warn";
  }
}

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
