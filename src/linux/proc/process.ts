import type { Files } from "../host.ts";
import { copyString } from "../printable.ts";
import { PAGE_BYTES } from "./stat.ts";

// Readers for the small files of /proc/PID. Each throws when its read fails.

/** More than the kernel lets argv and the environment hold together. */
const MAX_ENVIRON_BYTES = 8 * 1024 * 1024;
const MAX_ARGV_BYTES = 256 * 1024;

export function listPids(host: Files, directory = "/proc"): number[] {
  return host.list(directory).map(Number).filter(Boolean);
}

export function readArgv(host: Files, pid: number): string[] {
  const argv = host.readLong(`/proc/${pid}/cmdline`, MAX_ARGV_BYTES).split("\0");
  if (argv.at(-1) === "") argv.pop();
  return argv;
}

/** The values of the named environment variables. No others are kept, as they may hold secrets. */
export function readVariables(host: Files, pid: number, names: readonly string[]): string[] {
  return pickVariables(host.readLong(`/proc/${pid}/environ`, MAX_ENVIRON_BYTES), names);
}

export function pickVariables(environ: string, names: readonly string[]): string[] {
  const entries = environ.split("\0");
  const valuesOf = (prefix: string): string[] =>
    entries.filter((entry) => entry.startsWith(prefix)).map((entry) => copyString(entry.slice(prefix.length)));
  return names.flatMap((name) => valuesOf(`${name}=`)).filter(Boolean);
}

/** The kernel function that a thread sleeps in, or "0" if the thread runs or access is denied. */
export function readWchan(host: Files, tid: number): string {
  return host.readShort(`/proc/${tid}/wchan`).trim();
}

/** Whether a wchan is a wait on a lock. The exact symbol differs between kernels. */
export function isFutex(wchan: string): boolean {
  return wchan.includes("futex");
}

export function readChildren(host: Files, pid: number): number[] {
  return host.readShort(`/proc/${pid}/task/${pid}/children`).split(" ").filter(Boolean).map(Number);
}

export interface Io {
  /** The sum of bytes and system calls, which any read or write increases. */
  total: number;
  writtenBytes: number;
}

export function parseIo(text: string): Io {
  const counters = parseNumbers(text, /^rchar: (\d+)\nwchar: (\d+)\nsyscr: (\d+)\nsyscw: (\d+)\n/, "io");
  return { total: counters.reduce((sum, counter) => sum + counter), writtenBytes: counters[1] ?? 0 };
}

export function readIo(host: Files, pid: number): Io {
  return parseIo(host.readShort(`/proc/${pid}/io`));
}

/** The main thread's I/O, without that of other threads and of reaped children. */
export function readMainThreadIo(host: Files, pid: number): Io {
  return parseIo(host.readShort(`/proc/${pid}/task/${pid}/io`));
}

export interface ThreadStatus {
  state: string;
  /** Voluntary context switches. */
  sleeps: number;
  /** Involuntary context switches. */
  preemptions: number;
}

export function parseThreadStatus(text: string): ThreadStatus {
  const field = (name: string): string | undefined => new RegExp(`\\n${name}:\\t(\\w+)`).exec(text)?.[1];
  const [state, sleeps] = [field("State"), Number(field("voluntary_ctxt_switches"))];
  if (state === undefined || Number.isNaN(sleeps)) throw new SyntaxError("malformed status");
  return { state, sleeps, preemptions: Number(field("nonvoluntary_ctxt_switches") ?? 0) };
}

export function readThreadStatus(host: Files, pid: number, tid: number): ThreadStatus {
  return parseThreadStatus(host.readShort(`/proc/${pid}/task/${tid}/status`));
}

/** Whether a thread has run between two readings of its status. A reading that failed cannot rule that out. */
export function mayHaveRun(before: ThreadStatus | undefined, after: ThreadStatus | undefined): boolean {
  if (!before || !after || after.state === "R") return true;
  return before.state !== after.state || before.sleeps !== after.sleeps || before.preemptions !== after.preemptions;
}

/** A process's real uid and gid, which any user may read. */
export function readOwner(host: Files, pid: number): { uid: number; gid: number } {
  const status = host.readShort(`/proc/${pid}/status`);
  const [uid = 0, gid = 0] = parseNumbers(status, /\nUid:\t(\d+).*\nGid:\t(\d+)/, "status");
  return { uid, gid };
}

/** How many CPUs a process may run on. */
export function readCpuCount(host: Files, pid: number): number | undefined {
  const list = /\nCpus_allowed_list:\t(.+)/.exec(host.readShort(`/proc/${pid}/status`))?.[1];
  return list?.split(",").reduce((count, range) => {
    const [first = 0, last = first] = range.split("-").map(Number);
    return count + last - first + 1;
  }, 0);
}

/** The resident size of the files that a process maps, such as Python itself. */
export function readFileBackedBytes(host: Files, pid: number): number {
  const [pages = 0] = parseNumbers(host.readShort(`/proc/${pid}/statm`), /^\d+ \d+ (\d+) /, "statm");
  return pages * PAGE_BYTES;
}

/** The memory that a process has written and does not share. The kernel walks all its pages for this. */
export function readPrivateBytes(host: Files, pid: number): number {
  const rollup = host.readShort(`/proc/${pid}/smaps_rollup`);
  const [kilobytes = 0] = parseNumbers(rollup, /\nPrivate_Dirty: +(\d+)/, "smaps_rollup");
  return kilobytes * 1024;
}

/** The groups of `pattern`, as numbers. Throws if the text does not match. */
function parseNumbers(text: string, pattern: RegExp, fileName: string): number[] {
  const match = pattern.exec(text);
  if (!match) throw new SyntaxError(`malformed ${fileName}`);
  return match.slice(1).map(Number);
}
