import { attempt, type Host } from "../linux/host.ts";
import { printable } from "../linux/printable.ts";
import { mayHaveRun, readStat, readThreadStatus, type ThreadStatus, yamaAllowsReading } from "../linux/proc.ts";
import type { Proc } from "./process-table.ts";

// Reads a Python's stack with `py-spy dump --json`, and keeps only names and line numbers.

const MAX_THREADS = 10;
const MAX_FRAMES = 30;

export interface Frame {
  function: string;
  file: string;
  line: number;
}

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

const PY_SPY_LIMITS = { timeoutMs: 5000, maxBytes: 1024 * 1024 };
const MAX_MAPS_BYTES = 2 * 1024 * 1024;
/** This many failed reads in a row mean that reads are forbidden. After any success, each pid counts only once. */
const REFUSED_AFTER = 3;

/** Why stacks cannot be read. */
export type NoStacksReason = "off" | "yama" | "missing" | "refused" | "python_version";

/** Reads Python stacks with py-spy, and knows whether that works. */
export class StackReader {
  /** Why py-spy fails, though it may be run. The next stack that it reads clears this. */
  failure: "refused" | "python_version" | undefined;
  private hasReadStack = false;
  /** The pids of the most recent reads that failed since the last success. */
  private failedPids: number[] = [];

  constructor(
    private readonly host: Host,
    private readonly isOn: boolean,
  ) {}

  whyNot(): NoStacksReason | undefined {
    return this.whyUnavailable() ?? this.failure;
  }

  /** Whether py-spy is worth trying. Under Yama, each refusal would put the module's argv into the kernel's log. */
  isAvailable(): boolean {
    return this.whyUnavailable() === undefined;
  }

  /** Never rejects. Ask `isAvailable` first. */
  async read({ pid, stat }: Pick<Proc, "pid" | "stat">): Promise<Stack | undefined> {
    const { host } = this;
    const isSameProcess = (): boolean => attempt(() => readStat(host, pid).startMs) === stat.startMs;
    const readMainThread = (): ThreadStatus | undefined => attempt(() => readThreadStatus(host, pid, pid));
    if (!isSameProcess()) return undefined;
    const mainThread = readMainThread();
    // Never use the text output or --locals, which hold the module's secrets. --nonblocking does not stop the module.
    const result = await host.run("py-spy", ["dump", "--nonblocking", "--json", "--pid", String(pid)], PY_SPY_LIMITS);
    const mainThreadRan = mayHaveRun(mainThread, readMainThread());
    const maps = attempt(() => host.readLong(`/proc/${pid}/maps`, MAX_MAPS_BYTES));
    if (!isSameProcess()) return undefined;
    const usesGreenlets = !maps || maps.length >= MAX_MAPS_BYTES || maps.includes("greenlet");
    const stack = "output" in result ? parseStack(result.output, pid, { usesGreenlets, mainThreadRan }) : undefined;
    if (stack) Object.assign(this, { hasReadStack: true, failedPids: [], failure: undefined });
    else this.noteFailure(pid, "failure" in result ? result.stderr : undefined);
    return stack;
  }

  private noteFailure(pid: number, stderr: string | undefined): void {
    if (!this.hasReadStack || !this.failedPids.includes(pid))
      this.failedPids = [...this.failedPids, pid].slice(-REFUSED_AFTER);
    if (stderr?.includes("Unsupported version of Python")) this.failure = "python_version";
    else if (this.failedPids.length >= REFUSED_AFTER) this.failure ??= "refused";
  }

  private whyUnavailable(): NoStacksReason | undefined {
    if (!this.isOn) return "off";
    if (!yamaAllowsReading(this.host)) return "yama";
    return this.host.hasTool("py-spy") ? undefined : "missing";
  }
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

/** The name of the payload directory that holds the frame's file: in its zip, or beside it before Ansible 2.9. */
function payloadOf(frame: Frame): string | undefined {
  return /\/((ansible_[^/]*_payload)_[^/]+)\/(\2\.zip\/|__main__\.py$)/.exec(frame.file)?.[1];
}

const STANDARD_LIBRARY = /^<frozen |\/lib(64)?\/(python|pypy)\d[\d.]*t?\/(?!(site|dist)-packages\/)/;
/** Path prefixes that are of no use to a reader. The first that matches is removed. */
const PREFIXES = [
  /^.*\/ansible_collections\//s,
  /^.*_payload\.zip\//s,
  /^.*\/(site|dist)-packages\//s,
  /^.*\/lib(64)?\/(python|pypy)\d[\d.]*t?\//s,
  /^.*\/(ansible_[^/]*_payload_[^/]*|ansible-tmp-[^/]*)\//s,
  /^.*\/(?=AnsiballZ_[^/]*$)/s,
];

function isInPayload(frame: Frame): boolean {
  return /\/ansible_[^/]*_payload_[^/]+\//.test(frame.file);
}

function shorten(frame: Frame): Frame {
  const prefix = PREFIXES.find((pattern) => pattern.test(frame.file));
  const file = prefix ? frame.file.replace(prefix, "") : frame.file;
  return { function: printable(frame.function, 100), file: printable(file), line: frame.line };
}

export function formatFrame(frame: Frame): string {
  return `${frame.function} (${frame.file}:${frame.line})`;
}

/** The blocking thread, and its innermost line outside the standard library. */
function findWhere<T extends { frames: Frame[] }>(main: T, all: T[]): { thread: T; where: string | undefined } {
  const thread = findAwaited(main, all) ?? main;
  const { frames } = thread;
  const frame =
    frames.find((frame) => !isStandard(frame)) ??
    // A thread of the standard library alone is best known by the function that it was started with.
    frames.findLast((frame) => !frame.file.endsWith("/threading.py")) ??
    frames[0];
  return { thread, where: frame && formatFrame(shorten(frame)) };
}

/**
 * The thread that an exiting interpreter joins. A stack does not say which threads are daemons,
 * so a thread in the module's own code is preferred, and then a thread in a library's.
 */
function findAwaited<T extends { frames: Frame[] }>(main: T, all: T[]): T | undefined {
  const joinsPool = main.frames.some((frame) => frame.function === "_python_exit");
  const joins = joinsPool || main.frames.at(-1)?.function === "_shutdown";
  if (!joins || !main.frames.every(isStandard)) return undefined;
  const rank = ({ frames }: T): number =>
    4 * Number(joinsPool && frames.some((frame) => frame.file.endsWith("/concurrent/futures/thread.py"))) +
    2 * Number(frames.some(isInPayload)) +
    Number(!frames.every(isStandard));
  return all.filter((thread) => thread !== main && thread.frames.length > 0).sort((a, b) => rank(b) - rank(a))[0];
}

function isStandard(frame: Frame): boolean {
  return STANDARD_LIBRARY.test(frame.file);
}
