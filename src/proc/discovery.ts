import type { Files } from "../host/host.ts";
import { listPids } from "./process.ts";

/** A full listing backs up the allocator's cursor this often. */
const LIST_EVERY_MS = 60_000;
/** Asking for one pid costs as much as so many names in a listing, which also shows who has gone. */
const NAMES_PER_PROBE = 8;
/** A peek lists /proc rather than ask for more pids than this. */
const MAX_PROBES = 100;

export interface Discovered {
  /** New, or perhaps another process by now. */
  fresh: number[];
  /** Those that the last scan found as new. */
  young: number[];
  gone: number[];
}

/**
 * Finds the pids worth reading without listing /proc each time.
 * The kernel hands out pids in order, so whatever is new lies between the last pid of before and the last pid of now.
 */
export class Discovery {
  /** Two scans back, because a pid is taken a moment before it shows in /proc. */
  private older: number | undefined;
  private last: number | undefined;
  /** Where the last two peeks or scans left the cursor, the earlier one first. */
  private peeked: (number | undefined)[] = [];
  private sinceListMs = 0;

  constructor(private readonly host: Files) {}

  /** Whether no process has started since two scans ago. */
  isStill(): boolean {
    return this.last !== undefined && this.older === this.last && this.readCursor() === this.last;
  }

  next(known: ReadonlyMap<number, unknown>, elapsedMs: number): Discovered {
    const cursor = this.readCursor();
    const found = this.find(known, cursor, elapsedMs);
    this.older = this.last ?? cursor;
    this.last = cursor;
    this.peeked = [this.peeked[1] ?? cursor, cursor];
    return found;
  }

  hasMovedSincePeek(): boolean {
    const cursor = this.readCursor();
    return cursor === undefined || this.peeked.some((peeked) => peeked !== cursor);
  }

  /** The pids that are new since the last peek or scan. The next scan finds them again. */
  peek(known: ReadonlyMap<number, unknown>): number[] {
    const [older, last] = this.peeked;
    const cursor = this.readCursor();
    this.peeked = [last, cursor];
    const isInOrder = cursor !== undefined && older !== undefined && cursor >= older;
    const pids = isInOrder && cursor - older <= MAX_PROBES ? this.probe(known, older, cursor) : listPids(this.host);
    return pids.filter((pid) => !known.has(pid));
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

  private readCursor(): number | undefined {
    try {
      return Number(this.host.readKept("/proc/sys/kernel/ns_last_pid")) || undefined;
    } catch {
      return undefined;
    }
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
