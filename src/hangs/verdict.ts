import type { Policy } from "../core/policy.ts";
import { type Scan, seconds } from "../core/scan.ts";
import { printableBytes } from "../proc/text.ts";
import type { Fate } from "../runs/wait.ts";
import type { Cure } from "./cures.ts";
import type { Module } from "./module.ts";
import { type Busy, type Doubt, type OutOfScope, type Pending, planFor } from "./rule.ts";
import type { ModuleSample, Payload } from "./sample.ts";

// The kill rule's decision in words, for ps, /status and the records of stalls.

/** One wake-up may be the end of the result. It takes two to be restless. */
const RESTLESS_WAKE_UPS = 2;

export type ModuleState = "working" | "finished" | "exiting" | "hung";

export interface Verdict {
  state: ModuleState;
  reason: string;
}

export function verdictOf(module: Module): Verdict {
  const { decision, sample, graces } = module;
  switch (decision.gate) {
    case "scope":
      // The file of a young module is not read until the module writes.
      if (decision.why === "no_wrapper" && !sample.counters)
        return { state: "working", reason: describeDoubt("no_result", sample) };
      return { state: "working", reason: describeScope(decision.why, sample) };
    case "proof":
      return { state: "working", reason: describeDoubt(decision.why, sample) };
    case "idleness":
      return { state: "finished", reason: `finished, but ${BUSY[decision.why]}` };
    case "grace": {
      if (!isRestless(module)) return { state: "exiting", reason: "finished and idle now" };
      const why = decision.pending ? PENDING[decision.pending] : "it shows no work, but is not still";
      return Number.isFinite(graces.restlessMs)
        ? { state: "exiting", reason: `finished and restless: ${why}` }
        : { state: "finished", reason: `finished and restless, and --restless-grace-period is off: ${why}` };
    }
    case "passed":
      return { state: "hung", reason: HUNG[decision.kind] };
  }
}

/** Why a finished module is not ended, or after how long it will be. */
export function fateOf(module: Module, cure: Cure | undefined, scan: Scan, policy: Policy): Fate {
  const { decision, sample, graces } = module;
  if (cure?.outcomes.includes("failed")) return { plan: "failed" };
  if (decision.gate === "idleness" && decision.why !== "first_reading") {
    return { plan: "at_work", objection: verdictOf(module).reason };
  }
  const graceMs = isRestless(module) ? graces.restlessMs : graces.stillMs;
  if (!Number.isFinite(graceMs)) return { plan: "restless_off" };
  const plan = planFor(sample.name, policy, scan.dryRun);
  if (plan !== "kill") return { plan };
  // One look cannot tell whether a sidecar runs, or with which flags.
  return { plan: policy.oneLook ? "one_look" : plan, afterSeconds: seconds(graceMs) };
}

function isRestless({ decision, idle, mainThread }: Module): boolean {
  if (decision.gate === "passed") return decision.kind === "restless";
  if (decision.gate === "grace" && decision.pending) return true;
  return idle !== undefined && (!mainThread.onFutex || idle.wakeUps >= RESTLESS_WAKE_UPS);
}

function describeScope(why: OutOfScope, { unreadable }: ModuleSample): string {
  switch (why) {
    case "outside_root":
      return "outside --root-pid, so it is never ended";
    case "unreadable":
      return `cannot be inspected (${unreadable})`;
    case "not_launched":
      return "not started directly by an Ansible worker, so it is never ended";
    case "no_wrapper":
      return "not an AnsiballZ wrapper, so it is never ended";
  }
}

function describeDoubt(why: Doubt, { payload }: ModuleSample): string {
  switch (why) {
    case "stack_shows_work":
      return "not finished: its stack shows that its code has not ended";
    case "no_result":
      return "not finished: it has written no result";
    case "payload":
      return describePayload(payload);
    case "unwatched":
      return "not proven finished: its stdout cannot be watched; ansible-watchdog doctor says why";
    case "write_not_seen":
      return "not proven finished: its payload directory is gone, but it was not seen to write a result";
  }
}

function describePayload(payload: Payload): string {
  if (payload.state === "present") {
    return `not proven finished: ${printableBytes(payload.directory)} may be its payload directory`;
  }
  return payload.state === "unknown"
    ? `not proven finished: cannot search its temporary directories (${payload.error})`
    : "not finished: it is starting";
}

const BUSY: Record<Busy, string> = {
  first_reading: "not yet seen to be idle",
  io: "it still reads or writes",
  cpu: "it still uses CPU",
  stopped: "a thread or child is stopped, or waits for a disk",
  processes: "it still starts or ends processes",
  program: "it has a child that runs another program",
  connections: "it still opens or closes connections",
  traffic: "bytes move on its connections",
  unmeasured: "it is awake beside a connection whose traffic cannot be measured",
};

const PENDING: Record<Pending, string> = {
  answer: "it may be waiting for the answer to a request",
  timer: "its stack shows a timer",
  forks: "it has idle forks",
  had_child: "it has had a child, which may have removed its payload directory",
};

const HUNG = {
  still: "finished, and idle for the whole grace period",
  restless: "finished, and restless with no work for the whole restless grace period",
};
