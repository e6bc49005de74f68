import { readArtifactsVariable } from "../ansible/artifacts/directory.ts";
import type { Proc } from "../ansible/processes/command-line.ts";
import { ProcessIndex } from "../ansible/processes/process-index.ts";
import { RunTrees } from "../ansible/processes/run-trees.ts";
import { NO_DEFERRAL, planDeferral } from "../hangs/read/deferral.ts";
import { ModuleReader } from "../hangs/read/module-reader.ts";
import { ResultWatcher } from "../hangs/read/result-watcher.ts";
import { Connections } from "../linux/caches/connections.ts";
import { MemoryMeter } from "../linux/caches/memory-meter.ts";
import type { Host } from "../linux/host.ts";
import { readBootWallMs } from "../linux/proc/clock.ts";
import type { Policy } from "../model/policy.ts";
import { MetricsPoller } from "../reconciles/operator/metrics-poller.ts";
import { pickMain } from "../reconciles/operator/operator.ts";
import { OperatorReader } from "../reconciles/operator/operator-reader.ts";
import { needsWaitSample } from "../reconciles/runs/run.ts";
import { RunReader } from "../reconciles/runs/run-reader.ts";
import { WaitReader } from "../reconciles/stalls/wait-reader.ts";
import { AccessCheck } from "./access-check.ts";
import { planRefresh } from "./refresh-plan.ts";
import { isRunInUse, type Sample, type State } from "./state.ts";

/** The first reading of a module takes about a millisecond. */
const WARM_UP_MODULES = 50;

interface SamplerOptions {
  policy: Policy;
  rootPid: number | undefined;
  /** The setting --operator-metrics, and the time between two reads of those metrics. */
  operatorMetrics: string;
  pollMs: number;
  readOnly: boolean;
  trySignal: boolean;
  onError(error: unknown): void;
}

interface SampleOptions {
  now: number;
  wallMs: number;
  /** Real time since the last scan. */
  elapsedMs: number;
  inDetail: boolean;
  hasStacks: boolean;
}

/** Reads the host into plain data, guided by the last state. The sampler decides nothing and sends no signal. */
export class Sampler {
  readonly processIndex: ProcessIndex;
  readonly trees: RunTrees;
  readonly memory: MemoryMeter;
  readonly modules: ModuleReader;
  readonly results: ResultWatcher;
  readonly operatorMetrics: MetricsPoller;
  private readonly connections: Connections;
  private readonly operators: OperatorReader;
  private readonly runs: RunReader;
  private readonly waits: WaitReader;
  private readonly access: AccessCheck;

  constructor(
    private readonly host: Host,
    private readonly options: SamplerOptions,
  ) {
    this.processIndex = new ProcessIndex(host, options.rootPid, options.onError);
    const { table } = this.processIndex;
    this.trees = new RunTrees(host, this.processIndex);
    this.memory = new MemoryMeter(host, table);
    this.connections = new Connections(host);
    this.results = new ResultWatcher(host, this.processIndex, !options.readOnly);
    const sources = { trees: this.trees, connections: this.connections, results: this.results };
    this.modules = new ModuleReader(host, this.processIndex, sources, options.onError);
    this.operators = new OperatorReader(host, this.processIndex);
    this.operatorMetrics = new MetricsPoller(host, options.operatorMetrics, options.pollMs);
    this.runs = new RunReader(host, this.memory);
    this.waits = new WaitReader(host, this.processIndex, this.connections);
    this.access = new AccessCheck(host, this.processIndex, options.trySignal);
  }

  /** False when a scan is sure to find nothing new. The check takes two system calls. */
  mayHaveChanged(elapsedMs: number): boolean {
    if (this.processIndex.ansible.size > 0 || this.operatorMetrics.unseen) return true;
    return !this.processIndex.table.isCurrent(elapsedMs) || this.operators.hasLostAny();
  }

  /** Whether a process is in scope, or detached from a run in scope before the watchdog saw the process. */
  adoptIfInScope(process: Proc): boolean {
    if (this.processIndex.inScope(process)) return true;
    const artifactsDir = readArtifactsVariable(this.host, process.pid);
    const isFromRun = artifactsDir !== undefined && this.trees.all().some((tree) => tree.artifactsDir === artifactsDir);
    if (isFromRun) this.processIndex.adopt(process);
    return isFromRun;
  }

  /** Does the slow parts of the first sample in advance, and yields after each. */
  *warmUp(): Generator<void, void> {
    yield this.processIndex.refresh({ reread: [], rereadWithChildren: [] }, 0);
    yield this.trees.update();
    yield void this.access.check(false);
    const tasks = [...this.processIndex.tasks];
    while (tasks.length > WARM_UP_MODULES) {
      const options = { bootWallMs: readBootWallMs(this.host), deferral: NO_DEFERRAL, hasStacks: false };
      yield void this.modules.read(new Map(), options, tasks.splice(0, WARM_UP_MODULES));
    }
  }

  /** Finds new processes and runs, brings one run's processes up to date, and reads nothing else. */
  follow(runId: string): void {
    this.processIndex.refresh({ reread: [], rereadWithChildren: this.trees.get(runId)?.members ?? [] }, 0);
    this.trees.update();
  }

  take(
    state: State,
    { now, wallMs, elapsedMs, inDetail, hasStacks }: SampleOptions,
  ): Omit<Sample, "scan" | "dryRun" | "lastRuns"> {
    this.trees.keepOnly((id) => isRunInUse(state, id));
    const isSilent = (module: Proc): boolean => this.results.stdout.stateOf(module) === "empty";
    const plan = planRefresh(this.processIndex, this.trees, state, { elapsedMs, inDetail, isSilent });
    this.processIndex.refresh({ ...plan, reread: [...this.operators.processes(), ...plan.reread] }, elapsedMs);
    this.trees.update();
    this.connections.startScan();
    const bootWallMs = this.processIndex.ansible.size > 0 ? readBootWallMs(this.host) : 0;
    const { policy } = this.options;
    const isBetweenWaitSamples = (runId: string): boolean => {
      const run = state.runs.get(runId);
      return run?.waiting !== undefined && !needsWaitSample(run, now, false, policy);
    };
    const deferral = inDetail
      ? NO_DEFERRAL
      : planDeferral(policy, wallMs - bootWallMs, hasStacks, isBetweenWaitSamples);
    const modules = this.modules.read(state.modules, { bootWallMs, deferral, hasStacks });
    const moduleIds = new Set(
      modules
        .filter(
          (module) => module.looksLikeModule || module.isWrapper || state.modules.get(module.id)?.reading?.sawModule,
        )
        .map(({ id }) => id),
    );
    const moduleIdOf = (process: Proc): string | undefined => {
      const id = this.modules.idOf(process);
      return id !== undefined && moduleIds.has(id) ? id : undefined;
    };
    const runs = this.trees.live().map((tree) => {
      const before = state.runs.get(tree.root.id);
      const operator = this.operators.of(tree);
      const run = this.runs.read(tree, before?.sample, operator?.id, { wallMs, bootWallMs });
      if (!inDetail && !(before && needsWaitSample(before, now, run.membersChanged, policy))) return run;
      return { ...run, wait: this.waits.read(tree, moduleIdOf, operator) };
    });
    const operators = this.operators.read(state.operators);
    const problem = this.access.check(this.operators.hasSeenAny);
    const { table } = this.processIndex;
    const operator = pickMain(operators, (sample) => sample);
    this.operatorMetrics.follow(operator && table.get(operator.pid));
    return {
      modules,
      runs,
      operators,
      operatorMetrics: this.operatorMetrics.take(),
      lastPid: table.lastPid,
      pollMs: this.options.pollMs,
      problem,
      lacksLockWaits: this.access.canSeeLockWaits === false,
      watchProblem: this.results.stdout.findProblem(),
    };
  }
}
