import { attempt } from "../errors.ts";
import type { Files } from "../host.ts";
import { listPids } from "../proc/process.ts";

/** /proc is listed at least this often, in case probing has missed a process. */
const LIST_EVERY_MS = 60_000;
/** Probing one pid costs as much as this many names in a listing of /proc. */
const NAMES_PER_PROBE = 8;

interface PidChanges {
  /** Pids that are new, or may have been reused. */
  fresh: number[];
  /** Pids that were new at the previous scan. */
  young: number[];
  /** Known pids that a listing no longer shows. Probing finds none. */
  gone: number[];
}

/** The last pid that the kernel has allocated. Undefined on a kernel that does not report it. */
export function readLastPid(host: Files): number | undefined {
  return Number(attempt(() => host.readShort("/proc/sys/kernel/ns_last_pid"))) || undefined;
}

/**
 * Finds the pids worth reading without listing /proc each time.
 * The kernel allocates pids in order, so a new process lies between an earlier last pid and the current one.
 */
export class NewPids {
  /** The last pid at the previous scan. */
  last: number | undefined;
  /** The last pid two scans ago. Probing starts here, because a pid is allocated a moment before it shows in /proc. */
  private older: number | undefined;
  private sinceListMs = 0;

  constructor(private readonly host: Files) {}

  /** Whether no process has started since two scans ago. */
  isUnchanged(): boolean {
    return this.last !== undefined && this.older === this.last && readLastPid(this.host) === this.last;
  }

  next(known: ReadonlyMap<number, unknown>, elapsedMs: number): PidChanges {
    const current = readLastPid(this.host);
    const changes = this.findChanges(known, current, elapsedMs);
    this.older = this.last ?? current;
    this.last = current;
    return changes;
  }

  private findChanges(known: ReadonlyMap<number, unknown>, current: number | undefined, elapsedMs: number): PidChanges {
    const { older, last } = this;
    this.sinceListMs += elapsedMs;
    if (current === undefined || older === undefined || last === undefined || current < last || last < older) {
      // At the first scan, after a wrap-around or without ns_last_pid, any pid may be new.
      const { pids, gone } = this.list(known);
      return { fresh: pids, young: [], gone };
    }
    const shouldList = this.sinceListMs >= LIST_EVERY_MS || NAMES_PER_PROBE * (current - older) > known.size;
    const { pids, gone } = shouldList ? this.list(known) : { pids: this.probe(known, older, current), gone: [] };
    const isFresh = (pid: number): boolean => (pid > last && pid <= current) || !known.has(pid);
    const young = pids.filter((pid) => pid > older && pid <= last && known.has(pid));
    return { fresh: pids.filter(isFresh), young, gone };
  }

  private probe(known: ReadonlyMap<number, unknown>, after: number, upTo: number): number[] {
    const pids = Array.from({ length: upTo - after }, (_, index) => after + 1 + index);
    return pids.filter((pid) => known.has(pid) || this.host.exists(`/proc/${pid}`));
  }

  private list(known: ReadonlyMap<number, unknown>): { pids: number[]; gone: number[] } {
    const pids = listPids(this.host);
    this.sinceListMs = 0;
    const alive = new Set(pids);
    return { pids, gone: [...known.keys()].filter((pid) => !alive.has(pid)) };
  }
}
