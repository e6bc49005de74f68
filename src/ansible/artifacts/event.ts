import { attempt, type Host, type OpenFile } from "../../linux/host.ts";
import { copyString, printable } from "../../linux/printable.ts";
import { readTail } from "./directory.ts";
import type { Task } from "./types.ts";

/** An event file larger than this is skimmed instead of parsed. */
const PARSE_BYTES = 64 * 1024;
const MAX_TIMESTAMP_LENGTH = 40;

const KINDS = new Map<unknown, Kind>([
  ["playbook_on_play_start", "play"],
  ["playbook_on_task_start", "task"],
  ["playbook_on_handler_task_start", "task"],
  ["runner_on_start", "start"],
  ["runner_retry", "retry"],
  ["runner_item_on_ok", "item"],
  ["runner_item_on_failed", "item"],
  ["runner_item_on_skipped", "item"],
  ["runner_on_ok", "ok"],
  ["runner_on_skipped", "skipped"],
  ["runner_on_failed", "failed"],
  ["runner_on_unreachable", "unreachable"],
  ["playbook_on_stats", "stats"],
]);

type Kind =
  "play" | "task" | "start" | "retry" | "item" | "ok" | "skipped" | "failed" | "unreachable" | "stats" | "other";

/** A file of job_events. Events hold secrets and raw text, so keep only what the functions below extract. */
export interface Event {
  kind: Kind;
  isFailedItem: boolean;
  path: string;
  counter: number;
  writtenMs: number;
  /** Ansible's own time stamp, which sorts as text. */
  created: string | undefined;
  stdout: string;
  data: Readonly<Record<string, unknown>>;
}

/** Undefined for a file that is gone, unreadable or no event. */
export function readEvent(host: Host, path: string, counter: number, parseBytes = PARSE_BYTES): Event | undefined {
  return attempt(() =>
    host.withFile(path, (file) => {
      const text = file.size <= parseBytes ? file.read(0, file.size).toString() : undefined;
      // The file is half written, so any field may be cut short.
      if (text !== undefined && !text.trimEnd().endsWith("}")) return undefined;
      const parsed = text === undefined ? undefined : attempt(() => JSON.parse(text));
      const { event, created, stdout, event_data: data } = parsed ?? skimEvent(file) ?? {};
      if (event === undefined) return undefined;
      return {
        kind: KINDS.get(event) ?? "other",
        isFailedItem: event === "runner_item_on_failed",
        path,
        counter,
        writtenMs: file.mtimeMs,
        created: keepStart(created, MAX_TIMESTAMP_LENGTH),
        stdout: asText(stdout) ?? "",
        data: typeof data === "object" && data !== null ? data : {},
      };
    }),
  );
}

export function taskOf({ data }: Event): Task | undefined {
  const [name, action, path] = [data.task, data.task_action, data.task_path].map(asText);
  if (name === undefined) return undefined;
  return { name: printable(name), action: action && printable(action), path: path && printable(path, 400) };
}

/** Identifies a task within a run, more cheaply than `taskOf`. The id is raw text, and unsafe to print. */
export function taskIdOf({ data }: Event): string | undefined {
  return keepStart(data.task_uuid ?? data.task, 200);
}

/** The host name is raw text, and unsafe to print. */
export function hostOf({ data }: Event): string | undefined {
  return keepStart(data.host, 253);
}

function keepStart(value: unknown, maxLength: number): string | undefined {
  const text = asText(value);
  return text && text.length > maxLength ? copyString(text.slice(0, maxLength)) : text;
}

/** Whether the event is a host's final result for a task. */
export function isResult({ kind }: Event): boolean {
  return kind === "ok" || kind === "skipped" || kind === "failed" || kind === "unreachable";
}

/** Whether the event shows that its task is still running. */
export function isInTask({ kind }: Event): boolean {
  return kind === "task" || kind === "start" || kind === "item" || kind === "retry";
}

export function isFailure({ kind, data }: Event): boolean {
  return kind === "failed" && data.ignore_errors !== true;
}

export function isChange({ kind, data, stdout }: Event): boolean {
  if (kind !== "ok" && kind !== "item") return false;
  if (kind === "ok" && member(data.res, "changed") === true) return true;
  // A large result is not parsed, and no_log can hide the flag. The line for the terminal still says it.
  return /^(.\[[\d;]+m)?changed: \[/m.test(stdout.slice(0, 2048));
}

/** A member of parsed JSON, whatever shape that has. */
export function member(value: unknown, key: string): unknown {
  return typeof value === "object" && value !== null ? (value as Record<string, unknown>)[key] : undefined;
}

export function asText(value: unknown): string | undefined {
  return typeof value === "string" ? value : undefined;
}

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
function skimEvent(file: OpenFile): unknown {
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
