import type { Launch } from "../ansible/roles.ts";
import type { Work } from "./idle.ts";

export type Payload =
  | { state: "gone" }
  | { state: "unpacking" }
  | { state: "present"; directory: string }
  | { state: "deleted"; directory: string }
  | { state: "unknown"; error: string };

/** What one scan learnt of a module. Undefined stands for "not known". */
export interface Evidence {
  /** The errno of a read that failed. */
  unreadable: string | undefined;
  launch: Launch | undefined;
  isWrapper: boolean | undefined;
  payload: Payload;
  onFutex: boolean;
  work: Work | "none" | undefined;
}

export type ModuleState = "working" | "exiting" | "hung";

export interface Verdict {
  state: ModuleState;
  reason: string;
}

const WORK: Record<Work, string> = {
  io: "it still reads or writes",
  cpu: "it still uses CPU",
  stopped: "a thread or child is stopped, or waits for a disk",
  network: "a thread keeps waking while a socket is open",
  processes: "it still starts or ends processes",
};

/** The kill rule. Returns the first thing that speaks against a kill, or undefined if nothing does. */
export function findObjection(evidence: Evidence): string | undefined {
  const { payload, work } = evidence;
  if (evidence.unreadable !== undefined) return `cannot be inspected (${evidence.unreadable})`;
  if (evidence.launch === undefined) return "not started directly by an Ansible worker, so it is never ended";
  if (evidence.isWrapper !== true) return "not an AnsiballZ wrapper, so it is never ended";
  switch (payload.state) {
    case "unpacking":
      return "not finished: it is starting, or has not paused yet";
    case "present":
      return `not proven finished: ${payload.directory} may be its payload directory`;
    case "deleted":
      return `not proven finished: someone else deleted ${payload.directory}`;
    case "unknown":
      return `not proven finished: cannot search its temporary directories (${payload.error})`;
    case "gone":
      break;
  }
  if (!evidence.onFutex) return "finished, but its main thread is not on a futex";
  if (work === undefined) return "finished, but not yet seen to be idle";
  return work === "none" ? undefined : `finished, but ${WORK[work]}`;
}

/** `idleMs` is how long there has been no objection, in observed time. */
export function judge(evidence: Evidence, idleMs: number, graceMs: number): Verdict {
  const objection = findObjection(evidence);
  if (objection !== undefined) return { state: "working", reason: objection };
  return idleMs >= graceMs
    ? { state: "hung", reason: "finished, and idle for the whole grace period" }
    : { state: "exiting", reason: "finished and idle now" };
}
