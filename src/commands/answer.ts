import { hasKind } from "../ansible/roles.ts";
import type { Resource } from "../ansible/runner.ts";
import { resourceSelector } from "../ansible/selector.ts";
import type { Scanner } from "../loop/scanner.ts";
import { isAlive } from "../proc/table.ts";
import { printable } from "../proc/text.ts";
import type { Processes } from "./history.ts";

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
): Answer {
  const names = new Set(known.flatMap(({ resource, job }) => (resource ? resourceSelector(resource) : (job ?? []))));
  const listed =
    names.size > 0 ? `These exist:\n${[...names].map((name) => `  ${name}`).join("\n")}` : "There is none at all.";
  return { status: 1, error: `no ${what} matches "${printable(selector)}". ${listed}` };
}

/** The processes through whose roots the operator's artifacts may be found, and what runs now. */
export function waysToArtifacts({ sampler: { inventory }, state }: Scanner): Processes {
  const inScope = [...inventory.table.all()].filter((process) => isAlive(process) && inventory.inScope(process));
  return {
    pids: inScope.filter((process) => !hasKind(process, "watchdog") && !process.stat.forked).map(({ pid }) => pid),
    runnerDirs: inScope.flatMap(({ pid, command }) =>
      command?.kind === "runner" ? { pid, directory: command.directory } : [],
    ),
    runningJobs: new Set(
      [...state.runs.values()].flatMap(({ sample }) => (sample.runner === "alive" && sample.job) || []),
    ),
  };
}
