import type { Proc } from "../../ansible/processes/command-line.ts";
import type { ProcessIndex } from "../../ansible/processes/process-index.ts";
import { hasKind, isWorker } from "../../ansible/processes/roles.ts";
import { readLastPid } from "../../linux/caches/new-pids.ts";
import { attempt } from "../../linux/errors.ts";
import type { Files } from "../../linux/host.ts";
import { listPids, readArgv } from "../../linux/proc/process.ts";
import { readStat } from "../../linux/proc/stat.ts";
import type { StartedModule } from "./stdout-watcher.ts";

/** A pid is allocated a moment before it shows in /proc, so the last few pids are probed twice. */
const OVERLAP = 3;
/** With more new pids than this, listing /proc is cheaper than probing each pid. */
const MAX_PROBES = 100;
const SHELL = /^(ba|da|a)?sh$/;

/** Finds modules that started since the last scan. This runs once per module, so it skips the costly table refresh. */
export class NewModuleFinder {
  private lastPid: number | undefined;
  private readonly seen = new Set<number>();
  /** The processes that may yet turn into a module by exec, and the parent of each, by pid. */
  private starting: Map<number, number> | undefined;

  constructor(
    private readonly host: Files,
    private readonly processIndex: ProcessIndex,
  ) {}

  /** Call after each scan, since the process table then covers every earlier pid. */
  reset(): void {
    this.lastPid = this.processIndex.table.lastPid;
    this.seen.clear();
    this.starting = undefined;
  }

  /** A process that was found before its exec turns into a module with no new pid. */
  mayFindModules(): boolean {
    this.starting ??= this.findStarting();
    return this.starting.size > 0 || this.lastPid === undefined || readLastPid(this.host) !== this.lastPid;
  }

  findModules(): StartedModule[] {
    this.starting ??= this.findStarting();
    const { host, processIndex, starting } = this;
    const found: StartedModule[] = [];
    for (const pid of [...starting.keys(), ...this.findNewPids()]) {
      starting.delete(pid);
      const stat = attempt(() => readStat(host, pid));
      if (!stat || stat.isThread) continue;
      const mayBeModule = !stat.forked && !SHELL.test(stat.comm);
      const kind = mayBeModule && attempt(() => processIndex.describe(readArgv(host, pid), pid))?.kind;
      if (kind === "module_file" || kind === "bare_python") found.push({ id: `${pid}@${stat.startMs}`, pid, stat });
      else starting.set(pid, stat.ppid);
    }
    for (const { stat } of found) this.dropLaunchers(stat.ppid);
    return found;
  }

  /** Only a process that has started a module is ruled out. A shim can run other children before its own exec. */
  private dropLaunchers(pid: number): void {
    const parent = this.starting?.get(pid);
    if (this.starting?.delete(pid) && parent !== undefined) this.dropLaunchers(parent);
  }

  private findNewPids(): number[] {
    const { host, lastPid: from, seen } = this;
    const to = readLastPid(host);
    this.lastPid = to;
    const isNew = (pid: number): boolean => !seen.has(pid) && !this.processIndex.table.get(pid);
    const canProbe = from !== undefined && to !== undefined && to >= from && to - from <= MAX_PROBES;
    const pids = canProbe
      ? range(from + 1 - OVERLAP, to).filter((pid) => isNew(pid) && host.exists(`/proc/${pid}`))
      : listPids(host).filter(isNew);
    for (const pid of pids) seen.add(pid);
    return pids.sort((a, b) => a - b);
  }

  /** The shells, shims and forks that the last scan saw under workers, and that had not started a module. */
  private findStarting(): Map<number, number> {
    const { table, ansible } = this.processIndex;
    const found = new Map<number, number>();
    const leadsToModule = (process: Proc): boolean => {
      const { pid, command, stat } = process;
      const mayLeadToModule = command?.kind === "shell" ? command.launches !== "other" : !command || stat.forked;
      if (!mayLeadToModule) return hasKind(process, "module_file") || hasKind(process, "bare_python");
      if ([...table.children(process)].some(leadsToModule)) return true;
      found.set(pid, stat.ppid);
      return false;
    };
    for (const process of ansible) {
      if (hasKind(process, "async_wrapper") || isWorker(table, process)) table.children(process).forEach(leadsToModule);
    }
    return found;
  }
}

function range(first: number, last: number): number[] {
  return Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
}
