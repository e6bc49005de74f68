import { findResources } from "../../ansible/history/find-resources.ts";
import { matchesSelector, resourceKey } from "../../ansible/resource.ts";
import type { Host } from "../../linux/host.ts";
import type { RunIdentity } from "../../model/events.ts";
import { replayStreak } from "../../reconciles/streaks/past-streaks.ts";
import type { Streak } from "../../reconciles/streaks/streak.ts";
import { snapshotOf } from "../../report/snapshot/snapshot.ts";
import type { Invocation } from "../arguments.ts";
import { findArtifactLocations } from "../artifact-locations.ts";
import { type CommandResult, unknownResource } from "../result.ts";
import { scanInDetail } from "../scans.ts";
import { renderSnapshot } from "../text/ps.ts";

export async function ps(host: Host, { settings, resource: selector, json }: Invocation): Promise<CommandResult> {
  const isSelected = (run: RunIdentity): boolean => selector !== undefined && matchesSelector(selector, run);
  const scanner = await scanInDetail(host, settings, { isSelected });
  const { pids, runnerDirs } = findArtifactLocations(scanner);
  const found = findResources(host, pids, runnerDirs);
  const streaks: Streak[] = [];
  for (const resource of found) {
    const streak = await replayStreak(host, resource, scanner.state);
    if (streak) streaks.push(streak);
  }
  const snapshot = await snapshotOf(host, scanner, { streaks });
  if (selector !== undefined) {
    const known = [...snapshot.runs, ...snapshot.failing, ...found];
    const keys = new Set(known.filter(isSelected).map(({ resource }) => resourceKey(resource)));
    if (keys.size === 0 && snapshot.canInspect) return unknownResource(selector, "resource or run", known);
    const isOfSelected = ({ resource }: RunIdentity): boolean => keys.has(resourceKey(resource));
    snapshot.runs = snapshot.runs.filter(isSelected);
    snapshot.failing = snapshot.failing.filter(isOfSelected);
    snapshot.looping = snapshot.looping.filter(isOfSelected);
    snapshot.backToBack = snapshot.backToBack.filter(isOfSelected);
    snapshot.otherModules = [];
    snapshot.helpers = [];
  }
  const text = json ? `${JSON.stringify(snapshot, null, 2)}\n` : renderSnapshot(snapshot, selector !== undefined);
  return { status: 0, text };
}
