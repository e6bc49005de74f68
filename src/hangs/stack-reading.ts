import type { Stack } from "../ansible/stack.ts";
import { isFutex } from "../linux/proc.ts";
import { NEVER } from "../linux/time.ts";
import type { Idle } from "./idle.ts";
import type { Payload } from "./payload.ts";
import { type Evidence, findOutOfScope, type GracePeriods } from "./rule.ts";
import type { Stdout } from "./watches.ts";

// When the hang loop reads a module's stack, and for how long that stack counts.

/** Most modules that have finished exit within this time. */
const LINGERS_AFTER_MS = 250;

/** What can be seen of a module's end with no stack, and since when it has looked so. */
export interface Signs {
  stdout: Stdout;
  payload: Payload["state"];
  isFinalizing: boolean;
  since: number;
}

/** The last attempt to read a module's stack, and the lasting facts from earlier attempts. */
export interface StackReading {
  attemptedAt: number;
  /** The signs just before that attempt. Undefined if py-spy could not be run at all. */
  attemptedWith: Signs | undefined;
  /** Undefined if the attempt failed, unless an earlier stack that showed work still stands. */
  stack: Stack | undefined;
  /** The signs just before `stack` was read. */
  signs: Signs;
  /** A stack has shown a frame of a wrapper or of a payload, so a bare Python is a pipelined module. */
  sawModule: boolean;
  /** The name of the module's own payload directory, once a stack has shown it. */
  payload: string | undefined;
  /** A stack has shown the module at work before any result. A watch that began late has then missed no write. */
  sawResultToCome: boolean;
  /** Whether the last stack that could be read showed a timer. */
  hasTimer: boolean;
}

/** The part of a module that decides whether its stack is worth reading. All times are observed time. */
export interface StackSubject {
  readAt: number | undefined;
  graces: GracePeriods;
  /** The kernel function in which the main thread waits. */
  wchan: string;
  signs: Signs;
  stackReading: StackReading | undefined;
  /** Set while the module is proven finished. */
  idle: Idle | undefined;
  evidence: Evidence;
}

export function haveSameSigns(a: Omit<Signs, "since">, b: Signs): boolean {
  return a.stdout === b.stdout && a.payload === b.payload && a.isFinalizing === b.isFinalizing;
}

/** Whether a stack could change what is known of a module, and none has been tried since its signs last changed. */
export function lacksStack({ evidence, stackReading, signs }: StackSubject): boolean {
  const outOfScope = findOutOfScope(evidence);
  // Only a stack can show that a bare Python is a wrapper. A stack changes nothing else about scope.
  const mayBeWrapper = outOfScope === "no_wrapper" && evidence.isWrapper === undefined;
  if (!mayBeWrapper && (outOfScope || evidence.stdout === "empty")) return false;
  return evidence.stack !== "shutdown" && stackReading?.attemptedWith !== signs;
}

/** A call of py-spy costs as much as a hundred passes, so it is made only for a module that lingers. */
export function needsStack(module: StackSubject, now: number): boolean {
  const { evidence, stackReading, signs, graces, idle, wchan, readAt = NEVER } = module;
  if (lacksStack(module)) {
    const looksHung = idle !== undefined || evidence.payload === "gone" || isFutex(wchan);
    return readAt - signs.since >= (looksHung ? Math.min(LINGERS_AFTER_MS, graces.stillMs / 2) : graces.stillMs / 2);
  }
  // An unproven module can end its work with no change in its signs. Each further attempt waits twice as long.
  const isUnproven = findOutOfScope(evidence) === undefined && evidence.stdout !== "empty" && !idle;
  if (!stackReading || !isUnproven) return false;
  return now - stackReading.attemptedAt >= Math.max(graces.stillMs, stackReading.attemptedAt - signs.since);
}

/** `before` is the module as it was just before py-spy ran. */
export function addStack(
  { stackReading: last, signs: signsNow }: StackSubject,
  stack: Stack | undefined,
  before: { signs: Signs; wroteOnlyZip: boolean },
  now: number,
): StackReading {
  const attempted = { attemptedAt: now, attemptedWith: before.signs };
  // An earlier stack that showed work still stands if this read failed, may have stopped short, or shows nothing.
  // The exception is a stack that shows nothing after the payload directory has gone, as the module may have finished.
  const hasCleanedUp = before.signs.payload === "gone" && last?.signs.payload !== "gone";
  const isInconclusive = !stack || stack.mayBeCutShort || (stack.shows === "nothing" && !hasCleanedUp);
  if (isInconclusive && last && stackShows(last, signsNow) === "work") return { ...last, ...attempted };
  // With a refused watch, the result could come unseen. The module would then count as having no result for ever.
  const isResultToCome = stack?.shows === "work" && before.wroteOnlyZip && before.signs.stdout !== "unwatched";
  return {
    ...attempted,
    stack,
    signs: before.signs,
    sawModule: last?.sawModule === true || stack?.hasModuleFrame === true,
    payload: stack?.payload ?? last?.payload,
    sawResultToCome: last?.sawResultToCome === true || isResultToCome,
    hasTimer: stack?.hasTimer ?? last?.hasTimer ?? false,
  };
}

/** A stack that shows work expires once the module first writes or finalizes. Any other counts until the next attempt. */
export function stackShows(reading: StackReading | undefined, signs: Omit<Signs, "since">): Stack["shows"] {
  // While the module's own payload directory may exist, a missing wrapper means only that py-spy left it out.
  const mayHaveOwnPayload = reading?.payload !== undefined && signs.payload !== "gone";
  if (reading?.stack?.shows === "no_wrapper" && mayHaveOwnPayload) return "nothing";
  if (reading?.stack?.shows !== "work") return reading?.stack?.shows ?? "nothing";
  const hasWritten = signs.stdout === "written" && reading.signs.stdout !== "written";
  const beganFinalizing = signs.isFinalizing && !reading.signs.isFinalizing;
  return hasWritten || beganFinalizing ? "nothing" : "work";
}
