import { type Host, type OpenFile, unlessGone, unlessGoneOrDenied } from "../linux/host.ts";
import { printable } from "../linux/printable.ts";
import { isZombie, kernelListsChildren, listPids, readArgv, readChildren, readStat, type Stat } from "../linux/proc.ts";
import { type Command, describeCommand } from "./command-line.ts";

/** A program's table of dynamic symbols lies within this many bytes of its start. */
const SYMBOLS_WITHIN_BYTES = 256 * 1024;
/** The functions that CPython's `main` calls: the first since 3.8, the others before. */
const PYTHON_ENTRY_POINTS = ["Py_BytesMain", "Py_Main", "_Py_UnixMain"];

export interface Proc {
  pid: number;
  /** The pid and the start time, which together identify a process. */
  id: string;
  stat: Stat;
  /** What argv says that the process is. Argv itself is not kept. */
  command: Command | undefined;
}

export interface Program {
  pid: number;
  name: string;
}

/**
 * One reading of the processes. Each process is read once, when it is first asked for, so a later look needs a new
 * table. A method throws if a read fails for any reason but the process's exit.
 */
export class ProcessTable {
  private readonly byPid = new Map<number, Proc | undefined>();
  /** Set once every process has been read. */
  private whole: { processes: Proc[]; byParent: Map<number, Proc[]> } | undefined;

  constructor(private readonly host: Host) {}

  /** Reads every process, and yields to the event loop now and then. */
  static async readAll(host: Host): Promise<ProcessTable> {
    const table = new ProcessTable(host);
    for (const pid of listPids(host)) {
      unlessGoneOrDenied(() => table.get(pid));
      await host.yieldIfDue();
    }
    table.finish();
    return table;
  }

  /** Leaves out the processes that the watchdog may not read, as `readAll` does. */
  all(): readonly Proc[] {
    if (this.whole) return this.whole.processes;
    for (const pid of listPids(this.host)) unlessGoneOrDenied(() => this.get(pid));
    return this.finish();
  }

  get(pid: number): Proc | undefined {
    if (!this.whole && !this.byPid.has(pid)) this.byPid.set(pid, readProcess(this.host, pid));
    return this.byPid.get(pid);
  }

  /** The same process as in an earlier reading, unless it has exited. */
  findAlive({ pid, id }: Pick<Proc, "pid" | "id">): Proc | undefined {
    const process = this.get(pid);
    return process?.id === id && isAlive(process) ? process : undefined;
  }

  parent({ stat }: Proc): Proc | undefined {
    const parent = stat.ppid > 0 ? this.get(stat.ppid) : undefined;
    // A process younger than the child has only reused the parent's pid.
    return parent && parent.stat.startMs <= stat.startMs ? parent : undefined;
  }

  /** Nearest first. */
  ancestors(process: Proc): Proc[] {
    const found: Proc[] = [];
    for (let next = this.parent(process); next && !found.includes(next); next = this.parent(next)) found.push(next);
    return found;
  }

  children(process: Proc): Proc[] {
    if (!this.whole && !kernelListsChildren(this.host)) {
      // Any process may be a child, so a denied read throws here.
      for (const pid of listPids(this.host)) this.get(pid);
      this.finish();
    }
    if (this.whole) return this.whole.byParent.get(process.pid) ?? [];
    return readChildren(this.host, process.pid).flatMap((pid) => this.get(pid) ?? []);
  }

  /** The process and its descendants, parents first. */
  subtree(process: Proc): Proc[] {
    // Reads at different moments can make reused pids look like a cycle, which the set breaks.
    const found = new Set([process]);
    for (const member of found) for (const child of this.children(member)) found.add(child);
    return [...found];
  }

  private finish(): Proc[] {
    const processes = [...this.byPid.values()].filter((process) => process !== undefined);
    this.whole = { processes, byParent: groupByParent(processes) };
    return processes;
  }
}

export function isAlive({ stat }: Proc): boolean {
  return !isZombie(stat);
}

export function byStartTime(a: Proc, b: Proc): number {
  return a.stat.startMs - b.stat.startMs || a.pid - b.pid;
}

/** Names a process by its comm, never by argv, which can hold secrets. */
export function toProgram({ pid, stat }: Proc): Program {
  // The kernel keeps only the first 15 characters of a name.
  return { pid, name: stat.comm === "ansible-invento" ? "ansible-inventory" : printable(stat.comm) };
}

/** Recognizes a Python interpreter by the symbols in its executable, whatever the file is called. */
export function runsPython(host: Host, pid: number): boolean {
  const readHead = (file: OpenFile): Buffer => file.read(0, SYMBOLS_WITHIN_BYTES);
  const head = unlessGoneOrDenied(() => host.withFile(`/proc/${pid}/exe`, readHead, { followLink: true }));
  return PYTHON_ENTRY_POINTS.some((name) => head?.includes(`${name}\0`));
}

function readProcess(host: Host, pid: number): Proc | undefined {
  return unlessGone(() => {
    const stat = readStat(host, pid);
    if (stat.isThread) return undefined;
    return { pid, id: `${pid}@${stat.startMs}`, stat, command: isZombie(stat) ? undefined : readCommand(host, pid) };
  });
}

function readCommand(host: Host, pid: number): Command | undefined {
  if (pid === host.self.pid) return { kind: "watchdog" };
  const idOf = (path: string): string | undefined =>
    unlessGoneOrDenied(() => host.stat(path, { followLink: true }))?.id;
  return describeCommand(readArgv(host, pid), {
    isPython: () => runsPython(host, pid),
    isOwnScript(script) {
      const id = idOf(`/proc/${pid}/${script.startsWith("/") ? "root" : "cwd/"}${script}`);
      return id !== undefined && id === idOf(host.self.script);
    },
  });
}

function groupByParent(processes: readonly Proc[]): Map<number, Proc[]> {
  const byParent = new Map<number, Proc[]>();
  for (const process of processes) {
    const siblings = byParent.get(process.stat.ppid) ?? [];
    siblings.push(process);
    byParent.set(process.stat.ppid, siblings);
  }
  return byParent;
}
