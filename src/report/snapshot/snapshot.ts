import { resourceKey } from "../../ansible/resource.ts";
import { isModule, labelOf, type Module, phaseOf } from "../../hangs/module.ts";
import { verdictOf } from "../../hangs/verdict.ts";
import type { Host } from "../../linux/host.ts";
import { seconds } from "../../model/scan.ts";
import { isDeleted } from "../../reconciles/operator/resource-list.ts";
import { currentList } from "../../reconciles/operator/workload.ts";
import { cpuCoresOf, identify, type Run, taskTotalSeconds } from "../../reconciles/runs/run.ts";
import type { Scanner } from "../../scanner/scanner.ts";
import type { State } from "../../scanner/state.ts";
import { describeAccess, describeWatchProblem, NO_STACKS } from "../messages/abilities.ts";
import { describeWait } from "../messages/stalls.ts";
import { viewOperator, viewOperatorErrors, viewSlots, viewWaiting } from "./operator-views.ts";
import { countProcesses, listHelpers, listRunProcesses, measureMemory, type RunListing } from "./process-listing.ts";
import type { ModuleView, RunView, Snapshot } from "./views.ts";

interface SnapshotOptions {
  /** When false, the memory of young processes is only estimated. */
  inDetail?: boolean;
}

/** Turns a scanner's state into what people and Prometheus see. */
export async function snapshotOf(host: Host, scanner: Scanner, options: SnapshotOptions = {}): Promise<Snapshot> {
  // The only wait comes first, so that all the rest describes one moment.
  await measureMemory(scanner.sampler, options.inDetail ?? true);
  const { state, sampler } = scanner;
  const listings = listRunProcesses(sampler);
  const streaks = [...state.streaks.values()];
  const { problem, watchProblem, lacksLockWaits } = state.health;
  const noStacks = scanner.tools.whyNoStacks();
  const modulesByRun = new Map<string | undefined, ModuleView[]>();
  for (const module of [...state.modules.values()].filter(isModule)) {
    const runId = state.runs.has(module.sample.runId ?? "") ? module.sample.runId : undefined;
    modulesByRun.set(runId, [...(modulesByRun.get(runId) ?? []), viewModule(module, state)]);
  }
  const runs = [...state.runs].map(([id, run]) =>
    viewRun(run, state, listings.get(run.sample.id), modulesByRun.get(id) ?? []),
  );
  const longestFirst = streaks.toSorted((a, b) => b.failures + b.backToBack - (a.failures + a.backToBack));
  return {
    source: scanner.readOnly ? "command" : "sidecar",
    operator: viewOperator(state),
    canInspect: problem === undefined,
    canReadStacks: noStacks === undefined,
    canSeeResults: watchProblem === undefined,
    canSeeLockWaits: !lacksLockWaits,
    canMeasureTraffic: scanner.trials.whyNoTraffic() === undefined,
    problem: problem && describeAccess(problem),
    resultsProblem: watchProblem && describeWatchProblem(watchProblem),
    stacksProblem: noStacks && NO_STACKS[noStacks],
    dryRun: scanner.readDryRun().on,
    processes: countProcesses(host, sampler),
    runs: runs.sort((a, b) => Number(b.stalled) - Number(a.stalled) || b.quietSeconds - a.quietSeconds),
    otherModules: modulesByRun.get(undefined) ?? [],
    failing: longestFirst
      .filter(({ failures }) => failures > 0)
      .map(({ last, resource, failures }) => ({ ...last, resource, consecutiveFailures: failures })),
    looping: longestFirst.flatMap(({ resource, backToBack, changedTasks }) =>
      changedTasks ? { resource, runs: backToBack, changedTasks } : [],
    ),
    backToBack: longestFirst.flatMap(({ resource, backToBack }) =>
      backToBack > 1 ? { resource, runs: backToBack } : [],
    ),
    helpers: listHelpers(sampler),
    slots: viewSlots(state, runs),
    waiting: viewWaiting(state),
    operatorErrors: viewOperatorErrors(state),
  };
}

function viewRun(run: Run, { scan, workload }: State, listing: RunListing | undefined, modules: ModuleView[]): RunView {
  const { sample, progress, wait = { reason: "other" } } = run;
  const { processes = [], memoryBytes = sample.memoryBytes } = listing ?? {};
  const identity = identify(run);
  const list = currentList(workload);
  return {
    ...identity,
    pid: sample.pid,
    ageSeconds: seconds(scan.now - run.startedAt),
    quietSeconds: seconds(scan.now - progress.at),
    taskTotalSeconds: taskTotalSeconds(run, scan),
    startTimestampSeconds: seconds(sample.startedWallMs),
    lastProgressTimestampSeconds: seconds(progress.wallMs),
    stalled: run.stalled,
    finalizer: run.facts?.finalizer,
    deleted: list && sample.resource && isDeleted(list, resourceKey(sample.resource), sample.startedWallMs),
    wait: { ...wait, ...describeWait(wait, identity) },
    cpuCores: cpuCoresOf(run, scan.now),
    memoryBytes,
    processes: processes.map((process) =>
      modules.some(({ pid }) => pid === process.pid) ? { ...process, role: "module" } : process,
    ),
    modules,
  };
}

function viewModule(module: Module, { cures, scan }: State): ModuleView {
  const { sample, evidence, reading, idle } = module;
  const verdict = verdictOf(module);
  const view = { pid: sample.pid, module: labelOf(module), ...verdict, stdout: evidence.stdout };
  // A module that was signalled stays hung until it is gone, whatever it looks like while it dies.
  const state = cures.get(sample.id)?.signalledAt === undefined ? verdict.state : "hung";
  if (state === "working") return view;
  const stack = reading?.stack?.shows === "work" ? undefined : reading?.stack;
  return {
    ...view,
    state,
    phase: phaseOf(module),
    idleSeconds: seconds(Math.max(0, scan.now - (idle?.idleSince ?? scan.now))),
    where: stack?.where,
    stack: stack?.threads,
  };
}
