import { kill } from "../act/signal.ts";
import type { Sent } from "../core/scan.ts";
import type { Hang, Sink } from "../events/events.ts";
import type { Host } from "../host/host.ts";
import type { Module } from "./module.ts";

/**
 * Logs the hang and sends the signal. `fresh` is the module as it has just been read again, with no cache, and put to
 * the kill rule again. It is undefined if the module has gone.
 */
export function killIfStillHung(host: Host, fresh: Module | undefined, record: Hang, emit: Sink): Sent {
  if (fresh?.decision.gate !== "passed" || fresh.decision.plan !== "kill") return { result: "withheld" };
  const { pid, startMs, family } = fresh.sample;
  emit(record);
  const sent = kill(host, pid, startMs);
  // The forks hold the module's stdout too. They go second, so that the module cannot react to their end.
  if (sent.result === "sent") for (const fork of family?.forks ?? []) kill(host, fork.pid, fork.startMs);
  return sent;
}
