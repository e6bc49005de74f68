import type { Launch } from "../ansible/roles.ts";
import type { Stack } from "../ansible/stack.ts";
import type { Work } from "../linux/activity.ts";
import type { HangPlan } from "../model/events.ts";
import { durationFor, isExcluded, type Policy } from "../model/policy.ts";
import type { Payload } from "./payload.ts";
import type { Stdout } from "./watches.ts";

// The kill rule, which docs/design/kill-rule.md explains. The sidecar ends a module only if `decide` plans a kill,
// both at a pass and on a fresh reading just before the signal.
// A failed read of a process blocks the kill. So does a missing stack or watch, or a failed search for the payload
// directory, unless there is other proof.

/** What is known of a module at one moment. */
export interface Evidence {
  /** Undefined for a pipelined module, which Ansible sends to Python's stdin instead of in a file. */
  name: string | undefined;
  /** False for a process outside --root-pid. */
  underRootPid: boolean;
  /** The errno of a read that failed. */
  unreadable: string | undefined;
  /** How Ansible started the module. Undefined if Ansible did not. */
  launch: Launch | undefined;
  /** The process runs an AnsiballZ wrapper, the script in which Ansible packs a Python module. */
  isWrapper: boolean | undefined;

  /** "nothing" if no stack could be read, or if it says nothing of whether the module's code has ended. */
  stack: Stack["shows"];
  /** "empty": known to have no write yet. "unknown": watched too late to tell. "unwatched": a watch failed. */
  stdout: Stdout;
  /** The temporary directory into which the wrapper unpacks the module. The wrapper removes it when the code ends. */
  payload: Payload["state"];
  /** Python has given up its SIGINT handler, which it does once it has flushed stdout and begins to finalize. */
  isFinalizing: boolean;

  /** What the module and its descendants did since the last reading. Undefined until there are two readings. */
  work: LateWork | "none" | undefined;
  /** A live descendant runs another program, and so is no fork of the module. */
  hasChildProgram: boolean;

  /** A live descendant is a fork that has not called exec. */
  hasForks: boolean;
  /** The module has had a child process at some time. */
  hadChild: boolean;
  /** The last stack that could be read showed a thread in `threading.Timer` or in `sched`. */
  hasTimer: boolean;
  /** A thread may be waiting for the answer to a request that the module sent on a connection. */
  awaitsAnswer: boolean;
  /** For how long no process has worked. Time in which the pod was frozen does not count. */
  idleMs: number;
  /** For how long the main thread has waited on a lock, with no thread waking. */
  stillMs: number;
}

/** The first gate that is closed, and why. "hung" means that gates 1 to 4 are open, and `plan` gives 5 and 6. */
export type Decision =
  | { gate: "scope"; why: OutOfScope }
  | { gate: "proof"; why: MissingProof }
  | { gate: "idleness"; why: Busy }
  | { gate: "grace"; leftMs: number; pending: Pending | undefined }
  | { gate: "hung"; plan: HangPlan; kind: "still" | "restless"; pending: Pending | undefined };

export function decide(evidence: Evidence, policy: Policy, dryRun: boolean): Decision {
  const outOfScope = findOutOfScope(evidence);
  if (outOfScope) return { gate: "scope", why: outOfScope };

  const doubt = findMissingProof(evidence);
  if (doubt) return { gate: "proof", why: doubt };

  const busy = findBusy(evidence);
  if (busy) return { gate: "idleness", why: busy };

  const graces = gracePeriodsFor(policy, evidence.name);
  const pending = findPending(evidence);
  const stillLeftMs = pending ? Number.POSITIVE_INFINITY : graces.stillMs - evidence.stillMs;
  const leftMs = Math.min(stillLeftMs, graces.restlessMs - evidence.idleMs);
  if (leftMs > 0) return { gate: "grace", leftMs, pending };

  const plan = planFor(evidence.name, policy, dryRun);
  return { gate: "hung", plan, kind: stillLeftMs <= 0 ? "still" : "restless", pending };
}

// 1. Scope: is the process a module whose exit status Ansible ignores?

export type OutOfScope = "outside_root" | "unreadable" | "not_launched" | "no_wrapper";

export function findOutOfScope(evidence: Evidence): OutOfScope | undefined {
  if (!evidence.underRootPid) return "outside_root";
  if (evidence.unreadable !== undefined) return "unreadable";
  if (evidence.launch === undefined) return "not_launched";
  if (evidence.isWrapper !== true) return "no_wrapper";
  return undefined;
}

// 2. Proof: has the module written its result?

export type MissingProof = "no_result" | "stack_shows_work" | "payload" | "unwatched" | "write_not_seen";

export function findMissingProof(evidence: Evidence): MissingProof | undefined {
  const { stack, stdout, payload, isFinalizing } = evidence;
  if (stdout === "empty") return "no_result";
  if (stack === "work") return "stack_shows_work";
  if (stackProvesExit(evidence)) return undefined;
  // With no stack, proof takes two signs: the payload directory is gone, and stdout was written or Python finalizes.
  if (payload !== "gone") return "payload";
  if (stdout === "unwatched") return "unwatched";
  if (stdout === "unknown" && !isFinalizing) return "write_not_seen";
  return undefined;
}

/** py-spy can leave frames out, so a stack that merely lacks the wrapper needs a second sign. */
export function stackProvesExit({ stack, payload, isFinalizing }: Evidence): boolean {
  return stack === "shutdown" || (stack === "no_wrapper" && (payload === "gone" || isFinalizing));
}

// 3. Idleness: is the finished module doing nothing?

export type LateWork = Work | "connections" | "traffic" | "unmeasured";

export type Busy = LateWork | "first_reading" | "program";

function findBusy({ work, hasChildProgram }: Evidence): Busy | undefined {
  if (work === undefined) return "first_reading";
  if (work !== "none") return work;
  if (hasChildProgram) return "program";
  return undefined;
}

// 4. Grace: has the module been idle for long enough? The short period is for a still module with nothing pending.

export type Pending = "answer" | "timer" | "forks" | "had_child";

function findPending(evidence: Evidence): Pending | undefined {
  if (evidence.awaitsAnswer) return "answer";
  if (evidence.hasTimer) return "timer";
  if (evidence.hasForks) return "forks";
  // A fork that leaves through sys.exit removes the payload directory of a module that still works.
  if (evidence.hadChild && evidence.stack !== "shutdown" && !evidence.isFinalizing) return "had_child";
  return undefined;
}

export interface GracePeriods {
  /** For a module whose main thread waits on a lock, with no thread waking and nothing pending. */
  stillMs: number;
  /** For any other module that does no work. */
  restlessMs: number;
}

const RESTLESS_FACTOR = 10;

export function gracePeriodsFor({ grace, restlessGrace }: Policy, name: string | undefined): GracePeriods {
  // A module of unknown name gets the longest periods that any module has.
  const names =
    name === undefined ? [undefined, ...grace.names.keys(), ...(restlessGrace?.names.keys() ?? [])] : [name];
  const stillOf = (one: string | undefined): number => durationFor(grace, one);
  const restlessOf = (one: string | undefined): number =>
    (restlessGrace && durationFor(restlessGrace, one)) || RESTLESS_FACTOR * stillOf(one);
  const stillMs = Math.max(...names.map(stillOf));
  return { stillMs, restlessMs: Math.max(stillMs, ...names.map(restlessOf)) };
}

// 5. Exclusion and 6. dry run: has the user allowed the signal?

export function planFor(name: string | undefined, policy: Policy, dryRun: boolean): HangPlan {
  if (isExcluded(name, policy)) return "excluded";
  if (dryRun) return "dry_run";
  return "kill";
}
