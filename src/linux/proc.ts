import { attempt, errnoError, errorCode, type Files, type Host, isGone, unlessGone } from "./host.ts";
import { copyString } from "./printable.ts";

// Readers for /proc/PID. Each throws when its read fails.

/** USER_HZ is 100 on every architecture that Node runs on. */
export const TICK_MS = 10;
const PF_EXITING = 0x4;
const PF_FORKNOEXEC = 0x40;
const SIGINT_BIT = 0x2;
const SIGALRM_BIT = 0x2000;

/** The fields of /proc/PID/stat that the watchdog uses; see proc_pid_stat(5). */
export interface Stat {
  comm: string;
  state: string;
  ppid: number;
  /** The start time, counted from boot. Together with the pid, it identifies the process. */
  startMs: number;
  cpuMs: number;
  /** The CPU time of the children that the process has reaped. */
  childCpuMs: number;
  /** The process has reaped a child, as the page faults of its reaped children (cminflt) show. */
  hasReapedChild: boolean;
  threads: number;
  /** Page faults that had to wait for a disk. */
  majorFaults: number;
  /** The process was forked, and has not called exec since. */
  forked: boolean;
  exiting: boolean;
  /** SIGINT is caught or ignored. A Python that inherited an ignored SIGINT therefore never shows that it finalizes. */
  handlesSigint: boolean;
  catchesAlarm: boolean;
  /** /proc/TID/stat also answers for threads, which are not processes. */
  isThread: boolean;
  /** The address range of argv, which changes on exec even when comm stays the same. */
  argvAt: string;
}

export function parseStat(text: string): Stat {
  // comm can hold spaces, parentheses and newlines; nothing after it holds a parenthesis.
  const open = text.indexOf("(");
  const close = text.lastIndexOf(")");
  const fields = text.slice(close + 2).split(" ");
  // proc_pid_stat(5) counts from 1 and includes pid and comm, so its field numbers are three higher.
  const flags = Number(fields[6]);
  const stat = {
    comm: text.slice(open + 1, close),
    state: fields[0] ?? "",
    ppid: Number(fields[1]),
    startMs: Number(fields[19]) * TICK_MS,
    cpuMs: (Number(fields[11]) + Number(fields[12])) * TICK_MS,
    childCpuMs: (Number(fields[13]) + Number(fields[14])) * TICK_MS,
    hasReapedChild: fields[8] !== "0",
    threads: Number(fields[17]),
    majorFaults: Number(fields[9]),
    forked: (flags & PF_FORKNOEXEC) !== 0,
    exiting: (flags & PF_EXITING) !== 0,
    handlesSigint: ((Number(fields[30]) | Number(fields[31])) & SIGINT_BIT) !== 0,
    catchesAlarm: (Number(fields[31]) & SIGALRM_BIT) !== 0,
    isThread: fields[35] === "-1",
    argvAt: `${fields[45]}-${fields[46]}`,
  };
  if (open < 0 || close < open || Number.isNaN(stat.ppid + stat.startMs + stat.cpuMs + stat.childCpuMs)) {
    throw new SyntaxError("malformed stat");
  }
  return stat;
}

export function readStat(host: Files, pid: number): Stat {
  return parseStat(host.readShort(`/proc/${pid}/stat`));
}

/** A main thread that ended before its other threads also shows as a zombie, but that process lives. */
export function isZombie(stat: Stat): boolean {
  return (stat.state === "Z" || stat.state === "X") && stat.threads <= 1;
}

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

/** Whether the kernel has /proc/PID/task/TID/children (CONFIG_PROC_CHILDREN). */
export function kernelListsChildren(host: Host): boolean {
  return host.exists(`/proc/self/task/${host.self.pid}/children`);
}

/** The kernel lists each child under the thread that started it. */
export function readChildren(host: Files, pid: number): number[] {
  const ofThread = (tid: number): string => unlessGone(() => host.readShort(`/proc/${pid}/task/${tid}/children`)) ?? "";
  const tids = unlessGone(() => listPids(host, `/proc/${pid}/task`)) ?? [];
  return tids.flatMap((tid) => ofThread(tid).split(" ").filter(Boolean).map(Number));
}

/** The last pid that the kernel has allocated. Undefined on a kernel that does not report it. */
export function readLastPid(host: Files): number | undefined {
  return Number(attempt(() => host.readShort("/proc/sys/kernel/ns_last_pid"))) || undefined;
}

/** A cheap check that never throws, and that is false for a zombie. */
export function isRunning(host: Files, pid: number): boolean {
  return host.exists(`/proc/${pid}/root`);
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

/** A process's resident memory, without the files that it maps. A process that is exiting has none. */
export function readAnonymousBytes(host: Files, pid: number): number {
  return 1024 * Number(/\nRssAnon:\s+(\d+)/.exec(host.readShort(`/proc/${pid}/status`))?.[1] ?? 0);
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

// Descriptors are inspected and never opened: reading a module's stdout would steal its result.

interface Descriptor {
  fd: string;
  inode: string;
}

/** A process's open sockets or pipes. */
export function readDescriptors(host: Files, pid: number, type: "socket" | "pipe"): Descriptor[] {
  return host.list(`/proc/${pid}/fd`).flatMap((fd) => {
    const inode = readInode(host, pid, fd, type);
    return inode === undefined ? [] : [{ fd, inode }];
  });
}

/** What each of a process's descriptors leads to, by descriptor. */
export function readTargets(host: Files, pid: number): Map<string, string | undefined> {
  const targetOf = (fd: string): string | undefined => unlessGone(() => host.readLink(`/proc/${pid}/fd/${fd}`));
  return new Map(host.list(`/proc/${pid}/fd`).map((fd) => [fd, targetOf(fd)]));
}

function readInode(host: Files, pid: number, fd: string | number, type: "socket" | "pipe"): string | undefined {
  const target = unlessGone(() => host.readLink(`/proc/${pid}/fd/${fd}`));
  return target?.startsWith(`${type}:[`) ? target.slice(`${type}:[`.length, -1) : undefined;
}

export type PipeEnds = Record<"reads" | "writes", string[]>;

/** The inodes of a process's pipes, by the end that it holds. */
export function readPipeEnds(host: Files, pid: number): PipeEnds {
  const ends: PipeEnds = { reads: [], writes: [] };
  for (const { fd, inode } of readDescriptors(host, pid, "pipe")) {
    const info = unlessGone(() => host.readShort(`/proc/${pid}/fdinfo/${fd}`));
    if (info !== undefined) ends[/\nflags:\t\d*[12]\n/.test(info) ? "writes" : "reads"].push(inode);
  }
  return ends;
}

/** The inode of the pipe behind a descriptor. Undefined if it is anything else, or closed. */
export function readPipe(host: Files, pid: number, fd: number): string | undefined {
  return readInode(host, pid, fd, "pipe");
}

export function holdsPipe(host: Files, pid: number, inode: string | undefined): boolean {
  return readDescriptors(host, pid, "pipe").some((pipe) => pipe.inode === inode);
}

/** The earliest timestamp on a process's stdin, stdout and stderr pipes, which were made just before it started. */
export function readPipeBirthMs(host: Files, pid: number): number | undefined {
  const times = [0, 1, 2].flatMap((fd) => {
    const info = unlessGone(() => host.stat(`/proc/${pid}/fd/${fd}`, { followLink: true }));
    return info?.type === "fifo" ? [info.atimeMs, info.ctimeMs] : [];
  });
  return times.length > 0 ? Math.min(...times) : undefined;
}

const CAP_SYS_PTRACE = 1 << 19;
const PTRACE_SCOPE_ADMIN_ONLY = 2;

/** Whether Yama lets a tool read another process's memory. Each refusal would put that argv in the kernel's log. */
export function yamaAllowsReading(host: Files): boolean {
  try {
    const scope = Number.parseInt(host.readShort("/proc/sys/kernel/yama/ptrace_scope"), 10);
    return scope === 0 || (scope <= PTRACE_SCOPE_ADMIN_ONLY && toolsMayTrace(host));
  } catch (error) {
    return isGone(error);
  }
}

/** A tool inherits CAP_SYS_PTRACE only if the watchdog is root, or the capability is ambient. */
function toolsMayTrace(host: Files): boolean {
  const status = host.readShort("/proc/self/status");
  const isRoot = /\nUid:\t\d+\t0\t/.test(status);
  const capabilities = isRoot ? /\nCapEff:\t\w*(\w{6})\n/ : /\nCapAmb:\t\w*(\w{6})\n/;
  return (Number.parseInt(capabilities.exec(status)?.[1] ?? "0", 16) & CAP_SYS_PTRACE) !== 0;
}

// Another process's files, which are reached through /proc/PID/root.

const MAX_LINKS = 40;

/**
 * The watchdog's path to the file that an absolute `path` names for another process, or undefined if there is none.
 * Links are resolved a component at a time: under /proc/PID/root an absolute link would lead to the watchdog's root.
 */
export function resolveInRoot(host: Files, root: string, path: string): string | undefined {
  const pending = path.split("/");
  let resolved: string[] = [];
  let links = 0;
  for (let name = pending.shift(); name !== undefined; name = pending.shift()) {
    if (name === "" || name === ".") continue;
    if (name === "..") {
      resolved.pop();
      continue;
    }
    // Links such as /proc/self mean one thing to the watchdog and another to that process.
    if (resolved.length === 0 && name === "proc") throw errnoError("EXDEV", "through /proc");
    const here = [root, ...resolved, name].join("/");
    try {
      const stats = host.stat(here);
      if (!stats) return undefined;
      if (stats.type !== "link") {
        resolved.push(name);
        continue;
      }
    } catch (error) {
      if (errorCode(error) === "ENOTDIR") return undefined;
      throw error;
    }
    if (++links > MAX_LINKS) return undefined;
    const target = host.readLink(here);
    if (target.startsWith("/")) resolved = [];
    pending.unshift(...target.split("/"));
  }
  return [root, ...resolved].join("/");
}

/** The trailing slash makes calls that do not follow links still pass through the `root` link. */
export function rootOf(pid: number): string {
  return `/proc/${pid}/root/`;
}

/** The working directory as the process itself would name it. */
export function readCwd(host: Files, pid: number): string {
  const root = host.readLink(`/proc/${pid}/root`);
  const cwd = host.readLink(`/proc/${pid}/cwd`);
  return root !== "/" && `${cwd}/`.startsWith(`${root}/`) ? cwd.slice(root.length) || "/" : cwd;
}
