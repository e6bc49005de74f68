import { attempt } from "../../linux/errors.ts";
import { printable } from "../../linux/printable.ts";
import { type Frame, findWhere, isInPayload, payloadOf, shorten } from "./frames.ts";

// Parses the output of `py-spy dump --json`, keeping only names and line numbers.

const MAX_THREADS = 10;
const MAX_FRAMES = 30;

export interface Thread {
  name?: string;
  main: boolean;
  /** Innermost first. */
  frames: Frame[];
}

export interface Stack {
  /**
   * "work": the module's code has not ended. "shutdown": Python is exiting, and joins its threads.
   * "no_wrapper": the main thread is in a finalizer or an atexit handler, or else py-spy has left frames out.
   */
  shows: "work" | "shutdown" | "no_wrapper" | "nothing";
  /** The stack has no wrapper, but the main thread ran while py-spy read it, so the read may have stopped short. */
  mayBeCutShort: boolean;
  /** A thread waits, or may wait, in `threading.Timer` or in `sched`, and so has work ahead of it. */
  hasTimer: boolean;
  /** Some frame is of an AnsiballZ wrapper or its payload. */
  hasModuleFrame: boolean;
  /** The name of the payload directory from which the module's code runs. */
  payload?: string;
  where: string | undefined;
  /** Bounded and printable. The main thread and the blocking thread come first. */
  threads: Thread[];
}

/** The two reasons for which a thread's frames may not reach down to the wrapper. */
export interface DumpConditions {
  /** A greenlet hides the frames of its parent. */
  usesGreenlets: boolean;
  /** py-spy does not stop the process, and may get only the frames of a generator that has just yielded. */
  mainThreadRan: boolean;
}

/** Undefined for anything but a dump of that process. */
export function parseStack(output: string, pid: number, conditions: DumpConditions): Stack | undefined {
  const threads = attempt(() => parseThreads(JSON.parse(output), pid));
  const main = threads?.find((thread) => thread.main);
  if (!threads || !main) return undefined;
  const frames = threads.flatMap((thread) => thread.frames);
  const inWrapper = frames.some(isWrapperFrame);
  const { thread, where } = findWhere(main, threads);
  const shows = inWrapper || frames.some(isLoaderFrame) ? "work" : judgeMainThread(main.frames.at(-1));
  const mayHideWrapper = shows === "no_wrapper" && (conditions.usesGreenlets || conditions.mainThreadRan);
  // Where py-spy leaves out threading.py, both a timer and the main thread that joins it have no frames.
  const mayHideTimer = main.frames.length === 0 && threads.some((one) => one !== main && one.frames.length === 0);
  return {
    shows: mayHideWrapper ? "nothing" : shows,
    mayBeCutShort: shows === "no_wrapper" && conditions.mainThreadRan,
    hasTimer: mayHideTimer || threads.some(isTimer),
    hasModuleFrame: inWrapper || frames.some(isInPayload),
    payload: frames.map(payloadOf).findLast(Boolean),
    where,
    threads: [...new Set([main, thread, ...threads])].slice(0, MAX_THREADS).map(toPrintable),
  };
}

function isWrapperFrame(frame: Frame): boolean {
  return frame.function === "_ansiballz_main" || /(^|\/)AnsiballZ_[^/]*$/.test(frame.file);
}

/**
 * The wrapper runs the module through runpy, or through imp before Ansible 2.9. These frames remain when py-spy leaves
 * out the wrapper's, as it does with every file whose name Python could not decode.
 */
function isLoaderFrame(frame: Frame): boolean {
  return /^<frozen runpy>$|\/python\d[\d.]*t?\/(runpy|imp)\.py$/.test(frame.file);
}

function isTimer({ frames }: Thread): boolean {
  const lineOf = (name: string, file: string): number =>
    frames.find((frame) => frame.function === name && frame.file.endsWith(file))?.line ?? Number.NaN;
  // A stack has no class names. In threading.py, Thread.run stands above _bootstrap_inner and Timer.run below it.
  return lineOf("run", "/threading.py") > lineOf("_bootstrap_inner", "/threading.py") || lineOf("run", "/sched.py") > 0;
}

/** With no wrapper frame, the outermost frame is whatever the interpreter itself has called. */
function judgeMainThread(outermost: Frame | undefined): Stack["shows"] {
  if (!outermost) return "nothing";
  // The interpreter is running a script, or its start-up imports such as sitecustomize.
  if (outermost.function === "<module>" || /^<frozen |\/importlib\/|\/site\.py$/.test(outermost.file)) return "work";
  return outermost.function === "_shutdown" && outermost.file.endsWith("/threading.py") ? "shutdown" : "no_wrapper";
}

interface DumpedThread {
  pid: unknown;
  os_thread_id: unknown;
  thread_name: unknown;
  frames: { name: unknown; filename: unknown; line: unknown }[];
}

function parseThreads(dump: DumpedThread[], pid: number): Thread[] {
  const hasIds = dump.some((thread) => typeof thread.os_thread_id === "number");
  return dump.map((thread, index) => {
    if (thread.pid !== pid) throw new SyntaxError("another process");
    return {
      name: typeof thread.thread_name === "string" ? thread.thread_name : undefined,
      // Python 3.6 gives no ids. The oldest thread comes last.
      main: hasIds ? thread.os_thread_id === pid : index === dump.length - 1,
      frames: thread.frames.map(({ name, filename, line }) => {
        if (typeof name !== "string" || typeof filename !== "string" || typeof line !== "number") {
          throw new SyntaxError("malformed frame");
        }
        return { function: name, file: filename, line };
      }),
    };
  });
}

function toPrintable({ name, main, frames }: Thread): Thread {
  return { name: name && printable(name, 100), main, frames: frames.slice(0, MAX_FRAMES).map(shorten) };
}
