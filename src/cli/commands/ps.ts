import { findResources } from "../../ansible/history/find-resources.ts";
import { matchesSelector, resourceKey } from "../../ansible/resource.ts";
import type { Host } from "../../linux/host.ts";
import type { RunIdentity } from "../../model/events.ts";
import { replayStreak } from "../../reconciles/streaks/past-streaks.ts";
import type { Streak } from "../../reconciles/streaks/streak.ts";
import { snapshotOf } from "../../report/snapshot/snapshot.ts";
import type { Invocation } from "../arguments.ts";
import { findArtifactLocations } from "../artifact-locations.ts";
import { scanInDetail } from "../look.ts";
import { type Answer, unknownResource } from "../result.ts";
import { renderSnapshot } from "../text/ps.ts";

export async function ps(host: Host, { settings, resource: selector, json }: Invocation): Promise<Answer> {
  const isAsked = (run: RunIdentity): boolean => selector !== undefined && matchesSelector(selector, run);
  const scanner = await scanInDetail(host, settings, { isSelected: isAsked });
  const { pids, runnerDirs } = findArtifactLocations(scanner);
  const found = findResources(host, pids, runnerDirs);
  const streaks: Streak[] = [];
  for (const one of found) {
    const streak = await replayStreak(host, one, scanner.state);
    if (streak) streaks.push(streak);
  }
  let snapshot = await snapshotOf(host, scanner, { streaks });
  if (selector !== undefined) {
    const known = [...snapshot.runs, ...snapshot.failing, ...found];
    const keys = new Set(known.filter(isAsked).map(({ resource }) => resourceKey(resource)));
    if (keys.size === 0 && snapshot.canInspect) return unknownResource(selector, "resource or run", known);
    const isOfIt = ({ resource }: RunIdentity): boolean => keys.has(resourceKey(resource));
    const { runs, failing, looping, backToBack } = snapshot;
    const only = {
      failing: failing.filter(isOfIt),
      looping: looping.filter(isOfIt),
      backToBack: backToBack.filter(isOfIt),
    };
    snapshot = { ...snapshot, ...only, runs: runs.filter(isAsked), otherModules: [], helpers: [] };
  }
  return {
    status: 0,
    text: json ? `${JSON.stringify(snapshot, null, 2)}\n` : renderSnapshot(snapshot, selector !== undefined),
  };
}
