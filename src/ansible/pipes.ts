import { readInodes } from "../proc/fds.ts";
import { attempt } from "../proc/files.ts";
import { isAlive } from "../proc/table.ts";
import type { Proc, Table } from "./command.ts";
import { hasKind } from "./roles.ts";

/** The background processes that keep open a pipe on which `waiter`, a worker or async wrapper, awaits end-of-file. */
export function findPipeHolders(table: Table, waiter: Proc): Proc[] {
  const pipesOf = (process: Proc | undefined): string[] =>
    (process && attempt(() => readInodes(process.pid, "pipe"))) ?? [];
  // Pipes that it shares with its parent are queues, not a module's output.
  const inherited = new Set(pipesOf(table.parent(waiter)));
  const awaited = new Set(pipesOf(waiter).filter((inode) => !inherited.has(inode)));
  if (awaited.size === 0) return [];
  return [...table.all()].filter(
    (process) =>
      process !== waiter &&
      process.stat.startMs >= waiter.stat.startMs &&
      isAlive(process) &&
      !hasKind(process, "playbook") &&
      pipesOf(process).some((inode) => awaited.has(inode)),
  );
}
