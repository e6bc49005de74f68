import { attempt } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";
import { copyString, printable } from "../../linux/printable.ts";
import { asText, member } from "./json.ts";
import { skimEvent } from "./large-event.ts";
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
