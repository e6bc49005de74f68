import { attempt } from "../../linux/errors.ts";
import type { Files, OpenFile } from "../../linux/host.ts";
import type { TimeSlices } from "../../linux/time-slices.ts";

/** Visits a directory's names until `visit` returns true. A directory that vanishes or is unreadable ends early. */
export async function visitNames(reader: TimeSlices, path: string, visit: (name: string) => unknown): Promise<void> {
  try {
    for (const name of reader.host.entries(path)) {
      if (reader.isDue()) await reader.yieldToEventLoop();
      if (visit(name) === true) return;
    }
  } catch {
    // Artifacts are rotated away at any time, and vanish with the operator's container.
  }
}

export function readMtimeMs(host: Files, path: string): number | undefined {
  return attempt(() => host.stat(path)?.mtimeMs);
}

export function readTail(file: OpenFile, bytes: number): string {
  return file.read(Math.max(0, file.size - bytes), bytes).toString("latin1");
}
