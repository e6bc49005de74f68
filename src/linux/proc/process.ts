import type { Files } from "../host.ts";
import { own } from "../printable.ts";

// Small readers, one per file of /proc/PID. They throw when the read fails.

/** More than the kernel lets argv and the environment hold together. */
const MAX_EXEC_BYTES = 8 * 1024 * 1024;
const MAX_ARGV_BYTES = 256 * 1024;

export function listPids(host: Files, directory = "/proc"): number[] {
  return host.list(directory).map(Number).filter(Boolean);
}

export function readArgv(host: Files, pid: number): string[] {
  const argv = host.readLong(`/proc/${pid}/cmdline`, MAX_ARGV_BYTES).split("\0");
  if (argv.at(-1) === "") argv.pop();
  return argv;
}

/** Only the named variables leave this function, as the rest hold secrets. */
export function readVariables(host: Files, pid: number, names: readonly string[]): string[] {
  return pickVariables(host.readLong(`/proc/${pid}/environ`, MAX_EXEC_BYTES), names);
}

export function pickVariables(environ: string, names: readonly string[]): string[] {
  const text = `\0${environ}\0`;
  const values: string[] = [];
  for (const name of names) {
    const key = `\0${name}=`;
    for (let at = text.indexOf(key); at >= 0; at = text.indexOf(key, at + 1)) {
      const value = text.slice(at + key.length, text.indexOf("\0", at + 1));
      if (value) values.push(own(value));
    }
  }
  return values;
}

/** The kernel function that a thread sleeps in; "0" when it runs, or when we may not know. */
export function readWchan(host: Files, tid: number): string {
  return host.readShort(`/proc/${tid}/wchan`).trim();
}

/** The symbol differs between kernels. */
export function isFutex(wchan: string): boolean {
  return wchan.includes("futex");
}

export function readChildren(host: Files, pid: number): number[] {
  return host.readShort(`/proc/${pid}/task/${pid}/children`).split(" ").filter(Boolean).map(Number);
}

export interface Io {
  /** Bytes and calls summed: it only grows, so any read or write changes it. */
  total: number;
  readBytes: number;
  writtenBytes: number;
}

export function parseIo(text: string): Io {
  const match = /^rchar: (\d+)\nwchar: (\d+)\nsyscr: (\d+)\nsyscw: (\d+)\n/.exec(text);
  if (!match) throw new SyntaxError("malformed io");
  const readBytes = Number(match[1]);
  const writtenBytes = Number(match[2]);
  return { total: readBytes + writtenBytes + Number(match[3]) + Number(match[4]), readBytes, writtenBytes };
}

export function readIo(host: Files, pid: number): Io {
  return parseIo(host.readShort(`/proc/${pid}/io`));
}

/** Without its other threads and the children that it has reaped. */
export function readMainThreadIo(host: Files, pid: number): Io {
  return parseIo(host.readShort(`/proc/${pid}/task/${pid}/io`));
}

export interface ThreadStatus {
  state: string;
  /** How often it has gone to sleep. */
  sleeps: number;
  /** How often it has had to give up the CPU. */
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

/** The real user and group. Anyone may read these. */
export function readOwner(host: Files, pid: number): { uid: number; gid: number } {
  const match = /\nUid:\t(\d+).*\nGid:\t(\d+)/.exec(host.readShort(`/proc/${pid}/status`));
  if (!match) throw new SyntaxError("malformed status");
  return { uid: Number(match[1]), gid: Number(match[2]) };
}

/** How many CPUs it may run on. */
export function readCpuCount(host: Files, pid: number): number | undefined {
  const list = /\nCpus_allowed_list:\t(.+)/.exec(host.readShort(`/proc/${pid}/status`))?.[1];
  return list?.split(",").reduce((count, range) => {
    const [first = 0, last = first] = range.split("-").map(Number);
    return count + last - first + 1;
  }, 0);
}
