import { attempt } from "../linux/errors.ts";
import type { Host } from "../linux/host.ts";
import { holdsPipe, readDescriptors } from "../linux/proc/descriptors.ts";
import { kill } from "../linux/signal.ts";
import type { Hang, Sink } from "../model/events.ts";
import type { KillResult } from "../model/scan.ts";
import type { Module } from "./module.ts";

/**
 * Logs the hang and sends the signal. `fresh` is the module as it has just been read again, with no cache, and put to
 * the kill rule again. `fresh` is undefined if the module has gone.
 */
export function killIfStillHung(host: Host, fresh: Module | undefined, record: Hang, emit: Sink): KillResult {
  if (fresh?.decision.gate !== "hung" || fresh.decision.plan !== "kill") return { result: "withheld" };
  const { pid, startMs, family, readerPid = 0 } = fresh.sample;
  // A fork that has closed the module's output is a daemon, and would have outlived a normal exit too.
  const forks = family?.forks.filter((fork) => attempt(() => sharesPipe(host, fork.pid, readerPid)) !== false) ?? [];
  emit({ ...record, forks: forks.length });
  const sent = kill(host, pid, startMs);
  // The forks go second, so that the module cannot react to their end.
  if (sent.result === "sent") for (const fork of forks) kill(host, fork.pid, fork.startMs);
  return sent;
}

function sharesPipe(host: Host, pid: number, otherPid: number): boolean {
  return readDescriptors(host, pid, "pipe").some(({ inode }) => holdsPipe(host, otherPid, inode));
}
