import { readMtimeMs } from "../../ansible/artifacts/directory.ts";
import { readResourceMetadata } from "../../ansible/artifacts/extravars.ts";
import type { MissedRun } from "../../ansible/artifacts/types.ts";
import { type FoundResource, findResources, type Locations } from "../../ansible/history/find-resources.ts";
import {
  listRuns,
  type PastRun,
  readEndings,
  readFirstEventDelayMs,
  readLastWriteMs,
} from "../../ansible/history/past-runs.ts";
import { kindKey, resourceKey } from "../../ansible/resource.ts";
import type { Host } from "../../linux/host.ts";
import { startTimeSlices } from "../../linux/time-slices.ts";
import { NEVER } from "../../model/scan.ts";
import { BACK_TO_BACK_MS, LOOPING_RUNS, MAX_OVERDUE_MS } from "./streak.ts";

const MAX_RESOURCES = 20_000;
const MAX_SEEN_JOBS = 100;
/** A file's time can be this far behind the wall clock. */
const CLOCK_SLACK_MS = 1000;
/** A resource whose last run succeeded this long ago is at rest, so its earlier runs are not read. */
const AT_REST_MS = 60_000;
const OUTLIER_SLACK_MS = 10_000;

interface Tracked {
  /** The resource's directory, as of the last search. */
  path: string | undefined;
  /** When a run last began, or rotated an old one away. */
  lastRunWallMs: number;
  /** The `lastRunWallMs` for which every run has been counted. */
  searchedForMs: number | undefined;
  /** The runs that began up to this time have been counted, and so have `seenJobs`. */
  countedUntilMs: number;
  seenJobs: readonly string[];
}

/** The runs that a scan has seen and that have no outcome yet, as of `wallMs`. */
export interface SeenRuns {
  wallMs: number;
  jobs: ReadonlySet<string>;
  /** The `resourceKey` of each, and the `kindKey` of each Kind with no free slot. A retry may be late for those. */
  busyKeys: ReadonlySet<string>;
}

/** Finds in the artifacts the runs that no scan saw: those before the watchdog started, or between two scans. */
export class MissedRunFinder {
  /** By `resourceKey`. */
  readonly resources = new Map<string, Tracked>();
  private readonly startedWallMs: number;

  constructor(private readonly host: Host) {
    this.startedWallMs = host.wallMs();
  }

  /** The missed runs of every resource, each resource's in their order. */
  async search(locations: Locations, seen: SeenRuns): Promise<MissedRun[]> {
    const slices = startTimeSlices(this.host);
    const missed: MissedRun[] = [];
    if (this.resources.size >= MAX_RESOURCES) this.forgetRemoved();
    for (const found of await findResources(this.host, locations)) {
      if (slices.isDue()) await slices.yieldToEventLoop();
      const tracked = this.track(found);
      tracked.path = found.path;
      if (tracked.searchedForMs === tracked.lastRunWallMs) continue;
      missed.push(...(await this.read(found, tracked, seen, Number.POSITIVE_INFINITY)));
      // A run that began after the scan may be missed later, with no further change to the directory.
      if (tracked.lastRunWallMs < seen.wallMs - CLOCK_SLACK_MS) tracked.searchedForMs = tracked.lastRunWallMs;
    }
    return missed;
  }

  /**
   * The missed runs before a run that a scan saw and that has now ended. They come first in the resource's streak.
   * The path is empty if the run's artifacts could not be opened.
   */
  async before(found: FoundResource, job: string, startedWallMs: number, seen: SeenRuns): Promise<MissedRun[]> {
    const tracked = this.track(found);
    tracked.seenJobs = [...tracked.seenJobs.slice(-MAX_SEEN_JOBS), job];
    return found.path ? this.read(found, tracked, seen, startedWallMs) : [];
  }

  private track({ resource, path }: FoundResource): Tracked {
    const key = resourceKey(resource);
    const tracked = this.resources.get(key) ?? {
      path: undefined,
      lastRunWallMs: NEVER,
      searchedForMs: undefined,
      countedUntilMs: NEVER,
      seenJobs: [],
    };
    if (path) tracked.lastRunWallMs = readMtimeMs(this.host, `${path}/artifacts`) ?? tracked.lastRunWallMs;
    this.resources.set(key, tracked);
    return tracked;
  }

  /** The operator never removes a deleted resource's directory, but loses them all when its container restarts. */
  private forgetRemoved(): void {
    for (const [key, { path = "" }] of this.resources) if (!this.host.exists(path)) this.resources.delete(key);
  }

  private async read(found: FoundResource, tracked: Tracked, seen: SeenRuns, untilMs: number): Promise<MissedRun[]> {
    const { host } = this;
    const isBusy = seen.busyKeys.has(resourceKey(found.resource)) || seen.busyKeys.has(kindKey(found.resource));
    const listed = await listRuns(host, found);
    const fresh = listed.filter(({ startedMs }) => startedMs > tracked.countedUntilMs && startedMs < untilMs);
    // A run that began after the scan and has no status yet is alive, and the next scan will see it.
    const ended = fresh.filter(
      ({ job, startedMs, runDir }) =>
        tracked.seenJobs.includes(job) ||
        (!seen.jobs.has(job) && (startedMs < seen.wallMs - CLOCK_SLACK_MS || host.exists(`${runDir}/status`))),
    );
    const unseen = ended.filter(({ job }) => !tracked.seenJobs.includes(job));
    tracked.countedUntilMs = Math.max(tracked.countedUntilMs, ...ended.map(({ startedMs }) => startedMs));
    const counted = listed.filter(({ startedMs }) => startedMs <= tracked.countedUntilMs).map(({ job }) => job);
    tracked.seenJobs = tracked.seenJobs.filter((job) => !counted.includes(job));

    // Runs from before the watchdog started matter only for a streak that still lasts, and failed runs are costly to read.
    const isOver = (endedMs: number, lastsMs: number): boolean =>
      !isBusy && endedMs < this.startedWallMs && seen.wallMs - endedMs >= lastsMs;
    const lastRun = unseen.at(-1);
    if (!lastRun || isOver(readLastWriteMs(host, lastRun), MAX_OVERDUE_MS)) return [];
    const [newest] = await readEndings(host, found, [lastRun], listed.at(-1));
    if (!newest || (newest.ending.outcome === "successful" && isOver(newest.endedMs, AT_REST_MS))) return [];
    const past = [...(await readEndings(host, found, unseen.slice(0, -1), listed.at(-1))), newest];
    const slowness = past.map((run) => (run.ending.outcome === "successful" ? readFirstEventDelayMs(host, run) : 0));
    const slacksMs = estimateSlacks(past, slowness);
    const facts = await readResourceMetadata(host, found.path, found.resource);
    return past.map(({ job, startedMs, startupMs, endedMs, ending }, index) => ({
      resource: found.resource,
      job,
      startedMs,
      startupMs,
      endedMs,
      ending,
      // The metadata is that of the resource's newest run.
      facts: job === listed.at(-1)?.job ? facts : facts && { ...facts, finalizer: false },
      slackMs: slacksMs[index] ?? 0,
      isBeforeStart: endedMs < this.startedWallMs,
    }));
  }
}

/**
 * By how much the rest before each run may seem longer than it was. A moment of load can spoil the estimate,
 * so every run gets more slack if most of the last runs were back to back.
 */
export function estimateSlacks(
  past: readonly Pick<PastRun, "startedMs" | "endedMs">[],
  slownessMs: readonly number[],
): number[] {
  const slacksMs = past.map((_, index) => (slownessMs[index - 1] ?? 0) + (slownessMs[index] ?? 0));
  const restsMs = past.map(({ startedMs }, index) => startedMs - (past[index - 1]?.endedMs ?? startedMs));
  const wasBackToBack = restsMs.map((restMs, index) => restMs <= BACK_TO_BACK_MS + (slacksMs[index] ?? 0));
  const recent = wasBackToBack.slice(1).slice(-LOOPING_RUNS);
  const isMostlyBackToBack = recent.filter(Boolean).length > recent.length / 2;
  return slacksMs.map((slackMs) => slackMs + (isMostlyBackToBack ? OUTLIER_SLACK_MS : 0));
}
