import { attempt } from "../../linux/errors.ts";
import type { OpenFile } from "../../linux/host.ts";
import { readTail } from "./files.ts";

// Picks the fields out of an event that is too large to parse, or is cut short. The runner writes
//   {…, "stdout": "LONG", …, "event": …, "event_data": {…, "task": …, "host": …, "res": {LONG}, …, "ignore_errors": …}}
// Quotes inside JSON strings are escaped, so a quoted name with a colon is always a key.

const CHUNK_BYTES = 64 * 1024;
const MAX_KEY_BYTES = 16;
/** How far from either end of the file a key is looked for. This bounds the time; the memory is one chunk's. */
const REACH_BYTES = 8 * 1024 * 1024;
/** Enough for 400 characters, each escaped. */
const STRING_BYTES = 2560;
const EDGE_BYTES = 2048;
const DATA_FIELDS = ["task", "task_uuid", "task_action", "task_path", "host"];
const IGNORES_ERRORS = /"ignore_errors": ?true, ?"event_loop": ?[^{}]*\}\}\s*$/;

const chunk = Buffer.allocUnsafeSlow(CHUNK_BYTES + MAX_KEY_BYTES);

/** Returns what JSON.parse would, but with clipped strings and without the task's result. */
export function skimEvent(file: OpenFile): unknown {
  const tailStart = Math.max(0, file.size - REACH_BYTES);
  const eventAt = find(file, '"event":', 0, REACH_BYTES) ?? find(file, '"event":', tailStart, file.size);
  if (eventAt === undefined) return undefined;
  // A result may have keys of the same names.
  const dataEnd = find(file, '"res":', eventAt, eventAt + REACH_BYTES) ?? eventAt + REACH_BYTES;
  const field = (key: string, from: number, to: number): string | undefined => {
    const at = find(file, `"${key}":`, from, to);
    return at === undefined ? undefined : readString(file, at);
  };
  return {
    event: readString(file, eventAt),
    created: field("created", eventAt, eventAt + EDGE_BYTES),
    stdout: field("stdout", 0, Math.min(eventAt, EDGE_BYTES)),
    event_data: {
      ...Object.fromEntries(DATA_FIELDS.map((key) => [key, field(key, eventAt, dataEnd)])),
      ignore_errors: IGNORES_ERRORS.test(readTail(file, EDGE_BYTES)),
    },
  };
}

/** The position just after the first `key` in a range. */
function find(file: OpenFile, key: string, from: number, to: number): number | undefined {
  const end = Math.min(to, file.size);
  // Most keys are near, so the reads start small.
  for (let at = from, step = EDGE_BYTES; at < end; at += step, step = Math.min(4 * step, CHUNK_BYTES)) {
    const index = file.read(at, Math.min(step + key.length, end - at), chunk).indexOf(key);
    if (index >= 0) return at + index + key.length;
  }
  return undefined;
}

function readString(file: OpenFile, at: number): string | undefined {
  const literal = /^ ?("(?:[^"\\]|\\u[0-9a-f]{4}|\\[^u])*)/i.exec(file.read(at, STRING_BYTES).toString())?.[1];
  return literal === undefined ? undefined : attempt(() => String(JSON.parse(`${literal}"`)));
}
