import { attempt, type Host } from "../../linux/host.ts";
import { eventsPath, readMtimeMs, readStartMs, visitNames } from "../artifacts/directory.ts";
import { readEnding } from "../artifacts/ending.ts";
import type { Ending } from "../artifacts/types.ts";
import { toJobId } from "../command-line.ts";
import type { FoundResource } from "./find-resources.ts";

/** The operator keeps 20 runs by default, and can be set to keep more or all. */
const MAX_RUNS = 100;
const MAX_ENTRIES = 50_000;
const MAX_STARTUP_MS = 20_000;

export interface StartedRun {
  job: string;
  startedMs: number;
  runDir: string;
}

export interface PastRun extends StartedRun {
  /** For a run that was cut off, the time of its last event. */
  endedMs: number;
  ending: Ending;
  /** The run has not ended: its outcome is `unknown`, and its end is the time of reading. */
  isRunning?: true;
}

/**
 * The runs that have ended, oldest first, and then those that have not. `runningJobs` is as of `seenMs`, on the wall clock:
 * a run that has started since then and has no status yet is not taken for a killed one.
 */
export async function readRuns(
  host: Host,
  found: FoundResource,
  runningJobs: ReadonlySet<string>,
  seenMs: number,
): Promise<PastRun[]> {
  const runs = await listRuns(host, found);
  const hasEnded = ({ job, startedMs, runDir }: StartedRun): boolean =>
    !runningJobs.has(job) && (startedMs <= seenMs || host.exists(`${runDir}/status`));
  const ended = runs.filter(hasEnded);
  const endedMs = host.wallMs();
  const running = runs
    .filter((run) => !ended.includes(run))
    .map(
      (run): PastRun => ({
        ...run,
        endedMs: Math.max(run.startedMs, endedMs),
        ending: { outcome: "unknown", endedMs },
        isRunning: true,
      }),
    );
  return [...(await readEndings(host, found, ended, runs.at(-1))), ...running];
}

/**
 * Reads how each of these runs ended. `newest` is the resource's newest run, which may be still running.
 * `otherEndsMs` are the ends of its other runs.
 */
export async function readEndings(
  host: Host,
  found: FoundResource,
  runs: readonly StartedRun[],
  newest: StartedRun | undefined,
  otherEndsMs: readonly number[] = [],
): Promise<PastRun[]> {
  const past: PastRun[] = [];
  const startupMs = runs.length > 0 ? readStartupMs(host, found, newest) : 0;
  for (const run of runs) {
    await host.yieldIfDue();
    const ending = await readEnding(host, run.runDir, true);
    // The run was rotated away during the read.
    if (!host.exists(run.runDir)) continue;
    const endedMs = ending.endedMs ?? readMtimeMs(host, eventsPath(run.runDir)) ?? 0;
    // The start-up time is an estimate from the newest run, and must not make two runs overlap.
    const earlierEndsMs = [...otherEndsMs, past.at(-1)?.endedMs ?? 0].filter((ms) => ms <= run.startedMs);
    const notBeforeMs = Math.max(0, ...earlierEndsMs);
    const startedMs = Math.max(notBeforeMs, run.startedMs - startupMs);
    past.push({
      ...run,
      startedMs,
      endedMs: Math.max(run.startedMs, endedMs),
      ending,
    });
  }
  return past;
}

/**
 * How long a runner takes to write its first file. Short of CPU that is seconds, which would pass for a rest between
 * runs. The operator writes extravars just before it starts a runner, so the newest run shows the delay.
 */
function readStartupMs(host: Host, { path }: FoundResource, newest: StartedRun | undefined): number {
  const spawnedMs = readMtimeMs(host, `${path}/env/extravars`);
  const startupMs = newest && spawnedMs !== undefined ? newest.startedMs - spawnedMs : 0;
  return startupMs > 0 && startupMs <= MAX_STARTUP_MS ? startupMs : 0;
}

/**
 * How long a run's playbook took to write its first event. Its runner was about as slow to start and to exit,
 * which leaves no trace of its own, so a rest between two runs is unsure by that much.
 */
export function readFirstEventDelayMs(host: Host, runDir: string): number {
  const readOrThrow = (): number => {
    let entries = 0;
    for (const name of host.entries(eventsPath(runDir))) {
      if (++entries > MAX_ENTRIES) break;
      if (!name.startsWith("1-")) continue;
      const firstMs = host.stat(`${eventsPath(runDir)}/${name}`)?.mtimeMs ?? 0;
      return firstMs - (readStartMs(host, runDir) ?? firstMs);
    }
    return 0;
  };
  return Math.min(MAX_STARTUP_MS, Math.max(0, attempt(readOrThrow) ?? 0));
}

/** The newest runs, running ones too, oldest first. */
export async function listRuns(host: Host, { path }: FoundResource): Promise<StartedRun[]> {
  const runs: StartedRun[] = [];
  const trim = (): unknown => runs.sort((a, b) => b.startedMs - a.startedMs).splice(MAX_RUNS);
  let entries = 0;
  await visitNames(host, `${path}/artifacts`, (name) => {
    if (++entries > MAX_ENTRIES) return true;
    const runDir = `${path}/artifacts/${name}`;
    const startedMs = attempt(() => readStartMs(host, runDir));
    if (startedMs !== undefined) runs.push({ job: toJobId(name), startedMs, runDir });
    if (runs.length >= 2 * MAX_RUNS) trim();
    return false;
  });
  trim();
  return runs.reverse();
}
