import type { Files } from "../host.ts";
import { PAGE_BYTES } from "./stat.ts";

/** The resident pages of the files that it maps, such as Python itself. */
export function readFileBackedBytes(host: Files, pid: number): number {
  const pages = /^\d+ \d+ (\d+) /.exec(host.readShort(`/proc/${pid}/statm`))?.[1];
  if (pages === undefined) throw new SyntaxError("malformed statm");
  return Number(pages) * PAGE_BYTES;
}

/** What it has written and shares with nobody. The kernel walks all its pages for this. */
export function readPrivateBytes(host: Files, pid: number): number {
  const kilobytes = /\nPrivate_Dirty: +(\d+)/.exec(host.readShort(`/proc/${pid}/smaps_rollup`))?.[1];
  if (kilobytes === undefined) throw new SyntaxError("malformed smaps_rollup");
  return Number(kilobytes) * 1024;
}
