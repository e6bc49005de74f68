import type { Host } from "../linux/host.ts";
import { kill } from "../linux/signal.ts";
import type { Hang, Sink } from "../model/events.ts";
import type { KillResult } from "../model/scan.ts";
import type { Module } from "./module.ts";

/**
 * Logs the hang and sends the signal. `fresh` is the module as it has just been read again, with no cache, and put to
 * the kill rule again. It is undefined if the module has gone.
 */
export function killIfStillHung(host: Host, fresh: Module | undefined, record: Hang, emit: Sink): KillResult {
  if (fresh?.decision.gate !== "passed" || fresh.decision.plan !== "kill") return { result: "withheld" };
  const { pid, startMs, family } = fresh.sample;
  emit(record);
  const sent = kill(host, pid, startMs);
  // The forks hold the module's stdout too. They go second, so that the module cannot react to their end.
  if (sent.result === "sent") for (const fork of family?.forks ?? []) kill(host, fork.pid, fork.startMs);
  return sent;
}
