import { readErrorText } from "../../ansible/history/error-text.ts";
import { type FoundResource, findResources, type Locations } from "../../ansible/history/find-resources.ts";
import { listRuns, readRuns } from "../../ansible/history/past-runs.ts";
import { readProfile } from "../../ansible/history/task-profile.ts";
import { matchesSelector, resourceKey } from "../../ansible/resource.ts";
import type { Host } from "../../linux/host.ts";
import { findArtifactLocations, listSeenRuns } from "../../scanner/artifact-locations.ts";
import type { Invocation } from "../arguments.ts";
import { type CommandResult, unknownResource } from "../result.ts";
import { scanOnce } from "../scans.ts";
import {
  NO_HISTORY,
  type ResourceHistory,
  type RunHistory,
  renderAll,
  renderSelected,
  viewProfile,
  viewRun,
} from "../text/history-text.ts";

export function history(host: Host, { settings, resource, json, errors }: Invocation): Promise<CommandResult> {
  const { sampler, state } = scanOnce(host, { ...settings, stacks: false, operatorMetrics: "off" });
  const locations = { ...findArtifactLocations(sampler.processIndex, state), runningJobs: listSeenRuns(state).jobs };
  return readHistory(host, locations, resource, { json, errors });
}

export async function readHistory(
  host: Host,
  { runningJobs, ...locations }: Locations & { runningJobs: ReadonlySet<string> },
  selector: string | undefined,
  { json, errors }: Pick<Invocation, "json" | "errors">,
): Promise<CommandResult> {
  const seenMs = host.wallMs();
  const all = await findResources(host, locations);
  all.sort((a, b) => (resourceKey(a.resource) < resourceKey(b.resource) ? -1 : 1));
  const selected = selector === undefined ? all : await select(host, all, selector);
  if (selector !== undefined && selected.length === 0)
    return unknownResource(selector, "resource or job", all, NO_HISTORY);

  const resources: ResourceHistory[] = [];
  for (const found of selected) {
    const kept = await readRuns(host, found, runningJobs, seenMs);
    const named = kept.filter((run) => run.job === selector);
    const runs = named.length > 0 ? named : kept;
    const views: RunHistory[] = [];
    for (const run of runs)
      views.push({ ...viewRun(run), error: errors ? (await readErrorText(host, run))?.join("\n") : undefined });
    // The slowest tasks would push the errors off the screen.
    const hasProfile = selector !== undefined && (json || !errors);
    const profile = hasProfile ? viewProfile(await readProfile(host, runs)) : {};
    resources.push({ resource: found.resource, runs: views, ...profile });
  }
  if (json) return { text: `${JSON.stringify({ resources }, undefined, 2)}\n`, status: 0 };
  return { text: selector === undefined ? renderAll(resources) : renderSelected(resources, host.wallMs()), status: 0 };
}

async function select(host: Host, all: FoundResource[], selector: string): Promise<FoundResource[]> {
  const selected = all.filter(({ resource }) => matchesSelector(selector, { resource }));
  if (selected.length > 0) return selected;
  for (const found of all) {
    if ((await listRuns(host, found)).some(({ job }) => matchesSelector(selector, { job }))) selected.push(found);
  }
  return selected;
}
