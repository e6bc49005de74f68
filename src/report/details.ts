import type { Proc } from "../ansible/command.ts";
import type { Run } from "../track/run.ts";
import type { Scanner } from "../track/scanner.ts";

/** Brings tasks and usage figures up to date. Nothing waits for them for longer than `withinMs`. */
export async function gatherDetails(
  scanner: Scanner,
  { tasksOf = [], usageOf = [] }: { tasksOf?: readonly Run[]; usageOf?: readonly Proc[] },
  withinMs: number,
): Promise<void> {
  if (tasksOf.length + usageOf.length === 0) return;
  let timer: NodeJS.Timeout | undefined;
  await Promise.race([
    Promise.all([scanner.usage.measure(usageOf), ...tasksOf.map((run) => run.findTask())]),
    new Promise((resolve) => {
      timer = setTimeout(resolve, withinMs);
    }),
  ]).finally(() => clearTimeout(timer));
}

export function gatherAllDetails(scanner: Scanner, withinMs: number): Promise<void> {
  const runs = scanner.runs.all();
  return gatherDetails(scanner, { tasksOf: runs, usageOf: runs.flatMap((run) => run.members) }, withinMs);
}
