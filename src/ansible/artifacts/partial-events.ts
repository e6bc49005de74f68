import type { TimeSlices } from "../../linux/time-slices.ts";
import { readEvent } from "./event.ts";
import { eventsPath } from "./event-files.ts";
import { readMtimeMs, visitNames } from "./files.ts";
import { advance, copyPosition } from "./play-position.ts";
import type { PlayPosition } from "./types.ts";

// Ansible writes each event as UUID-partial.json, and the runner numbers it. With no runner they stay as they are.

const PARTIAL = /^[0-9a-f-]{36}(_\d+)?-partial\.json$/;
const MAX_READ = 500;
const MAX_LISTED = 20_000;

/** The position after the newest partial events. A later read cannot resume there, as a runner may yet number them. */
export async function advanceByPartials(
  reader: TimeSlices,
  runDir: string,
  numbered: PlayPosition,
): Promise<PlayPosition> {
  const directory = eventsPath(runDir);
  const newest: { name: string; writtenMs: number }[] = [];
  const trim = (): unknown => newest.sort((a, b) => b.writtenMs - a.writtenMs).splice(MAX_READ);
  let count = 0;
  await visitNames(reader, directory, (name) => {
    if (!PARTIAL.test(name)) return false;
    if (++count > MAX_LISTED) return true;
    const writtenMs = readMtimeMs(reader.host, `${directory}/${name}`);
    if (writtenMs !== undefined && newest.push({ name, writtenMs }) >= 2 * MAX_READ) trim();
    return false;
  });
  trim();

  // File times move in ticks, so the order comes from the content. Events are read twice, so as to hold none.
  const stamped: { name: string; created: string }[] = [];
  for (const { name } of newest) {
    const created = readEvent(reader.host, `${directory}/${name}`, 0)?.created;
    // An older partial event was left by a process that died while writing.
    if (created !== undefined && created > numbered.created) stamped.push({ name, created });
    if (reader.isDue()) await reader.yieldToEventLoop();
  }
  stamped.sort((a, b) => (a.created < b.created ? -1 : 1));

  const position = copyPosition(numbered);
  position.hostsDiverge ||= newest.some(({ name }) => name.includes("_"));
  let counter = numbered.counter + count - stamped.length;
  for (const { name } of stamped) {
    const event = readEvent(reader.host, `${directory}/${name}`, ++counter);
    if (event) advance(position, event);
    if (reader.isDue()) await reader.yieldToEventLoop();
  }
  return position;
}
