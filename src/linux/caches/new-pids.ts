import type { Files } from "../host.ts";
import { listPids } from "../proc/process.ts";

/** A full listing backs up the allocator's cursor this often. */
const LIST_EVERY_MS = 60_000;
/** Asking for one pid costs as much as so many names in a listing, which also shows who has gone. */
const NAMES_PER_PROBE = 8;

export interface Discovered {
  /** New, or perhaps another process by now. */
  fresh: number[];
  /** Those that the last scan found as new. */
  young: number[];
  gone: number[];
}

/** The last pid that the kernel has handed out. Undefined on a kernel that does not tell. */
export function readLastPid(host: Files): number | undefined {
  try {
    return Number(host.readShort("/proc/sys/kernel/ns_last_pid")) || undefined;
  } catch {
    return undefined;
  }
}

/**
 * Finds the pids worth reading without listing /proc each time.
 * The kernel hands out pids in order, so whatever is new lies between the last pid of before and the last pid of now.
 */
export class NewPids {
  /** Two scans back, because a pid is taken a moment before it shows in /proc. */
  private older: number | undefined;
  last: number | undefined;
  private sinceListMs = 0;

  constructor(private readonly host: Files) {}

  /** Whether no process has started since two scans ago. */
  isStill(): boolean {
    return this.last !== undefined && this.older === this.last && readLastPid(this.host) === this.last;
  }

  next(known: ReadonlyMap<number, unknown>, elapsedMs: number): Discovered {
    const cursor = readLastPid(this.host);
    const found = this.find(known, cursor, elapsedMs);
    this.older = this.last ?? cursor;
    this.last = cursor;
    return found;
  }

  private find(known: ReadonlyMap<number, unknown>, cursor: number | undefined, elapsedMs: number): Discovered {
    const { older, last } = this;
    this.sinceListMs += elapsedMs;
    if (cursor === undefined || older === undefined || last === undefined || cursor < last || last < older) {
      // The first scan, a wrap-around or a kernel without the cursor: any pid may be new.
      const { listed, gone } = this.list(known);
      return { fresh: listed, young: [], gone };
    }
    const { listed, gone } =
      this.sinceListMs >= LIST_EVERY_MS || NAMES_PER_PROBE * (cursor - older) > known.size
        ? this.list(known)
        : { listed: this.probe(known, older, cursor), gone: [] };
    const found: Discovered = { fresh: [], young: [], gone };
    for (const pid of listed) {
      if ((pid > last && pid <= cursor) || !known.has(pid)) found.fresh.push(pid);
      else if (pid > older && pid <= last) found.young.push(pid);
    }
    return found;
  }

  private probe(known: ReadonlyMap<number, unknown>, after: number, upTo: number): number[] {
    const pids = Array.from({ length: upTo - after }, (_, index) => after + 1 + index);
    return pids.filter((pid) => known.has(pid) || this.host.exists(`/proc/${pid}`));
  }

  private list(known: ReadonlyMap<number, unknown>): { listed: number[]; gone: number[] } {
    const listed = listPids(this.host);
    this.sinceListMs = 0;
    const alive = new Set(listed);
    return { listed, gone: [...known.keys()].filter((pid) => !alive.has(pid)) };
  }
}
