import { attempt } from "../../linux/errors.ts";
import type { TimeSlices } from "../../linux/time-slices.ts";
import { type Event, readEvent } from "./event.ts";

// An event's file is COUNTER-UUID.json. Most UUIDs are random, but the start of a play or a task carries Ansible's own
// id, which ends in a small number. So names alone give the order, and show where the tasks start.
const START = /-000000[0-9a-f]{6}(_\d+)?\.json$/;
const PAGE = 10_000;
const MAX_PAGES = 5;

export interface EventFile {
  counter: number;
  name: string;
}

export interface Range {
  /** Counters, both left out. */
  after?: number;
  before?: number;
  /** Which end to keep of more than `limit` files. The answer begins at that end. */
  from: "oldest" | "newest";
  limit: number;
  startsOnly?: boolean;
}

export interface Listing {
  files: EventFile[];
  /** How many are in the range. */
  count: number;
  /** The counter of the newest start in the range. */
  lastStart: number | undefined;
  /** A task has started twice, as under the `free` strategy, where each host goes at its own pace. */
  repeats: boolean;
  /** Ansible has written events that the runner has not numbered. */
  hasPartials: boolean;
}

export function eventsPath(runDir: string): string {
  return `${runDir}/job_events`;
}

/** Opens no file. A directory that goes, or cannot be read, gives what was seen. */
export async function listEvents(reader: TimeSlices, runDir: string, range: Range): Promise<Listing> {
  const { after = -1, before = Number.POSITIVE_INFINITY, limit, startsOnly } = range;
  const sign = range.from === "oldest" ? 1 : -1;
  const listing: Listing = { files: [], count: 0, lastStart: undefined, repeats: false, hasPartials: false };
  const { files } = listing;
  let worst = Number.POSITIVE_INFINITY;
  const trim = (): void => {
    files.sort((a, b) => sign * (a.counter - b.counter)).splice(limit);
    worst = sign * (files[limit - 1]?.counter ?? sign * worst);
  };
  try {
    let seen = 0;
    for (const name of reader.host.entries(eventsPath(runDir))) {
      if (++seen % 64 === 0 && reader.isDue()) await reader.giveWay();
      if (name.endsWith("-partial.json")) {
        listing.hasPartials = true;
        continue;
      }
      const counter = Number.parseInt(name, 10);
      if (!(counter > after && counter < before && name.endsWith(".json"))) continue;
      const start = name.includes("-000000") ? START.exec(name) : null;
      if (start) {
        listing.lastStart = Math.max(counter, listing.lastStart ?? counter);
        listing.repeats ||= start[1] !== undefined;
      } else if (startsOnly) continue;
      listing.count++;
      if (sign * counter < worst && files.push({ counter, name }) >= 2 * limit) trim();
    }
  } catch {
    // The artifacts were rotated away, or are not ours to read.
  }
  trim();
  return listing;
}

/** `listEvents` for a directory that is being written, where one pass can miss a file and yet see the next. */
export async function listLiveEvents(
  reader: TimeSlices,
  runDir: string,
  after: number,
  limit: number,
): Promise<Listing> {
  const changedMs = (): number | undefined => attempt(() => reader.host.stat(eventsPath(runDir))?.mtimeMs);
  const startMs = changedMs();
  const listing = await listEvents(reader, runDir, { after, from: "newest", limit });
  const newest = listing.files[0]?.counter ?? after;
  if (listing.count >= newest - after || changedMs() === startMs) return listing;
  return listEvents(reader, runDir, { after, before: newest + 1, from: "newest", limit });
}

/** Reads the files in turn, until `visit` returns true. Says whether it did. */
export async function visitFiles(
  reader: TimeSlices,
  runDir: string,
  files: readonly EventFile[],
  visit: (event: Event, file: EventFile) => unknown,
): Promise<boolean> {
  const directory = eventsPath(runDir);
  for (const file of files) {
    const event = readEvent(reader.host, `${directory}/${file.name}`, file.counter);
    if (event && visit(event, file) === true) return true;
    if (reader.isDue()) await reader.giveWay();
  }
  return false;
}

/** `visitFiles` for up to 50,000 events of a run, holding only a page of their names. */
export async function visitEvents(
  reader: TimeSlices,
  runDir: string,
  range: Omit<Range, "limit">,
  visit: (event: Event, file: EventFile) => unknown,
): Promise<"stopped" | "all" | "too_many"> {
  const rest = { ...range, limit: PAGE };
  for (let page = 0; page < MAX_PAGES; page++) {
    const { files, count } = await listEvents(reader, runDir, rest);
    if (await visitFiles(reader, runDir, files, visit)) return "stopped";
    if (count <= files.length) return "all";
    rest[range.from === "oldest" ? "after" : "before"] = files.at(-1)?.counter;
  }
  return "too_many";
}
