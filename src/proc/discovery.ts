import type { Files } from "../host/host.ts";
import { listPids } from "./process.ts";

/** A full listing backs up the allocator's cursor this often. */
const LIST_EVERY_MS = 30_000;
const MIN_PROBES = 64;

/**
 * Finds the pids worth reading without listing /proc each time.
 * The kernel hands out pids in order, so whatever is new lies between the last pid of before and the last pid of now.
 */
export class Discovery {
  /** Two scans back, because a pid is taken a moment before it shows in /proc. */
  private older: number | undefined;
  private last: number | undefined;
  private sinceListMs = 0;

  constructor(private readonly host: Files) {}

  /** Whether no process has started since two scans ago. */
  isStill(): boolean {
    return this.last !== undefined && this.older === this.last && this.readCursor() === this.last;
  }

  /** Pids that are new, that may now be another process, or that are gone. */
  next(known: ReadonlyMap<number, unknown>, elapsedMs: number): Iterable<number> {
    const cursor = this.readCursor();
    const { older, last } = this;
    this.sinceListMs += elapsedMs;
    let pids: Iterable<number>;
    if (cursor === undefined || older === undefined || last === undefined || cursor < last || last < older) {
      // The first scan, a wrap-around or a kernel without the cursor: any pid may be new.
      pids = this.list(known, () => true);
    } else if (this.sinceListMs >= LIST_EVERY_MS || cursor - older > Math.max(MIN_PROBES, known.size)) {
      pids = this.list(known, (pid) => pid > older && pid <= cursor);
    } else {
      pids = Array.from({ length: cursor - older }, (_, index) => older + 1 + index).filter(
        (pid) => known.has(pid) || this.host.exists(`/proc/${pid}`),
      );
    }
    this.older = last ?? cursor;
    this.last = cursor;
    return pids;
  }

  private readCursor(): number | undefined {
    try {
      return Number(this.host.readKept("/proc/sys/kernel/ns_last_pid")) || undefined;
    } catch {
      return undefined;
    }
  }

  private list(known: ReadonlyMap<number, unknown>, mayBeReused: (pid: number) => boolean): number[] {
    const listed = listPids(this.host);
    this.sinceListMs = 0;
    const pids = listed.filter((pid) => !known.has(pid) || mayBeReused(pid));
    const alive = new Set(listed);
    for (const pid of known.keys()) if (!alive.has(pid)) pids.push(pid);
    return pids;
  }
}
