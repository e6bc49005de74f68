import { readResourceMetadata } from "../../ansible/artifacts/extravars.ts";
import { listRuns, readEndings } from "../../ansible/history/past-runs.ts";
import { kindKey, kindKeyOf, matchesSelector, parseResourceKey, resourceKey } from "../../ansible/resource.ts";
import type { Host } from "../../linux/host.ts";
import type { RunIdentity } from "../../model/events.ts";
import { NEVER, seconds } from "../../model/scan.ts";
import { isDeleted } from "../../reconciles/operator/resource-list.ts";
import { currentList } from "../../reconciles/operator/workload.ts";
import type { Scanner } from "../../scanner/scanner.ts";
import { viewWaiting } from "./operator-views.ts";
import type { AtRestView, Snapshot } from "./views.ts";

const MAX_KNOWN = 50;

/** Narrows a snapshot to the resource or job that RESOURCE names. If nothing matches, `known` lists what would. */
export async function selectResource(host: Host, scanner: Scanner, all: Snapshot, selector: string): Promise<Snapshot> {
  const { state, backgroundReads } = scanner;
  const otherKeys = new Set([
    ...(currentList(state.workload)?.createdMs.keys() ?? []),
    ...backgroundReads.missedRuns.resources.keys(),
  ]);
  const others = [...otherKeys].map((key) => ({ resource: parseResourceKey(key) }));
  const known: RunIdentity[] = [...all.runs, ...all.failing, ...others];
  const isSelected = (run: RunIdentity): boolean => matchesSelector(selector, run);
  const keys = new Set(known.filter(isSelected).map(({ resource }) => resourceKey(resource)));
  const kinds = new Set([...keys].map(kindKeyOf));
  const isOfSelected = ({ resource }: RunIdentity): boolean => keys.has(resourceKey(resource));
  const selected = {
    ...all,
    runs: all.runs.filter(isSelected),
    waiting: viewWaiting(state, (key) => keys.has(key)),
    failing: all.failing.filter(isOfSelected),
    looping: all.looping.filter(isOfSelected),
    backToBack: all.backToBack.filter(isOfSelected),
    operatorErrors: all.operatorErrors.filter((errors) => kinds.has(kindKey(errors))),
    otherModules: [],
    helpers: [],
  };
  if (keys.size === 0)
    return { ...selected, known: known.slice(0, MAX_KNOWN).map(({ resource, job }) => ({ resource, job })) };
  const { runs, waiting, failing, looping } = selected;
  for (const { resource } of [...runs, ...waiting, ...failing, ...looping]) keys.delete(resourceKey(resource));
  const atRest: AtRestView[] = [];
  for (const key of keys) atRest.push(...(await viewAtRest(host, scanner, key)));
  return { ...selected, atRest };
}

async function viewAtRest(host: Host, { state, backgroundReads }: Scanner, key: string): Promise<AtRestView[]> {
  const resource = parseResourceKey(key);
  if (!resource) return [];
  const { path, lastRunWallMs = NEVER } = backgroundReads.missedRuns.resources.get(key) ?? {};
  const list = currentList(state.workload);
  const deleted = list && isDeleted(list, key, lastRunWallMs);
  if (path === undefined) return [{ resource, deleted }];
  const [last] = await readEndings(host, { resource, path }, (await listRuns(host, { resource, path })).slice(-1));
  const lastRun = last && {
    job: last.job,
    outcome: last.ending.outcome,
    endedSecondsAgo: seconds(Math.max(0, host.wallMs() - last.endedMs)),
    finalizer: (await readResourceMetadata(host, path, resource))?.finalizer,
  };
  return [{ resource, deleted, lastRun }];
}
