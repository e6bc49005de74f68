import { type Proc, toProgram } from "../ansible/process-table.ts";
import {
  kindKey,
  kindKeyOf,
  matchesSelector,
  parseKindKey,
  parseResourceKey,
  type Resource,
  resourceKey,
} from "../ansible/resource.ts";
import { hasKind, isPlaybook, isRunner, isWorker, looksLikeModule, moduleLabel } from "../ansible/roles.ts";
import type { Module } from "../hangs/evidence.ts";
import { phaseOf } from "../hangs/hang-log.ts";
import { findFinish, verdictOf } from "../hangs/verdict.ts";
import type { Inspection } from "../inspection/inspect.ts";
import type { Watchdog } from "../inspection/watchdog.ts";
import { TICK_MS } from "../linux/proc.ts";
import { FILE_TIME_SLACK_MS, NEVER, seconds } from "../linux/time.ts";
import type { RunIdentity } from "../model/events.ts";
import { readDryRun } from "../model/policy.ts";
import { mainOperator } from "../reconciles/operator.ts";
import { identify, quietMsOf, type Run, taskTotalSeconds } from "../reconciles/run.ts";
import type { Streak } from "../reconciles/streaks.ts";
import { currentList, ERRORS_OVER_AFTER_MS, isFull } from "../reconciles/workload.ts";
import { describeAccess, describeMetricsProblem, describeWatchProblem, NO_STACKS } from "./messages/abilities.ts";
import { describeWait } from "./messages/stalls.ts";
import type { AtRestView, ModuleView, OperatorView, RunProcess, RunView, Snapshot, WaitingView } from "./views.ts";

// Turns an inspection, and the hang loop's verdicts, into what people and Prometheus see.

const MAX_WAITING_SHOWN = 100;
const MAX_KNOWN = 50;
export const MAX_STREAKS = 200;

/** With `selector`, only the resource or job that it names. If nothing matches, `known` lists what would. */
export function snapshotOf(watchdog: Watchdog, inspection: Inspection, selector?: string): Snapshot {
  const all = viewAll(watchdog, inspection);
  if (selector !== undefined) return select(all, inspection, selector);
  const longest = <T>(streaks: T[]): T[] => streaks.slice(0, MAX_STREAKS);
  return { ...all, failing: longest(all.failing), looping: longest(all.looping), backToBack: longest(all.backToBack) };
}

function viewAll(watchdog: Watchdog, inspection: Inspection): Snapshot {
  const { host, settings, hangs, stacks, trials } = watchdog;
  const { access, workload, moment, table } = inspection;
  const [noStacks, watchProblem] = [stacks.whyNot(), hangs.stdout.findProblem()];
  // The hang loop may have found a module since the inspection, or may not have noticed an exit yet.
  const modules = [...hangs.modules.values()].filter(
    ({ process, evidence, looksLikeModule }) =>
      evidence.underRootPid &&
      (looksLikeModule || evidence.isWrapper) &&
      (process.stat.startMs >= moment.uptimeMs - TICK_MS || table.findAlive(process)),
  );
  const hasStacks = stacks.isAvailable();
  const byId = new Map(modules.map((module) => [module.process.id, viewModule(module, hasStacks)]));
  const runs = inspection.runs.map((run) => viewRun(run, inspection, byId));
  const inRuns = new Set(runs.flatMap((run) => run.modules.map(({ pid }) => pid)));
  const operator = viewOperator(inspection);
  const streaks = findStreaks(inspection);
  const { problem } = workload;
  return {
    source: watchdog.isStarted ? "sidecar" : "command",
    operator,
    canInspect: access.problem === undefined,
    canReadStacks: noStacks === undefined,
    canSeeResults: watchProblem === undefined,
    canSeeLockWaits: !access.lacksLockWaits,
    canMeasureTraffic: trials.whyNoTraffic() === undefined,
    canReadOperatorMetrics: operator?.up && problem?.problem !== "off" ? problem === undefined : undefined,
    problem: access.problem && describeAccess(access.problem),
    resultsProblem: watchProblem && describeWatchProblem(watchProblem),
    stacksProblem: noStacks && NO_STACKS[noStacks],
    dryRun: readDryRun(host, settings).on,
    processes: inspection.counts,
    runs: runs.sort((a, b) => Number(b.stalled) - Number(a.stalled) || b.quietSeconds - a.quietSeconds),
    otherModules: [...byId.values()].filter(({ pid }) => !inRuns.has(pid)),
    failing: streaks
      .filter(({ failures }) => failures > 0)
      .map(({ last, resource, failures, endedWallMs }) => ({
        ...last,
        resource,
        consecutiveFailures: failures,
        endedSecondsAgo: secondsAgo(inspection, endedWallMs),
      })),
    looping: streaks.flatMap(({ resource, backToBack, changedTasks }) =>
      changedTasks ? { resource, runs: backToBack, changedTasks } : [],
    ),
    backToBack: streaks.flatMap(({ resource, backToBack }) => (backToBack > 1 ? { resource, runs: backToBack } : [])),
    helpers: inspection.helpers,
    slots: viewSlots(inspection),
    waiting: viewWaiting(inspection),
    operatorErrors: [...workload.errors]
      .filter(([, { lastAt }]) => moment.now - lastAt < ERRORS_OVER_AFTER_MS)
      .map(([kind, { recent, lastAt }]) => ({
        ...parseKindKey(kind),
        errors: recent,
        quietSeconds: seconds(moment.now - lastAt),
      })),
  };
}

function secondsAgo({ moment }: Inspection, wallMs: number): number {
  return seconds(Math.max(0, moment.wallMs - wallMs));
}

/** The longest first. A leader runs every resource when it starts, so an older streak is another replica's by now. */
function findStreaks({ histories, operators, workload }: Inspection): (Streak & { resource: Resource })[] {
  if (workload.metrics?.election?.isLeader === false) return [];
  const operator = mainOperator(operators);
  const sinceWallMs = operator?.role === "ansible-operator" ? operator.startedWallMs - FILE_TIME_SLACK_MS : NEVER;
  const length = ({ failures, backToBack, isOverdue }: Streak): number => (isOverdue ? 0 : failures || backToBack - 1);
  return [...histories.values()]
    .flatMap(({ resource, streak, lastRunWallMs }) =>
      streak && length(streak) > 0 && lastRunWallMs >= sinceWallMs ? { ...streak, resource } : [],
    )
    .sort((a, b) => length(b) - length(a));
}

function viewRun(run: Run, inspection: Inspection, modulesById: ReadonlyMap<string, ModuleView>): RunView {
  const { table, moment, histories } = inspection;
  const { root, members, resource, waiting, startedWallMs } = run;
  const { wait = { reason: "other" }, waiters = [], stalled = false } = waiting ?? {};
  const identity = identify(run);
  const roleOf = (process: Proc): RunProcess["role"] => {
    if (modulesById.has(process.id) || looksLikeModule(table, process)) return "module";
    if (isRunner(process)) return "runner";
    if (isPlaybook(process)) return "playbook";
    if (isWorker(table, process)) return "worker";
    if (hasKind(process, "async_wrapper")) return "async_wrapper";
    return hasKind(process, "shell") ? "shell" : "other";
  };
  return {
    ...identity,
    pid: root.pid,
    startMs: root.stat.startMs,
    ageSeconds: seconds(moment.uptimeMs - root.stat.startMs),
    quietSeconds: seconds(quietMsOf(run)),
    taskTotalSeconds: taskTotalSeconds(run, moment.wallMs),
    startTimestampSeconds: seconds(startedWallMs),
    lastProgressTimestampSeconds: seconds(run.progress.wallMs),
    stalled,
    finalizer: run.metadata?.finalizer,
    deleted: resource && histories.get(resourceKey(resource))?.unlistedWallMs !== undefined,
    wait: { ...wait, ...describeWait(wait, identity) },
    cpuCores: run.cpuCores,
    memoryBytes: run.memoryBytes,
    processes: members.map((process) => ({
      ...toProgram(process),
      parentPid: process.stat.ppid,
      role: roleOf(process),
      state: process.stat.state,
    })),
    modules: members
      .flatMap(({ id }) => modulesById.get(id) ?? [])
      .map((view) => ({
        ...view,
        // A module that only `cure` can end raises the same alert as any other hang that is not cured.
        state: stalled && wait.detail === "result_not_seen" && wait.pid === view.pid ? "finished" : view.state,
        isAwaited: waiters.some(({ process }) => process.pid === view.pid),
      })),
  };
}

function viewModule(module: Module, hasStacks: boolean): ModuleView {
  const { process, evidence, stackReading, cure } = module;
  const verdict = verdictOf(module);
  const identity = { pid: process.pid, startMs: process.stat.startMs, module: moduleLabel(process) };
  const view = {
    ...identity,
    ...verdict,
    stdout: evidence.stdout,
    isAwaited: false,
    finish: findFinish(module, hasStacks),
  };
  // A module that was signalled stays hung until it is gone, whatever it looks like while it dies.
  const state = cure.signalledAt === undefined ? verdict.state : "hung";
  if (state === "working") return view;
  const stack = stackReading?.stack?.shows === "work" ? undefined : stackReading?.stack;
  return {
    ...view,
    state,
    phase: phaseOf(module),
    idleSeconds: seconds(evidence.idleMs),
    where: stack?.where,
    stack: stack?.threads,
  };
}

function viewOperator(inspection: Inspection): OperatorView | undefined {
  const { operators, operatorDownWallMs, workload } = inspection;
  const operator = mainOperator(operators);
  if (!operator)
    return operatorDownWallMs === undefined
      ? undefined
      : { up: false, forSeconds: secondsAgo(inspection, operatorDownWallMs) };
  const { metrics, problem } = workload;
  const list = currentList(workload);
  return {
    up: true,
    forSeconds: secondsAgo(inspection, operator.startedWallMs),
    pid: operator.process.pid,
    namespaces: operator.namespaces,
    leader: metrics?.election?.isLeader,
    lease: metrics?.election?.lease,
    resources: list?.resources.size,
    resourcesWithoutRun: list?.withoutRun.size,
    metricsProblem: problem && describeMetricsProblem(problem),
  };
}

function viewSlots({ workload, runs, moment }: Inspection): Snapshot["slots"] {
  return [...workload.slots].map(([kind, slots]) => {
    const holders = runs.filter(({ resource, runner }) => resource && kindKey(resource) === kind && runner === "alive");
    const heldBy = (isFull(slots) ? holders : []).map(({ resource, job, root, waiting }) => ({
      resource,
      job,
      ageSeconds: seconds(moment.uptimeMs - root.stat.startMs),
      stallReason: waiting?.stalled ? waiting.wait.reason : undefined,
    }));
    // Every slot has been busy at least since the newest of these runs began.
    const allBusySeconds =
      heldBy.length >= slots.slots ? Math.min(...heldBy.map(({ ageSeconds }) => ageSeconds)) : undefined;
    return { ...parseKindKey(kind), ...slots, allBusySeconds, heldBy };
  });
}

/** The resources that have waited longest for their first run, out of those that `isWanted` picks by `resourceKey`. */
function viewWaiting(inspection: Inspection, isWanted = (_key: string): boolean => true): WaitingView[] {
  return [...(currentList(inspection.workload)?.withoutRun ?? [])]
    .filter(([key]) => isWanted(key))
    .sort(([, a], [, b]) => a.sinceWallMs - b.sinceWallMs)
    .slice(0, MAX_WAITING_SHOWN)
    .flatMap(([key, { sinceWallMs }]) => {
      const resource = parseResourceKey(key);
      return resource ? { resource, waitingSeconds: secondsAgo(inspection, sinceWallMs) } : [];
    });
}

function select(all: Snapshot, inspection: Inspection, selector: string): Snapshot {
  const { workload, histories } = inspection;
  const otherKeys =
    all.operator?.leader === false ? [] : [...(currentList(workload)?.resources.keys() ?? []), ...histories.keys()];
  const known: RunIdentity[] = [
    ...all.runs,
    ...all.failing,
    ...[...new Set(otherKeys)].map((key) => ({ resource: parseResourceKey(key) })),
  ];
  const isSelected = (run: RunIdentity): boolean => matchesSelector(selector, run);
  const keys = new Set(known.filter(isSelected).map(({ resource }) => resourceKey(resource)));
  const kinds = new Set([...keys].map(kindKeyOf));
  const isOfSelected = ({ resource }: RunIdentity): boolean => keys.has(resourceKey(resource));
  const selected = {
    ...all,
    runs: all.runs.filter(isSelected),
    waiting: viewWaiting(inspection, (key) => keys.has(key)),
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
  return { ...selected, atRest: [...keys].flatMap((key) => viewAtRest(inspection, key)) };
}

function viewAtRest(inspection: Inspection, key: string): AtRestView[] {
  const resource = parseResourceKey(key);
  const list = currentList(inspection.workload);
  const { lastEnd } = inspection.histories.get(key) ?? {};
  const { job = "", outcome = "unknown", finalizer } = lastEnd?.result ?? {};
  const lastRun = lastEnd && { job, outcome, endedSecondsAgo: secondsAgo(inspection, lastEnd.endedWallMs), finalizer };
  const deleted = list && inspection.histories.get(key)?.unlistedWallMs !== undefined;
  return resource ? [{ resource, deleted, listed: list?.resources.has(key), lastRun }] : [];
}
