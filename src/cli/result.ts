import type { Resource } from "../ansible/resource.ts";
import { resourceSelector } from "../ansible/resource.ts";
import { printable } from "../linux/printable.ts";

/** What a command prints on stdout and on stderr, and its exit status. */
export interface Answer {
  status: 0 | 1;
  text?: string;
  error?: string;
}

export function unknownResource(
  selector: string,
  what: string,
  known: readonly { resource?: Resource; job?: string }[],
  ifNone = "No reconciles are running.",
): Answer {
  const names = new Set(known.flatMap(({ resource, job }) => (resource ? resourceSelector(resource) : (job ?? []))));
  const listed = names.size > 0 ? `These exist:\n${[...names].map((name) => `  ${name}`).join("\n")}` : ifNone;
  return { status: 1, error: `no ${what} matches "${printable(selector)}". ${listed}` };
}
