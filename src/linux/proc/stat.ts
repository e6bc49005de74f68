import type { Files } from "../host.ts";

/** USER_HZ is 100 on every architecture that Node runs on. */
export const TICK_MS = 10;
export const PAGE_BYTES = 4096;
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
  /** Too low on a kernel with larger pages, which is tolerable: it serves only for estimates. */
  residentBytes: number;
  /** The process was forked, and has not called exec since. */
  forked: boolean;
  exiting: boolean;
  /** SIGINT is caught or ignored. */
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
    residentBytes: Number(fields[21]) * PAGE_BYTES,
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
