import { stripVTControlCharacters } from "node:util";
import type { Host } from "../../linux/host.ts";
import { printable } from "../../linux/printable.ts";
import { failedItemsOf, readResult } from "../artifacts/ending.ts";
import { type Event, isFailure, member, taskOf } from "../artifacts/event.ts";
import { visitEvents } from "../artifacts/event-files.ts";
import type { PastRun } from "./past-runs.ts";

// The text of an error can hold a secret, so only `history --errors` may use this file.

const MAX_CHARACTERS = 2000;
const MAX_LINES = 20;
/** For a command or a module that crashed, `msg` only points to the other two. */
const ERROR_FIELDS = ["msg", "stderr", "module_stderr"];
const CUT = "[cut]";
const HIDDEN =
  "[hidden by no_log]\n[to see the text, turn no_log off for this task; the next run then logs its result, secrets included]";

/** Why a run failed, in Ansible's words, as printable lines. Undefined if the artifacts hold no such text. */
export async function readErrorText(host: Host, { runDir, ending }: PastRun): Promise<string[] | undefined> {
  const { outcome, cause, task, unreachableHosts } = ending;
  if (outcome !== "failed" && !unreachableHosts) return undefined;
  const isAboutHosts = cause === "unreachable" || outcome === "successful";
  const matches = isAboutHosts ? ({ kind }: Event) => kind === "unreachable" : isFailure;
  const { found } = await visitEvents(host, runDir, { from: "newest" }, matches);
  // The failure of an earlier task was rescued, and is not what ended the run.
  if (found && (isAboutHosts || taskOf(found)?.path === task?.path))
    return keepStart(messageOf(readResult(host, found), ending.attempts));
  return cause?.endsWith("_killed") ? undefined : keepEnd(await readLastOutput(host, runDir));
}

/** Under no_log, Ansible and the runner replace a result, or a loop item's, with a `censored` notice. */
function messageOf(result: unknown, attempts: number | undefined): string {
  if (result === undefined) return "[the task's result is too large to read here]";
  const items = member(result, "results");
  const parts = [result, ...(Array.isArray(items) ? items : [])];
  if (parts.some((part) => member(part, "censored") !== undefined)) return HIDDEN;
  const messages = [result, ...failedItemsOf(result).slice(0, MAX_LINES)]
    .flatMap((part) => ERROR_FIELDS.map((field) => member(part, field) ?? ""))
    .filter((message) => message !== "")
    .map((message) => (typeof message === "string" ? message : JSON.stringify(message)));
  if (messages.length > 0) return [...new Set(messages)].join("\n");
  return attempts
    ? '[the task ran out of attempts: its "until" condition was never met]'
    : "[the task's result has no message]";
}

/** What Ansible printed after the last event of a play or a task. */
async function readLastOutput(host: Host, runDir: string): Promise<string> {
  let text = "";
  await visitEvents(host, runDir, { from: "newest" }, ({ kind, stdout }) => {
    if (kind === "other") text = `${stripVTControlCharacters(stdout)}\n${text}`;
    return kind !== "other" || text.length > MAX_CHARACTERS;
  });
  return text;
}

function keepStart(text: string): string[] {
  const lines = toLines(text.slice(0, MAX_CHARACTERS));
  const isCut = text.length > MAX_CHARACTERS || lines.length > MAX_LINES;
  return isCut ? [...lines.slice(0, MAX_LINES), CUT] : lines;
}

function keepEnd(text: string): string[] | undefined {
  const lines = toLines(text.slice(-MAX_CHARACTERS));
  const isCut = text.length > MAX_CHARACTERS || lines.length > MAX_LINES;
  return isCut ? [CUT, ...lines.slice(-MAX_LINES)] : lines.length > 0 ? lines : undefined;
}

function toLines(text: string): string[] {
  return text.split(/\r*\n/).flatMap((line) => (line.trim() === "" ? [] : printable(line.trimEnd(), MAX_CHARACTERS)));
}
