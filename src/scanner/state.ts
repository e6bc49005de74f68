import type { MissedRun } from "../ansible/artifacts/types.ts";
import { awaitsRecord, type Cures, type FindRun, stepCures } from "../hangs/cures.ts";
import { type Modules, stepModules } from "../hangs/module.ts";
import type { ModuleSample } from "../hangs/sample.ts";
import { killPlanOf } from "../hangs/verdict.ts";
import type { Policy } from "../model/policy.ts";
import { Effects, type Scan } from "../model/scan.ts";
import { type Aborts, stepAborts } from "../reconciles/aborts/pending-aborts.ts";
import type { MetricsReading } from "../reconciles/operator/metrics-poller.ts";
import {
  type ClosedRun,
  closeEndedRuns,
  type OperatorState,
  stepOomSuspects,
} from "../reconciles/operator/oom-kills-and-exits.ts";
import { cpuThrottled, type OperatorSample, stepDownSince, stepOperator } from "../reconciles/operator/operator.ts";
import { type ArtifactTimes, NO_WORKLOAD, stepWorkload, type Workload } from "../reconciles/operator/workload.ts";
import { findEnded, stepEnded } from "../reconciles/runs/ended-runs.ts";
import { identify, type Run } from "../reconciles/runs/run.ts";
import type { RunSample } from "../reconciles/runs/sample.ts";
import { type RunContext, stepRun } from "../reconciles/runs/step-run.ts";
import { type LiveStreaks, stepStreaks } from "../reconciles/streaks/live-streaks.ts";
import { collectOutcomes } from "../reconciles/streaks/outcomes.ts";
import { NO_SEARCH, type Search, stepSearch } from "../reconciles/streaks/search-schedule.ts";
import { HEALTHY, type Health, type HealthSample, stepHealth } from "./health.ts";

/** All that one scan read, as plain data. */
export interface Sample extends HealthSample {
  scan: Scan;
  modules: ModuleSample[];
  operators: OperatorSample[];
  runs: RunSample[];
  /** Set if the operator's metrics have been read since the last scan. */
  operatorMetrics: MetricsReading | undefined;
  /** When each resource last had a run, by its artifacts. */
  lastRuns: ArtifactTimes["resources"];
  lastPid: number | undefined;
  /** The time between two searches of the artifacts. */
  pollMs: number;
}

/** All that the watchdog knows. A step returns a new state and leaves the old state unchanged. */
export interface State extends OperatorState {
  scan: Omit<Scan, "answers">;
  health: Health;
  modules: Modules;
  cures: Cures;
  runs: ReadonlyMap<string, Run>;
  aborts: Aborts;
  streaks: LiveStreaks;
  search: Search;
  workload: Workload;
  operatorDownWallMs: number | undefined;
}

export const INITIAL_STATE: State = {
  scan: {
    number: 0,
    now: 0,
    readsEndedAt: 0,
    sinceLastMs: 0,
    wallMs: 0,
    dryRun: false,
    inDetail: false,
    canReadStacks: false,
    canMeasureTraffic: false,
  },
  health: HEALTHY,
  modules: new Map(),
  cures: new Map(),
  runs: new Map(),
  aborts: new Map(),
  streaks: new Map(),
  search: NO_SEARCH,
  workload: NO_WORKLOAD,
  operatorDownWallMs: undefined,
  operators: new Map(),
  ended: [],
  oomSuspects: new Map(),
};

/** Makes every decision of a scan, with no I/O. Each line sees only the results of the lines above. */
export function step(before: State, sample: Sample, policy: Policy): { state: State; effects: Effects } {
  const { scan } = sample;
  const effects = new Effects();
  const health = stepHealth(before.health, sample, scan.now, effects);
  const operators = new Map(
    sample.operators.map((operator) => [operator.id, stepOperator(before.operators.get(operator.id), operator, scan)]),
  );
  const modules = stepModules(before.modules, sample.modules, scan, policy, effects);
  const runs = stepRuns(before, sample, { operators, modules }, policy, effects);
  const findRun: FindRun = (module) => {
    const run = runs.get(module.sample.runId ?? "");
    return run && { identity: identify(run), pending: run.progress.pendingRead !== undefined };
  };
  const cures = stepCures(before.cures, modules, { scan, effects, findRun });
  const aborted = [...runs.values()].filter(
    (run) => run.abort === "sent" && before.runs.get(run.sample.id)?.abort !== "sent",
  );
  const aborts = stepAborts(before.aborts, aborted, runs, scan, effects);
  const ended = stepEnded(findEnded(before, runs, scan, effects), aborts, scan, effects);
  const oomSuspects = stepOomSuspects({ operators, ended, oomSuspects: before.oomSuspects }, before.runs, runs, scan);
  const { closed, ...operatorState } = closeEndedRuns({ operators, ended, oomSuspects }, scan, effects);
  const outcomes = stepResources(before, { ...operatorState, runs }, closed, sample, policy, effects);
  const { answers: _, ...lastScan } = scan;
  return { state: { scan: lastScan, health, modules, cures, runs, aborts, ...operatorState, ...outcomes }, effects };
}

/** Follows each resource across its runs, and the operator that works through them. */
function stepResources(
  before: State,
  { operators, runs, ended }: Pick<State, "operators" | "runs" | "ended">,
  closed: readonly ClosedRun[],
  sample: Sample,
  policy: Policy,
  effects: Effects,
): Pick<State, "search" | "workload" | "streaks" | "operatorDownWallMs"> {
  const { scan } = sample;
  const withRunner = (all: Run[]): RunSample[] =>
    all.map((run) => run.sample).filter(({ runner }) => runner === "alive");
  const [running, ending] = [withRunner([...runs.values()]), withRunner(ended.map(({ run }) => run))];
  // A runner may have been first seen only after the artifacts showed its end.
  const isFollowed = ({ job }: MissedRun): boolean => [...running, ...ending].some((run) => run.job === job);
  const outcomes = collectOutcomes(
    closed,
    scan.answers.missedRuns.filter((run) => !isFollowed(run)),
    effects,
  );
  const search = stepSearch(before.search, sample, scan, effects);
  const facts = {
    newReading: sample.operatorMetrics,
    operators,
    running: running.flatMap(({ resource }) => resource ?? []),
    ending: ending.flatMap(({ resource }) => resource ?? []),
    results: outcomes.flatMap(({ result, isBeforeStart }) => (isBeforeStart ? [] : result)),
    artifacts: { searchedWallMs: search.wallMs, resources: sample.lastRuns },
  };
  const workload = stepWorkload(before.workload, facts, { scan, policy, effects });
  const streaks = stepStreaks(before.streaks, { outcomes, running: [...running, ...ending], workload }, scan, effects);
  const operatorDownWallMs = stepDownSince(before.operatorDownWallMs, sample.operators, scan);
  return { search, workload, streaks, operatorDownWallMs };
}

function stepRuns(
  before: State,
  { scan, runs, problem, lacksLockWaits }: Sample,
  { operators, modules }: Pick<State, "operators" | "modules">,
  policy: Policy,
  effects: Effects,
): State["runs"] {
  const hung = [...modules.values()].filter(({ decision }) => decision.gate === "hung");
  const context: RunContext = {
    scan,
    policy,
    effects,
    // A kernel that hides waits on locks also hides a prompt, which would then pass for `no_worker`.
    canInspect: problem === undefined && !lacksLockWaits,
    modules,
    curing: new Set(
      hung.filter(({ sample }) => awaitsRecord(before.cures.get(sample.id))).map(({ sample }) => sample.runId),
    ),
    killPlanOf: (module) => killPlanOf(module, before.cures.get(module.sample.id), scan, policy),
    cpuThrottled(id) {
      const operator = id === undefined ? undefined : operators.get(id);
      return operator && cpuThrottled(operator);
    },
  };
  return new Map(runs.map((run) => [run.id, stepRun(before.runs.get(run.id), run, context)]));
}

/** A scan that failed saw no evidence, so grace periods and the time towards an abort start again. */
export function resetTimers(state: State): State {
  const modules = new Map([...state.modules].map(([id, module]) => [id, { ...module, idle: undefined }]));
  const runs = new Map(
    [...state.runs].map(([id, run]) => [
      id,
      { ...run, abortDue: false, waiting: run.waiting && { ...run.waiting, since: Number.POSITIVE_INFINITY } },
    ]),
  );
  return { ...state, modules, runs };
}

/** True if a scan of an unchanged process table could not change the state. */
export function isAtRest({ operators, modules, runs, aborts, ended }: State): boolean {
  for (const { unloggedOomKills, diedAt } of operators.values())
    if (unloggedOomKills || diedAt !== undefined) return false;
  return modules.size + runs.size + aborts.size + ended.length === 0;
}

/** Whether a run's artifacts or processes may still be needed. */
export function isRunInUse({ runs, aborts, ended, streaks }: State, id: string): boolean {
  if (runs.has(id) || aborts.has(id) || ended.some(({ run }) => run.sample.id === id)) return true;
  return [...streaks.values()].some(({ changesRunId }) => changesRunId === id);
}
