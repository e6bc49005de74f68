import { byStartTime, isAlive, type Proc, type ProcessTable } from "../ansible/process-table.ts";
import { attempt, type Host } from "../linux/host.ts";
import { copyString } from "../linux/printable.ts";
import {
  isFutex,
  type PipeEnds,
  readArgv,
  readDescriptors,
  readPipeEnds,
  readTargets,
  readWchan,
  yamaAllowsReading,
} from "../linux/proc.ts";
import type { Waiter } from "./waiters.ts";

// Tells apart waits that look the same from outside. These facts only explain, so a failed read means "not found".

const SSH_HOST = /^\w[\w.:%-]{0,252}$/;

/** The background process that keeps open a pipe on which a worker, a module or its child awaits end-of-file. */
export function findPipeHolder(host: Host, table: ProcessTable, { process: waiter, family }: Waiter): Proc | undefined {
  // A process awaits end-of-file if it reads a pipe, or if all its children are zombies that it has yet to reap.
  const awaitsEndOfFile = (process: Proc): boolean => {
    const children = table.children(process);
    if (children.length > 0) return !children.some(isAlive);
    return /pipe_(read|wait)/.test(attempt(() => readWchan(host, process.pid)) ?? "");
  };
  const readers = family.filter(awaitsEndOfFile);
  if (readers.length === 0) return undefined;
  const endsOf = (pid: number): PipeEnds => attempt(() => readPipeEnds(host, pid)) ?? { reads: [], writes: [] };
  // Pipes that the parent writes to are queues and the waiter's input. Its family's pipes are not held either.
  const written = [waiter.stat.ppid, ...family.map(({ pid }) => pid)].flatMap((pid) => endsOf(pid).writes);
  const awaited = readers.flatMap(({ pid }) => endsOf(pid).reads).filter((inode) => !written.includes(inode));
  if (awaited.length === 0) return undefined;
  // The oldest holder is the daemon itself: its short-lived children hold the pipe too.
  return table
    .all()
    .filter((process) => process.stat.startMs >= waiter.stat.startMs && process !== waiter && isAlive(process))
    .sort(byStartTime)
    .find(({ pid }) => endsOf(pid).writes.some((inode) => awaited.includes(inode)));
}

/** The process that waits, with no time limit, for someone to type on its terminal. */
export function findTerminalReader(host: Host, table: ProcessTable, { family, connections }: Waiter): Proc | undefined {
  const hasTcp = connections.some(({ protocol }) => protocol === "tcp");
  const readsTerminal = ({ pid, stat }: Proc): boolean => {
    if (!/^(wait_woken|n_tty_read)/.test(readWchan(host, pid))) return false;
    const byDescriptor = readTargets(host, pid);
    const targets = [...byDescriptor.values()];
    // A program opens /dev/tty to ask for a password.
    // A read from a TCP socket shows as wait_woken too, so only the call's descriptor tells the two apart.
    if (targets.includes("/dev/tty"))
      return !hasTcp || byDescriptor.get(String(readFirstArgument(host, pid))) === "/dev/tty";
    const hasSocket = targets.some((target) => target?.startsWith("socket:"));
    // Before ansible-core 2.15, a `pause` with a time limit also reads the terminal, until its alarm goes off.
    return byDescriptor.get("0")?.startsWith("/dev/pts/") === true && !hasSocket && !stat.catchesAlarm;
  };
  // A process that has a child at work waits for that child, and not for the terminal.
  const isLeaf = (member: Proc): boolean => !table.children(member).some((child) => family.includes(child));
  return family.find((member) => isLeaf(member) && attempt(() => readsTerminal(member)));
}

/** Whether a thread of the process sleeps for a set time, and no thread waits for anything but a timer or a lock. */
export function onlySleeps(host: Host, { activity }: Waiter): boolean {
  const waits = [...activity.threads.keys()].map((tid) => ({ tid, wchan: attempt(() => readWchan(host, tid)) ?? "" }));
  const notOnLocks = waits.filter(({ wchan }) => !isFutex(wchan));
  // Before Python 3.11, time.sleep is a select(2) on no descriptors.
  const isSleep = ({ tid, wchan }: { tid: number; wchan: string }): boolean =>
    wchan.includes("nanosleep") || (/select|poll_schedule/.test(wchan) && readFirstArgument(host, tid) === 0);
  return notOnLocks.length > 0 && notOnLocks.every(isSleep);
}

/** The turbo-mode server that holds one of these local sockets. */
export function findTurboServer(host: Host, table: ProcessTable, inodes: readonly unknown[]): Proc | undefined {
  const holdsOne = ({ pid }: Proc): boolean =>
    attempt(() => readDescriptors(host, pid, "socket"))?.some(({ inode }) => inodes.includes(inode)) === true;
  const isServer = ({ command }: Proc): boolean => command?.kind === "helper" && command.type === "turbo_server";
  return inodes.length > 0 ? table.all().filter(isServer).find(holdsOne) : undefined;
}

/** The host to which Ansible's ssh connection has sent a worker's child. */
export function findSshHost(host: Host, table: ProcessTable, { process }: Waiter): string | undefined {
  // sshpass stands between a worker and its ssh. Anything further down is a program that a plugin has started.
  const clients = table
    .children(process)
    .flatMap((child) => (child.stat.comm === "sshpass" ? table.children(child) : child));
  return clients.map((client) => readSshHost(host, client)).find(Boolean);
}

function readSshHost(host: Host, { pid, stat }: Proc): string | undefined {
  if (!["ssh", "sftp", "scp"].includes(stat.comm)) return undefined;
  const argv = attempt(() => readArgv(host, pid)) ?? [];
  // Ansible always sets this option. In another ssh command, the argument in the host's place may be a secret.
  if (!argv.some((arg) => arg.startsWith("ConnectTimeout="))) return undefined;
  // ssh has the remote command as its last argument. sftp and scp have the host in brackets.
  const inBrackets = argv.slice(-2).flatMap((arg) => /^\[([^\]]+)\](:|$)/.exec(arg)?.[1] ?? []);
  const name = stat.comm === "ssh" ? argv.at(-2) : inBrackets[0];
  return name !== undefined && SSH_HOST.test(name) ? copyString(name) : undefined;
}

/** The first argument of the system call in which a thread waits. Undefined without the right to trace the thread. */
function readFirstArgument(host: Host, tid: number): number | undefined {
  const call = yamaAllowsReading(host) ? attempt(() => host.readShort(`/proc/${tid}/syscall`)) : undefined;
  const argument = /^\d+ (0x\w+) /.exec(call ?? "")?.[1];
  return argument === undefined ? undefined : Number(argument);
}
