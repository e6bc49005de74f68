import { resourceSelector } from "../ansible/resource.ts";
import { printable } from "../linux/printable.ts";
import type { RunIdentity } from "../model/events.ts";

/** What a command prints on stdout and on stderr, and its exit status. */
export interface CommandResult {
  status: 0 | 1;
  text?: string;
  error?: string;
}

export function unknownResource(
  selector: string,
  what: string,
  known: readonly RunIdentity[],
  ifNone = "No reconciles are running.",
): CommandResult {
  const names = new Set(known.flatMap(({ resource, job }) => (resource ? resourceSelector(resource) : (job ?? []))));
  const listed = names.size > 0 ? `These exist:\n${[...names].map((name) => `  ${name}`).join("\n")}` : ifNone;
  return { status: 1, error: `no ${what} matches "${printable(selector)}". ${listed}` };
}
