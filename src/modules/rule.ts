import type { Launch } from "../ansible/roles.ts";
import type { Graces } from "../core/policy.ts";
import { printableBytes } from "../proc/text.ts";
import type { Stack } from "../python/stack.ts";
import type { Payload } from "./claim.ts";
import type { LateWork } from "./idle.ts";

/** What is known of a module at one scan. Undefined stands for "not known". */
export interface Evidence {
  /** The errno of a read that failed. */
  unreadable: string | undefined;
  launch: Launch | undefined;
  isWrapper: boolean | undefined;
  stack: Stack["shows"];
  payload: Payload;
  /** It was seen working, and its worker has read no result since. */
  resultMissing: boolean;
  work: LateWork | "none" | undefined;
}

/** The kill rule. Returns the first thing that speaks against a kill, or undefined if nothing does. */
export function findObjection(evidence: Evidence): string | undefined {
  const doubt = findDoubt(evidence);
  if (doubt !== undefined) return doubt;
  if (evidence.work === undefined) return "finished, but not yet seen to be idle";
  return evidence.work === "none" ? undefined : `finished, but ${WORK[evidence.work]}`;
}

/** The first half of the rule: why the module is not proven to have finished. */
export function findDoubt(evidence: Omit<Evidence, "work">): string | undefined {
  const { stack, payload } = evidence;
  if (evidence.unreadable !== undefined) return `cannot be inspected (${evidence.unreadable})`;
  if (evidence.launch === undefined) return "not started directly by an Ansible worker, so it is never ended";
  if (evidence.isWrapper !== true) return "not an AnsiballZ wrapper, so it is never ended";
  if (stack === "work") return "not finished: its stack shows that its code has not ended";
  if (stack !== "exit" && payload.state !== "gone") return describePayload(payload);
  if (evidence.resultMissing) return "not proven finished: no result has reached its worker";
  return undefined;
}

export type ModuleState = "working" | "finished" | "exiting" | "hung";

export interface Verdict {
  state: ModuleState;
  reason: string;
}

/** How long there has been no objection, and for how much of that nothing has woken, in observed time. */
export interface Quiet {
  idleMs: number;
  stillMs: number;
  restless: boolean;
}

export function judge(evidence: Evidence, quiet: Quiet, graces: Graces): Verdict {
  const objection = findObjection(evidence);
  if (objection !== undefined) return { state: findDoubt(evidence) ? "working" : "finished", reason: objection };
  if (quiet.stillMs >= graces.stillMs)
    return { state: "hung", reason: "finished, and idle for the whole grace period" };
  if (quiet.idleMs >= graces.restlessMs) {
    return { state: "hung", reason: "finished, and restless with no work for the whole restless grace period" };
  }
  if (!quiet.restless) return { state: "exiting", reason: "finished and idle now" };
  return Number.isFinite(graces.restlessMs)
    ? { state: "exiting", reason: "finished and restless: it shows no work, but is not still" }
    : { state: "finished", reason: "finished and restless, and --restless-grace-period is off" };
}

const WORK: Record<LateWork, string> = {
  io: "it still reads or writes",
  cpu: "it still uses CPU",
  stopped: "a thread or child is stopped, or waits for a disk",
  processes: "it still starts or ends processes",
  child: "it has a child that it may be waiting for",
  connections: "it still opens or closes connections",
  traffic: "bytes move on its connections",
  unmeasured: "it is awake beside a connection whose traffic cannot be measured",
};

function describePayload(payload: Exclude<Payload, { state: "gone" }>): string {
  switch (payload.state) {
    case "unpacking":
      return "not finished: it is starting";
    case "present":
      return `not proven finished: ${printableBytes(payload.directory)} may be its payload directory`;
    case "deleted":
      return `not proven finished: its result is lost, or a fork or someone else deleted ${printableBytes(payload.directory)}`;
    case "unknown":
      return `not proven finished: cannot search its temporary directories (${payload.error})`;
  }
}
