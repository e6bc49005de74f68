import { readAlwaysChangedTasks } from "../../ansible/artifacts/changed-tasks.ts";
import { readResourceMetadata } from "../../ansible/artifacts/extravars.ts";
import type { FoundResource } from "../../ansible/history/find-resources.ts";
import { type PastRun, readFirstEventDelayMs, readLastEndMs, readPastRuns } from "../../ansible/history/past-runs.ts";
import { kindKey, resourceKey } from "../../ansible/resource.ts";
import type { Host } from "../../linux/host.ts";
import { type Scan, seconds } from "../../model/scan.ts";
import { findFullKinds, type Operator } from "../operator/operator.ts";
import type { Run } from "../runs/run.ts";
import { BACK_TO_BACK_MS, extendStreak, LOOPING_RUNS, MAX_OVERDUE_MS, overdueAfterMs, type Streak } from "./streak.ts";

interface CurrentState {
  scan: Pick<Scan, "wallMs">;
  runs: ReadonlyMap<string, Run>;
  operators: ReadonlyMap<string, Operator>;
}

const OUTLIER_SLACK_MS = 10_000;

/** The streak that a sidecar would have by now, from the runs whose artifacts the operator has kept. */
export async function replayStreak(host: Host, found: FoundResource, state: CurrentState): Promise<Streak | undefined> {
  const { resource, path } = found;
  const running = [...state.runs.values()].map(({ sample }) => sample).filter(({ runner }) => runner === "alive");
  const current = running.find((run) => resourceKey(run.resource) === resourceKey(resource));
  const resources = running.flatMap((run) => run.resource ?? []);
  const isRunningOrQueued = current || findFullKinds(state.operators.values(), resources).has(kindKey(resource));
  // A deleted resource leaves its artifacts behind, and failed runs are costly to read.
  if (!isRunningOrQueued && state.scan.wallMs - (await readLastEndMs(host, found)) >= MAX_OVERDUE_MS) return undefined;

  const past = await readPastRuns(host, found, new Set(running.flatMap(({ job }) => job ?? [])), state.scan.wallMs);
  const slowness = past.map((run) => (run.ending.outcome === "successful" ? readFirstEventDelayMs(host, run) : 0));
  // The rest before a run that is still going is as uncertain as any other.
  const ongoing = current ? [{ startedMs: current.startedWallMs, endedMs: state.scan.wallMs }] : [];
  const slacksMs = estimateSlacks([...past, ...ongoing], slowness);
  let streak: Streak | undefined;
  for (const [index, { job, startedMs, endedMs, ending }] of past.entries()) {
    const { outcome, cause, task } = ending;
    const result = { job, outcome, cause, task, runSeconds: seconds(endedMs - startedMs) };
    const times = { startedWallMs: startedMs, endedWallMs: endedMs, slackMs: slacksMs[index] };
    streak = extendStreak(streak, { resource, result, ...times });
  }
  if (!streak) return undefined;

  const restedMs = (current?.startedWallMs ?? state.scan.wallMs) - streak.endedWallMs;
  if (streak.failures > 0) {
    if (!isRunningOrQueued && restedMs >= overdueAfterMs(streak)) return undefined;
    const facts = await readResourceMetadata(host, path, resource);
    return { ...streak, last: { ...streak.last, finalizer: facts?.finalizer } };
  }
  const maxRestMs = current
    ? BACK_TO_BACK_MS + (slacksMs.at(-1) ?? 0)
    : overdueAfterMs(streak) + (slowness.at(-1) ?? 0);
  if (restedMs > maxRestMs) return undefined;
  if (streak.backToBack < LOOPING_RUNS) return streak;
  const runDirs = past.slice(-LOOPING_RUNS).map(({ runDir }) => runDir);
  return { ...streak, changedTasks: await readAlwaysChangedTasks(host, runDirs) };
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
