import { printableBytes } from "../linux/printable.ts";
import type { Policy } from "../model/policy.ts";
import { type Scan, seconds } from "../model/scan.ts";
import type { KillPlan } from "../model/wait.ts";
import type { Cure } from "./cures.ts";
import type { Module } from "./module.ts";
import { type Busy, type MissingProof, type Pending, planFor } from "./rule.ts";
import type { ModuleSample } from "./sample.ts";

// The kill rule's decision in words, for ps, /status and the records of stalls.

/** A single wake-up may be the module writing the end of its result, so a restless module needs two. */
const RESTLESS_WAKE_UPS = 2;

export type ModuleState = "working" | "finished" | "exiting" | "hung";

export interface Verdict {
  state: ModuleState;
  reason: string;
  /** Nothing suggests that the module has done anything but start and work. */
  looksHealthy?: true;
}

export function verdictOf(module: Module): Verdict {
  const { decision, sample, graces } = module;
  switch (decision.gate) {
    case "scope":
      // The file of a young module is not read until the module writes.
      if (decision.why === "no_wrapper" && !sample.counters) return running("it has written no result");
      if (decision.why === "unreadable") return unproven(`cannot be inspected (${sample.unreadable})`);
      return running(`it is ${OUT_OF_SCOPE[decision.why]}, so the sidecar never ends it`);
    case "proof":
      return describeMissingProof(decision.why, sample);
    case "idleness":
      return { state: "finished", reason: `finished, but ${BUSY[decision.why]}` };
    case "grace": {
      if (!isRestless(module)) return { state: "exiting", reason: "finished and idle now" };
      const why = decision.pending ? PENDING[decision.pending] : "it shows no work, but is not still";
      return Number.isFinite(graces.restlessMs)
        ? { state: "exiting", reason: `finished and restless: ${why}` }
        : { state: "finished", reason: `finished and restless, and --restless-grace-period is off: ${why}` };
    }
    case "hung":
      return { state: "hung", reason: HUNG[decision.kind] };
  }
}

/** Why a finished module is not ended, or after how long it will be. */
export function killPlanOf(module: Module, cure: Cure | undefined, scan: Scan, policy: Policy): KillPlan {
  const { decision, sample, graces } = module;
  if (cure?.outcomes.includes("failed")) return { plan: "failed" };
  if (decision.gate === "idleness" && decision.why !== "first_reading") {
    return { plan: "at_work", objection: BUSY[decision.why] };
  }
  const graceMs = isRestless(module) ? graces.restlessMs : graces.stillMs;
  if (!Number.isFinite(graceMs)) return { plan: "restless_off" };
  const plan = planFor(sample.name, policy, scan.dryRun);
  return plan === "kill" ? { plan, afterSeconds: seconds(graceMs) } : { plan };
}

function isRestless({ decision, idle, mainThread }: Module): boolean {
  if (decision.gate === "hung") return decision.kind === "restless";
  if (decision.gate === "grace" && decision.pending) return true;
  return idle !== undefined && (!mainThread.onFutex || idle.wakeUps >= RESTLESS_WAKE_UPS);
}

function running(detail: string): Verdict {
  return { state: "working", reason: `running; ${detail}`, looksHealthy: true };
}

function unproven(reason: string): Verdict {
  return { state: "working", reason };
}

function describeMissingProof(why: MissingProof, { payload }: ModuleSample): Verdict {
  if (why === "stack_shows_work") return running("its stack shows that its code has not ended");
  if (why === "no_result") return running("it has written no result");
  if (why === "unwatched") return unproven('may have finished, but its stdout cannot be watched; "doctor" says why');
  if (payload.state === "present") return running(`${printableBytes(payload.directory)} may be its payload directory`);
  if (payload.state === "unpacking") return running("it is starting");
  return payload.state === "unknown"
    ? unproven(`not proven finished: the watchdog cannot search its temporary directories (${payload.error})`)
    : unproven("may have finished: its payload directory is gone, but it was not seen to write a result");
}

const OUT_OF_SCOPE = {
  outside_root: "outside --root-pid",
  not_launched: "not started directly by an Ansible worker",
  no_wrapper: "not an AnsiballZ wrapper",
};

const BUSY: Record<Busy, string> = {
  first_reading: "the watchdog has yet to see whether it is idle",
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
