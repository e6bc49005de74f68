import { attempt } from "../../linux/errors.ts";
import type { TimeSlices } from "../../linux/time-slices.ts";
import { readEvent } from "./event.ts";
import { eventsPath } from "./event-files.ts";
import { advance, copyPosition } from "./play-position.ts";
import type { PlayPosition } from "./types.ts";

// Ansible writes each event as UUID-partial.json, and the runner numbers it. With no runner they stay as they are.

const PARTIAL = /^[0-9a-f-]{36}(_\d+)?-partial\.json$/;
const MAX_READ = 500;
const MAX_DATED = 20_000;

/** The position after the newest partial events. It is no cursor: a live runner will yet number them. */
export async function advanceByPartials(
  reader: TimeSlices,
  runDir: string,
  numbered: PlayPosition,
): Promise<PlayPosition> {
  const directory = eventsPath(runDir);
  const { newest, count } = await listPartials(reader, directory);
  // File times move in ticks, so the order comes from the content. Events are read twice, so as to hold none.
  const stamped: { name: string; created: string }[] = [];
  for (const { name } of newest) {
    const created = readEvent(reader.host, `${directory}/${name}`, 0)?.created?.slice(0, 40);
    // An older one was left by a process that died as it wrote.
    if (created !== undefined && created > numbered.created) stamped.push({ name, created });
    if (reader.isDue()) await reader.giveWay();
  }
  stamped.sort((a, b) => (a.created < b.created ? -1 : 1));

  const position = copyPosition(numbered);
  position.repeats ||= newest.some(({ name }) => name.includes("_"));
  let counter = numbered.counter + count - stamped.length;
  for (const { name } of stamped) {
    const event = readEvent(reader.host, `${directory}/${name}`, ++counter);
    if (event) advance(position, event);
    if (reader.isDue()) await reader.giveWay();
  }
  return position;
}

async function listPartials(
  reader: TimeSlices,
  directory: string,
): Promise<{ newest: { name: string }[]; count: number }> {
  const newest: { name: string; writtenMs: number }[] = [];
  const trim = (): unknown => newest.sort((a, b) => b.writtenMs - a.writtenMs).splice(MAX_READ);
  let count = 0;
  try {
    for (const name of reader.host.entries(directory)) {
      if (reader.isDue()) await reader.giveWay();
      if (!PARTIAL.test(name)) continue;
      if (++count > MAX_DATED) break;
      const writtenMs = attempt(() => reader.host.stat(`${directory}/${name}`)?.mtimeMs);
      if (writtenMs !== undefined && newest.push({ name, writtenMs }) >= 2 * MAX_READ) trim();
    }
  } catch {
    // The artifacts were rotated away.
  }
  trim();
  return { newest, count };
}
