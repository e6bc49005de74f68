import type { Stack } from "../ansible/python/stack.ts";
import type { Scan } from "../model/scan.ts";
import type { ModuleSample } from "./sample.ts";

/** The last attempt to read a module's stack, and the lasting facts from earlier attempts. */
export interface StackReading {
  attemptedAt: number;
  /** The scan and the time at which `stack` came. Both are older than the attempt if that failed and kept the stack. */
  scan: number;
  readAt: number;
  /** Undefined if the attempt failed. */
  stack: Stack | undefined;
  /** The module as it was just before that stack was read. */
  sample: ModuleSample;
  sawModule: boolean;
  /** The name of the module's own payload directory, once a stack has shown it. */
  payload: string | undefined;
  /** A stack has shown the module at work when it cannot have written a result yet. */
  sawResultToCome: boolean;
  /** Whether the last stack that could be read showed a timer. */
  hasTimer: boolean;
}

/** `last` is the module at the previous scan, and `sample` is the module now. */
export function stepStackReading(
  before: StackReading | undefined,
  last: ModuleSample,
  sample: ModuleSample,
  scan: Scan,
): StackReading | undefined {
  if (!scan.answers.stacks.has(sample.id)) return before;
  const stack = scan.answers.stacks.get(sample.id);
  // A read that failed, or that may have stopped short, does not undo a stack that showed work.
  const hasFailed = !stack || stack.mayBeCutShort;
  if (hasFailed && before && stackShows(before, sample) === "work") return { ...before, attemptedAt: scan.now };
  const wroteOnlyZip = last.payload.state === "present" && last.payload.wroteOnlyZip;
  return {
    scan: scan.number,
    attemptedAt: scan.now,
    readAt: scan.now,
    stack,
    sample: last,
    sawModule: before?.sawModule === true || stack?.hasModuleFrame === true,
    payload: stack?.payload ?? before?.payload,
    sawResultToCome: before?.sawResultToCome === true || (stack?.shows === "work" && wroteOnlyZip),
    hasTimer: stack?.hasTimer ?? before?.hasTimer ?? false,
  };
}

/** A stack that shows the exit stays valid. A stack that shows work expires once the module writes or finalizes. */
export function stackShows(reading: StackReading | undefined, sample: ModuleSample): Stack["shows"] {
  // While the module's own payload directory may exist, a missing wrapper means only that py-spy left it out.
  const mayHaveOwnPayload = reading?.payload !== undefined && sample.payload.state !== "gone";
  if (reading?.stack?.shows === "no_wrapper" && mayHaveOwnPayload) return "nothing";
  if (reading?.stack?.shows !== "work") return reading?.stack?.shows ?? "nothing";
  const hasWritten = sample.stdout === "written" && reading.sample.stdout !== "written";
  const beganFinalizing = sample.isFinalizing && !reading.sample.isFinalizing;
  return hasWritten || beganFinalizing ? "nothing" : "work";
}
