import type { Host } from "../../linux/host.ts";
import { eventsPath, readMtimeMs, visitNames } from "./directory.ts";
import { type Event, readEvent } from "./event.ts";

// An event's file is COUNTER-UUID.json. Most UUIDs are random, but the start of a play or a task carries Ansible's own
// id, which ends in a small number. So names alone give the order, and show where the tasks start.
const START_FILE = /-000000[0-9a-f]{6}(_\d+)?\.json$/;
const PAGE_SIZE = 10_000;
const MAX_PAGES = 5;

export interface EventFile {
  counter: number;
  name: string;
}

interface Range {
  /** Exclusive bounds on the event counter. */
  after?: number;
  before?: number;
  /** Which end of the range to keep when it has more than `limit` files. The listing begins at that end. */
  from: "oldest" | "newest";
  limit: number;
  startsOnly?: boolean;
}

interface Listing {
  files: EventFile[];
  /** The number of files in the range, including those beyond the limit. */
  count: number;
  /** The counter of the newest start of a play or task in the range. */
  lastStart: number | undefined;
  /** A task has started twice, as under the `free` strategy, where each host goes at its own pace. */
  hostsDiverge: boolean;
}

/** Lists event files by their names alone, and opens none. */
export async function listEvents(host: Host, runDir: string, range: Range): Promise<Listing> {
  const { after = -1, before = Number.POSITIVE_INFINITY, limit, startsOnly } = range;
  const sign = range.from === "oldest" ? 1 : -1;
  const listing: Listing = { files: [], count: 0, lastStart: undefined, hostsDiverge: false };
  const { files } = listing;
  let cutoff = Number.POSITIVE_INFINITY;
  const trim = (): void => {
    files.sort((a, b) => sign * (a.counter - b.counter)).splice(limit);
    cutoff = sign * (files[limit - 1]?.counter ?? sign * cutoff);
  };
  await visitNames(host, eventsPath(runDir), (name) => {
    const counter = counterOf(name);
    if (!(counter > after && counter < before)) return;
    const start = START_FILE.exec(name);
    if (start) {
      listing.lastStart = Math.max(counter, listing.lastStart ?? counter);
      listing.hostsDiverge ||= start[1] !== undefined;
    } else if (startsOnly) return;
    listing.count++;
    if (sign * counter < cutoff && files.push({ counter, name }) >= 2 * limit) trim();
  });
  trim();
  return listing;
}

/** NaN for any other file. Ansible writes an event as UUID-partial.json, and the runner then numbers it. */
function counterOf(name: string): number {
  return name.endsWith(".json") && !name.endsWith("-partial.json") ? Number.parseInt(name, 10) : Number.NaN;
}

/** Whether each event after this counter is known to be a retry or a line of output. Awaits nothing. */
export function hasOnlyRetriedSince(host: Host, runDir: string, counter: number): boolean {
  for (const name of host.entries(eventsPath(runDir))) {
    if (!(counterOf(name) > counter)) continue;
    const kind = readEvent(host, `${eventsPath(runDir)}/${name}`, counterOf(name))?.kind;
    if (kind !== "retry" && kind !== "other") return false;
  }
  return true;
}

/** The newest events of a directory that is being written, where one pass can miss a file and yet see the next. */
export async function listLiveEvents(host: Host, runDir: string, limit: number): Promise<Listing> {
  const mtimeMs = readMtimeMs(host, eventsPath(runDir));
  const listing = await listEvents(host, runDir, { from: "newest", limit });
  const newest = listing.files[0]?.counter ?? 0;
  if (listing.count >= newest || readMtimeMs(host, eventsPath(runDir)) === mtimeMs) return listing;
  return listEvents(host, runDir, { before: newest + 1, from: "newest", limit });
}

/** Reads the files in turn until `visit` returns true, and returns the event at which it did. */
export async function visitFiles(
  host: Host,
  runDir: string,
  files: readonly EventFile[],
  visit: (event: Event) => unknown,
): Promise<Event | undefined> {
  for (const file of files) {
    const event = readEvent(host, `${eventsPath(runDir)}/${file.name}`, file.counter);
    if (event && visit(event) === true) return event;
    await host.yieldIfDue();
  }
  return undefined;
}

/** `visitFiles` for up to 50,000 events of a run, holding only a page of their names. */
export async function visitEvents(
  host: Host,
  runDir: string,
  range: Omit<Range, "limit">,
  visit: (event: Event) => unknown,
): Promise<{ found?: Event; readAll?: boolean }> {
  const rest = { ...range, limit: PAGE_SIZE };
  for (let page = 0; page < MAX_PAGES; page++) {
    const { files, count } = await listEvents(host, runDir, rest);
    const found = await visitFiles(host, runDir, files, visit);
    if (found || count <= files.length) return { found, readAll: !found };
    rest[range.from === "oldest" ? "after" : "before"] = files.at(-1)?.counter;
  }
  return {};
}
