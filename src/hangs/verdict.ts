import { printableBytes } from "../linux/printable.ts";
import { isFutex } from "../linux/proc.ts";
import { seconds } from "../linux/time.ts";
import type { Proof } from "../model/events.ts";
import type { KillPlan } from "../model/wait.ts";
import { isProvenFinished, type Module } from "./evidence.ts";
import {
  type Busy,
  findMissingProof,
  findOutOfScope,
  type MissingProof,
  type Pending,
  stackProvesExit,
} from "./rule.ts";
import { lacksStack } from "./stack-reading.ts";
import type { Stdout } from "./watches.ts";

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
  const { decision, evidence, graces } = module;
  switch (decision.gate) {
    case "scope":
      // Little is read of a module until it writes.
      if (module.readAt === undefined) return running("it is starting");
      if (decision.why === "no_wrapper" && evidence.isWrapper === undefined && evidence.stdout === "empty")
        return running("it has written no result");
      if (decision.why === "unreadable") return unproven(`cannot be inspected (${evidence.unreadable})`);
      return running(`it is ${OUT_OF_SCOPE[decision.why]}, so the sidecar never ends it`);
    case "proof":
      return describeMissingProof(decision.why, module);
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
export function killPlanOf(module: Module): KillPlan {
  const { decision, graces, cure, plan } = module;
  if (cure.outcomes.includes("failed")) return { plan: "failed" };
  if (decision.gate === "idleness" && decision.why !== "first_reading") {
    return { plan: "at_work", objection: BUSY[decision.why] };
  }
  const graceMs = isRestless(module) ? graces.restlessMs : graces.stillMs;
  if (!Number.isFinite(graceMs)) return { plan: "restless_off" };
  return plan === "kill" ? { plan, afterSeconds: seconds(graceMs) } : { plan };
}

function isRestless({ decision, idle, wchan }: Module): boolean {
  if (decision.gate === "hung") return decision.kind === "restless";
  if (decision.gate === "grace" && decision.pending) return true;
  return idle !== undefined && (!isFutex(wchan) || idle.wakeUps >= RESTLESS_WAKE_UPS);
}

function running(detail: string): Verdict {
  return { state: "working", reason: `running; ${detail}`, looksHealthy: true };
}

function unproven(reason: string): Verdict {
  return { state: "working", reason };
}

function describeMissingProof(why: MissingProof, { payload }: Module): Verdict {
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

// What the `cure` command accepts as showing that a module has finished. A person has decided, so idleness, grace and
// exclusion do not apply, and one sign is enough where the other could not be looked for.

/** The payload directory is gone, no fork can have removed it, and it is not known whether the module wrote. */
export function hasProbablyFinished({ evidence, stackReading, wchan }: Module): boolean {
  // Anyone can delete the directory, so the main thread must also wait on a lock, and not have run while py-spy read it.
  if (!isFutex(wchan) || stackReading?.stack?.mayBeCutShort) return false;
  const missing = findOutOfScope(evidence) ?? findMissingProof(evidence);
  return (missing === "write_not_seen" || missing === "unwatched") && !evidence.hadChild;
}

export interface Finish {
  proof: Proof;
  text: string;
}

/** Undefined if nothing shows that the module has finished, or if a stack that has yet to be read may show otherwise. */
export function findFinish(module: Module, hasStacks: boolean): Finish | undefined {
  const { evidence } = module;
  if (stackProvesExit(evidence) && isProvenFinished(evidence))
    return { proof: "stack", text: "its stack shows that Python is exiting" };
  if (hasStacks && lacksStack(module)) return undefined;
  const byDirectory = (more: string): Finish => ({
    proof: "directory",
    text: `its payload directory is gone, and ${more}`,
  });
  if (hasProbablyFinished(module))
    return byDirectory("it has had no child that could have removed it; its result was not seen");
  if (!isProvenFinished(evidence)) return undefined;
  return byDirectory(evidence.stdout === "unknown" ? "Python is finalizing" : "it has written to stdout");
}

/** Whether a module is known not to have got as far as its result. */
export function isWithoutResult({ looksHealthy, stdout }: Verdict & { stdout: Stdout }): boolean {
  return looksHealthy === true && !stdout.startsWith("written");
}
