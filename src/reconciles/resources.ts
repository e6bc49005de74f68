import { hasCleanRecap, readStatus } from "../ansible/artifacts/directory.ts";
import { readRunMetadata } from "../ansible/artifacts/extravars.ts";
import { readAlwaysChangedTasks } from "../ansible/artifacts/task-totals.ts";
import { type FoundResource, findResources, type Locations } from "../ansible/history/find-resources.ts";
import { listRuns, readEndings, readFirstEventDelayMs, type StartedRun } from "../ansible/history/past-runs.ts";
import { isAlive, type Proc, type ProcessTable } from "../ansible/process-table.ts";
import { kindKey, resourceKey } from "../ansible/resource.ts";
import { hasKind, type Scope } from "../ansible/roles.ts";
import { attempt, type Host } from "../linux/host.ts";
import { FILE_TIME_SLACK_MS } from "../linux/time.ts";
import type { RunIdentity } from "../model/events.ts";
import { concludeRun, type EndedRun, type VanishedRun } from "./ended-runs.ts";
import type { Operator } from "./operator.ts";
import type { Run } from "./run.ts";
import type { RunProcesses } from "./run-processes.ts";
import {
  extendStreak,
  hasComeToRest,
  isRetriedAfterErrors,
  isRetryOverdue,
  LOOPING_RUNS,
  type Streak,
} from "./streaks.ts";
import { countErrors, currentList, isFull, type Workload } from "./workload.ts";

// Follows each resource across its runs, by the artifacts that the operator keeps for it.

/** A resource whose last run succeeded this long ago is at rest, so its earlier runs are not read. */
const AT_REST_MS = 60_000;
/** A runner's exit is this many times quicker than its playbook's start. */
const EXIT_SPEEDUP = 4;
/** Where no operator is known, the oldest processes are the likeliest to share its file system. */
const MAX_GUESSES = 20;

export interface ResourceState extends FoundResource {
  /** Identifies the artifacts directory. A history goes with its directory. */
  directoryId: string;
  /** When a run last began, or rotated an old one away. */
  lastRunWallMs: number;
  /** The jobs in the directory whose end has been counted. */
  counted: readonly string[];
  /** The directory has no run that is neither counted nor being followed. */
  isComplete: boolean;
  lastEnd: Pick<EndedRun, "result" | "endedWallMs"> | undefined;
  streak: Streak | undefined;
  /** When the resource left the operator's list, if it has had no run since. */
  unlistedWallMs: number | undefined;
}

export type Histories = ReadonlyMap<string, ResourceState>;

interface HistorySources {
  host: Host;
  /** When the processes were read. */
  wallMs: number;
  /** When the last inspection began, or else the watchdog. */
  sinceWallMs: number;
  operators: readonly Operator[];
  runs: readonly Run[];
  /** The runs that an inspection has seen, and that have ended since, or whose end is still open. */
  ended: readonly EndedRun[];
  open: readonly VanishedRun[];
}

/** Where to search for ansible-runner's artifacts: in the file systems of the operator and of the runners. */
export function findArtifactLocations(
  { table, scope }: { table: ProcessTable; scope: Scope },
  operators: readonly Operator[],
  runs: readonly RunProcesses[],
): Locations {
  const mayHaveArtifacts = (process: Proc): boolean =>
    isAlive(process) && !process.stat.forked && !hasKind(process, "watchdog") && scope.includes(table, process);
  const isOperatorAlive = operators.some(({ exitedWallMs }) => exitedWallMs === undefined);
  const processes = isOperatorAlive ? [] : table.all().filter(mayHaveArtifacts);
  return {
    roots: operators.flatMap(({ artifacts }) => (artifacts ? `${artifacts.path}/.` : [])),
    pids: processes
      .map(({ pid }) => pid)
      .sort((a, b) => a - b)
      .slice(0, MAX_GUESSES),
    runnerDirs: runs.flatMap(({ root: { pid, command } }) =>
      command?.kind === "runner" ? { pid, directory: command.directory } : [],
    ),
  };
}

/** Tells a run from those of other resources, which may have the same job id. */
export function runKey({ resource, job }: Pick<RunIdentity, "resource" | "job">): string {
  return `${resourceKey(resource)} ${job}`;
}

/** Adds the runs that have ended to their resources' histories. `unseen` are those that only the artifacts show. */
export async function readHistories(
  sources: HistorySources,
  locations: Locations,
  last: Histories,
): Promise<{ histories: Map<string, ResourceState>; unseen: EndedRun[] }> {
  const { host } = sources;
  const histories = new Map<string, ResourceState>();
  const unseen: EndedRun[] = [];
  for (const found of await findResources(host, locations)) {
    await host.yieldIfDue();
    const key = resourceKey(found.resource);
    const directory = attempt(() => host.stat(`${found.path}/artifacts`));
    if (!directory || histories.has(key)) continue;
    const directoryId = `${directory.id} ${directory.birthtimeMs}`;
    const before = last.get(key)?.directoryId === directoryId ? last.get(key) : undefined;
    const history = { ...NO_RUNS, ...before, ...found, directoryId, lastRunWallMs: directory.mtimeMs };
    const isOwn = ({ resource }: RunIdentity): boolean => resourceKey(resource) === key;
    // A run that was seen under an earlier directory does not count for this one.
    const seen = before || !last.has(key) ? sources.ended.filter(({ result }) => isOwn(result)) : [];
    const hasChanged = !before?.isComplete || before.lastRunWallMs !== directory.mtimeMs || seen.length > 0;
    const ended = hasChanged ? await countRuns(sources, history, seen, !before) : [];
    // The older runs in a directory that is new to the watchdog count for a streak, but are no news.
    unseen.push(...ended.filter(({ endedWallMs }) => before || endedWallMs >= sources.sinceWallMs));
    histories.set(key, history);
  }
  return { histories, unseen };
}

/** Ends the streaks that are over, and finds the tasks of a new loop. */
export async function reviewStreaks(
  { host, wallMs, runs, open }: HistorySources,
  histories: Histories,
  workload: Workload,
): Promise<void> {
  const list = currentList(workload);
  const active = [...runs.filter(({ runner }) => runner === "alive"), ...open.map(({ run }) => run)];
  for (const [key, history] of histories) {
    if (list?.removed.includes(key)) history.unlistedWallMs = wallMs;
    // A resource that runs again is only hidden from the list, as by a selector in watches.yaml.
    const hasRunSince =
      history.lastRunWallMs > (history.unlistedWallMs ?? Number.POSITIVE_INFINITY) + FILE_TIME_SLACK_MS;
    if (list?.resources.has(key) || hasRunSince) history.unlistedWallMs = undefined;
    const { streak, resource } = history;
    if (!streak) continue;

    const running = active.find((run) => resourceKey(run.resource) === key);
    const pausedMs = (running?.startedWallMs ?? wallMs) - streak.endedWallMs;
    const mayBeRetried = running || list?.resources.has(key) || isFull(workload.slots.get(kindKey(resource)));
    const errors = countErrors(workload, resource);
    streak.errorsAtStart ??= errors;
    streak.isOverdue = streak.failures > 0 && !mayBeRetried && isRetryOverdue(streak, pausedMs);
    const isNoLoop = (history.isComplete && hasComeToRest(streak, pausedMs)) || isRetriedAfterErrors(streak, errors);
    if ((streak.failures === 0 && isNoLoop) || history.unlistedWallMs !== undefined) history.streak = undefined;
    else if (streak.backToBack >= LOOPING_RUNS && !streak.changedTasks) {
      const runDirs = streak.jobs.map((job) => `${history.path}/artifacts/${job}`);
      history.streak = { ...streak, changedTasks: await readAlwaysChangedTasks(host, runDirs) };
    }
  }
}

const NO_RUNS = { counted: [], isComplete: false, lastEnd: undefined, streak: undefined, unlistedWallMs: undefined };

/** Updates a history, and returns the runs that ended unseen. */
async function countRuns(
  sources: HistorySources,
  history: ResourceState,
  seen: readonly EndedRun[],
  isFirstLook: boolean,
): Promise<EndedRun[]> {
  const { host, wallMs, operators } = sources;
  const { resource } = history;
  const listed = await listRuns(host, history);
  const following = [
    ...sources.runs.filter(({ runner }) => runner === "alive"),
    ...sources.open.map(({ run }) => run),
  ].map(runKey);
  const counted = new Set([...history.counted, ...seen.map(({ result }) => result.job)]);
  const uncounted = listed.filter(({ job }) => !counted.has(job) && !following.includes(runKey({ resource, job })));
  // A run that began after the processes were read may be alive. One that began just before is over if it has a status.
  const over = uncounted.filter(
    ({ startedMs, runDir }) => startedMs <= wallMs - (host.exists(`${runDir}/status`) ? 0 : FILE_TIME_SLACK_MS),
  );
  // The runs that follow one whose end is still open must wait for it.
  const mustWait = sources.open.some(({ run }) => resourceKey(run.resource) === resourceKey(resource));
  const toRead = mustWait ? [] : isFirstLook && isAtRest(host, over, wallMs) ? over.slice(-1) : over;
  if (!mustWait) for (const { job } of over.filter((run) => !toRead.includes(run))) counted.add(job);

  const endsMs = [history.lastEnd ?? [], seen].flat().map(({ endedWallMs }) => endedWallMs);
  const unseen: EndedRun[] = [];
  for (const { job, runDir, startedMs, endedMs, ending } of await readEndings(
    host,
    history,
    toRead,
    listed.at(-1),
    endsMs,
  )) {
    const identity = { resource, job, ...readRunMetadata(host, runDir, resource) };
    const end = concludeRun({ ending, startedWallMs: startedMs, endedWallMs: endedMs, identity }, operators, wallMs);
    if (!end) break;
    unseen.push(end);
    counted.add(job);
  }
  for (const end of [...seen, ...unseen].sort((a, b) => a.endedWallMs - b.endedWallMs)) {
    history.streak = extendStreak(history.streak, end, readSlackMs(host, history, end));
    history.lastEnd = { result: end.result, endedWallMs: end.endedWallMs };
    end.consecutiveFailures = history.streak?.failures;
  }
  history.counted = listed.map(({ job }) => job).filter((job) => counted.has(job));
  // File times move in ticks, so a run that begins just now may leave the directory's time as it is.
  const isSettled = history.lastRunWallMs < wallMs - FILE_TIME_SLACK_MS;
  history.isComplete = isSettled && uncounted.every(({ job }) => counted.has(job));
  return unseen;
}

function isAtRest(host: Host, runs: readonly StartedRun[], wallMs: number): boolean {
  const { runDir } = runs.at(-1) ?? {};
  if (runDir === undefined) return false;
  const status = readStatus(host, runDir);
  return status.outcome === "successful" && status.endedMs < wallMs - AT_REST_MS && hasCleanRecap(host, runDir);
}

/**
 * Short of CPU, a runner takes seconds to start and to exit, and that would pass for a pause between two runs. Neither
 * leaves a trace, but the playbook is about as slow to write its first event. A run that was seen has its exact start.
 */
function readSlackMs(host: Host, { path }: FoundResource, { result, seen }: EndedRun): number {
  if (result.outcome !== "successful") return 0;
  return readFirstEventDelayMs(host, `${path}/artifacts/${result.job}`) / (seen ? EXIT_SPEEDUP : 1);
}
