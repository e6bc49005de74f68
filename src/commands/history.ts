import { matchesSelector, resourceSelector } from "../ansible/selector.ts";
import { type FoundResource, findResources, type RunnerDir } from "../history/find.ts";
import { readProfile } from "../history/profile.ts";
import { listRuns, readPastRuns } from "../history/runs.ts";
import { NO_HISTORY, renderAll, renderSelected } from "../history/text.ts";
import { type ResourceHistory, viewProfile, viewRun } from "../history/view.ts";
import type { Host } from "../host/host.ts";
import { printable } from "../proc/text.ts";

/** What a look at the processes has just shown. */
export interface Processes {
  pids: readonly number[];
  runnerDirs: readonly RunnerDir[];
  runningJobs: ReadonlySet<string>;
}

/** With status 1 the text is an error. */
export async function history(
  host: Host,
  { pids, runnerDirs, runningJobs }: Processes,
  selector: string | undefined,
  json: boolean,
): Promise<{ text: string; status: 0 | 1 }> {
  const seenMs = host.wallMs();
  const all = findResources(host, pids, runnerDirs);
  const selected = selector === undefined ? all : await select(host, all, selector);
  if (selector !== undefined && selected.length === 0) return { text: describeUnknown(selector, all), status: 1 };

  const resources: ResourceHistory[] = [];
  for (const found of selected) {
    const past = await readPastRuns(host, found, runningJobs, seenMs);
    // The id of a job that still runs stands for its resource.
    const named = past.filter((run) => run.job === selector);
    const runs = named.length > 0 ? named : past;
    const profile = selector === undefined ? {} : viewProfile(await readProfile(host, runs));
    resources.push({ resource: found.resource, runs: runs.map(viewRun), ...profile });
  }
  if (json) return { text: `${JSON.stringify({ resources }, undefined, 2)}\n`, status: 0 };
  return { text: selector === undefined ? renderAll(resources) : renderSelected(resources), status: 0 };
}

async function select(host: Host, all: FoundResource[], selector: string): Promise<FoundResource[]> {
  const selected = all.filter(({ resource }) => matchesSelector(selector, { resource }));
  if (selected.length > 0) return selected;
  for (const found of all) {
    if ((await listRuns(host, found)).some(({ job }) => matchesSelector(selector, { job }))) selected.push(found);
  }
  return selected;
}

function describeUnknown(selector: string, all: FoundResource[]): string {
  const unknown = `no resource or job matches "${printable(selector)}".`;
  if (all.length === 0) return `${unknown}\n${NO_HISTORY}`;
  return `${unknown} These have a history:\n${all.map(({ resource }) => `  ${resourceSelector(resource)}\n`).join("")}`;
}
