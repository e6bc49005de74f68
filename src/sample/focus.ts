import type { Proc } from "../ansible/command.ts";
import type { State } from "../core/step.ts";
import type { Focus } from "../proc/table.ts";
import type { Inventory } from "./inventory.ts";
import type { RunTrees } from "./run-trees.ts";

/** Each run is read whole at one scan in so many, or at each if they are this far apart. */
const TURNS = 4;
const SLOW_SCAN_MS = 2000;

/**
 * Which processes a scan reads again. A run changes at its modules and its leaves, and when one of those goes its
 * parents are read too. So the rest take turns, unless a signal may be near or someone is looking.
 */
export function chooseFocus(
  inventory: Inventory,
  trees: RunTrees,
  state: State,
  { elapsedMs, inDetail }: { elapsedMs: number; inDetail: boolean },
): Focus<Proc> {
  const { table } = inventory;
  const [again, closely]: [Proc[], Proc[]] = [[], []];
  const afterOomKill = [...state.operators.values()].some(({ lastOomAt }) => lastOomAt === state.scan.now);
  const everything = inDetail || afterOomKill || elapsedMs >= SLOW_SCAN_MS;
  trees.all().forEach(({ root, members }, index) => {
    const hasTurn = everything || (state.scan.number + index) % TURNS === 0;
    if (hasTurn || state.runs.get(root.id)?.overdue || state.aborts.has(root.id)) closely.push(...members);
    else for (const member of members) if (table.children(member).size === 0) again.push(member);
  });
  for (const process of inventory.ansible) if (!state.runs.has(trees.of(process)?.root.id ?? "")) closely.push(process);
  for (const { sample, finishedAt } of state.modules.byId.values()) {
    const process = table.get(sample.pid);
    if (!process) continue;
    again.push(process);
    const isLoose = sample.watched && !state.runs.has(sample.runId ?? "");
    if (finishedAt !== undefined || isLoose) closely.push(...inventory.ancestors(process), ...table.subtree(process));
  }
  return { again, closely };
}
