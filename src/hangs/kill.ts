import { attempt, unlessGone } from "../linux/errors.ts";
import type { Host } from "../linux/host.ts";
import { readDescriptors, readPipe } from "../linux/proc/descriptors.ts";
import { kill } from "../linux/signal.ts";
import type { Hang, Sink } from "../model/events.ts";
import type { KillResult } from "../model/scan.ts";
import type { Module } from "./module.ts";
import type { Family, ModuleSample } from "./sample.ts";

/**
 * Logs the hang and sends the signal. `fresh` is the module as it has just been read again, with no cache, and put to
 * the kill rule again. `fresh` is undefined if the module has gone.
 */
export function killIfStillHung(host: Host, fresh: Module | undefined, record: Hang, emit: Sink): KillResult {
  if (fresh?.decision.gate !== "hung" || fresh.decision.plan !== "kill") return { result: "withheld" };
  const { pid, startMs } = fresh.sample;
  const forks = attempt(() => findForksOnOutput(host, fresh.sample));
  if (!forks) return { result: "withheld" };
  emit({ ...record, forks: forks.length });
  const sent = kill(host, pid, startMs);
  // The forks go second, so that the module cannot react to their end.
  if (sent.result === "sent") for (const fork of forks) kill(host, fork.pid, fork.startMs);
  return sent;
}

/** A fork that has closed the module's output is a daemon, and would have outlived a normal exit too. */
function findForksOnOutput(host: Host, { pid, readerPid, family }: ModuleSample): Family["forks"] {
  if (!family?.forks.length) return [];
  const pipesOf = (holder: number): string[] => readDescriptors(host, holder, "pipe").map(({ inode }) => inode);
  const output = readerPid === undefined ? [1, 2].map((fd) => readPipe(host, pid, fd)) : pipesOf(readerPid);
  return family.forks.filter((fork) => unlessGone(() => pipesOf(fork.pid))?.some((pipe) => output.includes(pipe)));
}
