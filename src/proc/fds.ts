import { readdirSync, readlinkSync, statSync } from "node:fs";
import { attempt, isGone } from "./files.ts";

// Descriptors are looked at and never opened: reading a module's stdout would steal its result.

/** The inodes of a process's open sockets or pipes. */
export function readInodes(pid: number, type: "socket" | "pipe"): string[] {
  const inodes: string[] = [];
  for (const fd of readdirSync(`/proc/${pid}/fd`)) {
    try {
      const target = readlinkSync(`/proc/${pid}/fd/${fd}`);
      if (target.startsWith(`${type}:[`)) inodes.push(target.slice(type.length + 2, -1));
    } catch (error) {
      if (!isGone(error)) throw error;
    }
  }
  return inodes;
}

/** The earliest timestamp on its standard pipes, which were made just before it started. */
export function readPipeBirthMs(pid: number): number | undefined {
  const times = [0, 1, 2].flatMap((fd) => {
    const stats = attempt(() => statSync(`/proc/${pid}/fd/${fd}`));
    return stats?.isFIFO() ? [stats.atimeMs, stats.ctimeMs] : [];
  });
  return times.length > 0 ? Math.min(...times) : undefined;
}
