import { readErrorText } from "../../ansible/history/error-text.ts";
import { type FoundResource, findResources, type Locations } from "../../ansible/history/find-resources.ts";
import { listRuns, readRuns } from "../../ansible/history/past-runs.ts";
import { readProfile } from "../../ansible/history/task-profile.ts";
import { ProcessTable } from "../../ansible/process-table.ts";
import { matchesSelector, resourceKey } from "../../ansible/resource.ts";
import { Scope } from "../../ansible/roles.ts";
import type { Host } from "../../linux/host.ts";
import { ObservedClock, readMoment } from "../../linux/time.ts";
import type { RunIdentity } from "../../model/events.ts";
import { readOperators } from "../../reconciles/operator.ts";
import { findArtifactLocations } from "../../reconciles/resources.ts";
import { findRuns } from "../../reconciles/run-processes.ts";
import type { Invocation } from "../arguments.ts";
import { type CommandResult, unknownResource } from "../result.ts";
import {
  NO_HISTORY,
  type ResourceHistory,
  type RunHistory,
  renderAll,
  renderSelected,
  viewRun,
} from "../text/history-text.ts";

export async function history(host: Host, { settings, resource, json, errors }: Invocation): Promise<CommandResult> {
  const moment = readMoment(host, new ObservedClock(host, settings.intervalMs));
  const [table, scope] = [await ProcessTable.readAll(host), new Scope(host, settings.rootPid)];
  const runs = findRuns(host, table, scope);
  const locations = findArtifactLocations(
    { table, scope },
    readOperators(host, { table, scope, moment }, runs, []),
    runs,
  );
  const running = runs.filter(({ runner }) => runner === "alive");
  return readHistory(host, { ...locations, running, seenMs: moment.wallMs }, resource, { json, errors });
}

export async function readHistory(
  host: Host,
  { running, seenMs, ...locations }: Locations & { running: readonly RunIdentity[]; seenMs: number },
  selector: string | undefined,
  { json, errors }: Pick<Invocation, "json" | "errors">,
): Promise<CommandResult> {
  const all = await findResources(host, locations);
  all.sort((a, b) => (resourceKey(a.resource) < resourceKey(b.resource) ? -1 : 1));
  const selected = selector === undefined ? all : await select(host, all, selector);
  if (selector !== undefined && selected.length === 0)
    return unknownResource(selector, "resource or job", all, NO_HISTORY);

  const resources: ResourceHistory[] = [];
  for (const found of selected) {
    // Runs of different resources can have the same job id.
    const own = running.filter(({ resource }) => resourceKey(resource) === resourceKey(found.resource));
    const kept = await readRuns(host, found, new Set(own.flatMap(({ job }) => job ?? [])), seenMs);
    const named = kept.filter((run) => run.job === selector);
    const runs = named.length > 0 ? named : kept;
    const views: RunHistory[] = [];
    for (const run of runs)
      views.push({ ...viewRun(run), error: errors ? (await readErrorText(host, run))?.join("\n") : undefined });
    // The slowest tasks would push the errors off the screen.
    const hasProfile = selector !== undefined && (json || !errors);
    const profile = hasProfile ? await readProfile(host, runs) : {};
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
