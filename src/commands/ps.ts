import { resourceKey } from "../ansible/runner.ts";
import { matchesSelector } from "../ansible/selector.ts";
import type { RunIdentity } from "../events/events.ts";
import { findResources } from "../history/find.ts";
import { replayStreak } from "../history/streaks.ts";
import type { Host } from "../host/host.ts";
import { lookOnce } from "../loop/look.ts";
import { renderSnapshot } from "../ps/text.ts";
import type { Streak } from "../resources/streak.ts";
import { snapshotOf } from "../snapshot/take.ts";
import { type Answer, unknownResource } from "./answer.ts";
import type { Invocation } from "./arguments.ts";
import { waysToArtifacts } from "./ways.ts";

export async function ps(host: Host, { settings, resource: selector, json }: Invocation): Promise<Answer> {
  const isAsked = (run: RunIdentity): boolean => selector !== undefined && matchesSelector(selector, run);
  const scanner = await lookOnce(host, settings, { stacksOf: isAsked });
  const { pids, runnerDirs } = waysToArtifacts(scanner);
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
