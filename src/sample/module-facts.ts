import type { Proc } from "../ansible/command.ts";
import { isMarkedLaunch } from "../ansible/roles.ts";
import type { Files } from "../host/host.ts";
import type { ModuleSample } from "../modules/sample.ts";
import { readPipeBirthMs } from "../proc/fds.ts";
import type { Inventory } from "./inventory.ts";

/** Start times, uptime and file times each come in steps of up to 10 ms. */
const CLOCK_SLACK_MS = 50;

/** A module's sample as far as the process table and its `last` sample give it. */
export function startSample(
  host: Files,
  inventory: Inventory,
  process: Proc,
  { id, runId, launch, bootWallMs }: Pick<ModuleSample, "id" | "runId" | "launch"> & { bootWallMs: number },
  last: ModuleSample | undefined,
): ModuleSample {
  const { pid, stat, command } = process;
  const file = command?.kind === "module_file" ? command : undefined;
  // The pipes carry the wall clock as it was at the start, whatever it has done since.
  const pipesMs = last?.notBeforeMs ?? (readPipeBirthMs(host, pid) ?? Number.NEGATIVE_INFINITY) - CLOCK_SLACK_MS;
  return {
    id,
    pid,
    startMs: stat.startMs,
    name: file?.name,
    // For other file names, Ansible lists the module in the zip under the name by which it was called.
    fileName: last ? last.fileName : /\/AnsiballZ_\w+\.py$/.test(file?.script ?? "") ? file?.name : undefined,
    watched: inventory.inScope(process),
    runId,
    launch,
    isWrapper: last?.isWrapper,
    looksLikeModule: file !== undefined || isMarkedLaunch(inventory.table, process),
    notBeforeMs: Math.min(pipesMs, bootWallMs + stat.startMs - CLOCK_SLACK_MS),
    threads: stat.threads,
    cpuMs: stat.cpuMs,
    catchesSigint: stat.catchesSigint,
    unreadable: process.stale ? "read failed" : undefined,
    vitals: undefined,
    search: undefined,
    searchError: undefined,
    family: undefined,
  };
}
