import type { Outcome, Task } from "../ansible/artifacts/types.ts";
import type { Kind, Resource } from "../ansible/resource.ts";
import type { Thread } from "../ansible/stack.ts";
import type { Finish, Verdict } from "../hangs/verdict.ts";
import type { Stdout } from "../hangs/watches.ts";
import type { HelperProcess, ProcessCounts } from "../inspection/inspect.ts";
import type { Usage } from "../linux/host.ts";
import type { Actor, Phase, RunIdentity, RunResult } from "../model/events.ts";
import type { StallReason, Wait } from "../model/wait.ts";
import type { Advice } from "./messages/format.ts";

/** The plain data behind /metrics, /status and `ps`. Every field is named, so no argv, variable or result can leak. */
export interface Snapshot {
  /** Whose knowledge this is: the sidecar's, or that of a command which looked for half a second. */
  source: Actor;
  /** Undefined where no operator has been seen, as in a job pod. */
  operator?: OperatorView;
  canInspect: boolean;
  canReadStacks: boolean;
  canSeeResults: boolean;
  canSeeLockWaits: boolean;
  canMeasureTraffic: boolean;
  /** Undefined where no operator runs, and with `--operator-metrics off`. */
  canReadOperatorMetrics?: boolean;
  problem?: Advice;
  /** Why `canSeeResults` is false. */
  resultsProblem?: Advice;
  /** Why `canReadStacks` is false. */
  stacksProblem?: Advice;
  dryRun: boolean;
  processes: ProcessCounts;
  /** Stalled runs first, then by time since the last progress, longest first. */
  runs: RunView[];
  /** Modules that belong to no running reconcile. */
  otherModules: ModuleView[];
  /** The longest streaks first. */
  failing: FailingView[];
  looping: LoopingView[];
  backToBack: { resource: Resource; runs: number }[];
  helpers: HelperProcess[];
  slots: SlotsView[];
  /** The resources that have had no run yet, those that have waited longest first. */
  waiting: WaitingView[];
  /** The Kinds with recent errors that no failed run explains. */
  operatorErrors: (Kind & { errors: number; quietSeconds: number })[];
  /** Only for one RESOURCE: that resource if it is in no other list, or else some that exist if it is unknown. */
  atRest?: AtRestView[];
  known?: RunIdentity[];
}

export interface OperatorView {
  up: boolean;
  /** For how long the operator has been up, or down. */
  forSeconds: number;
  pid?: number;
  /** Empty for all namespaces. */
  namespaces?: readonly string[];
  /** These four come from the operator's metrics. */
  leader?: boolean;
  lease?: string;
  resources?: number;
  resourcesWithoutRun?: number;
  metricsProblem?: Advice;
}

export interface SlotsView extends Kind {
  slots: number;
  busy: number;
  waiting?: number;
  /** While every slot is busy: for how long that has been so at least, and the runs that hold the slots. */
  allBusySeconds?: number;
  heldBy: (RunIdentity & { ageSeconds: number; stallReason?: StallReason })[];
}

export interface WaitingView {
  resource: Resource;
  waitingSeconds: number;
}

export interface AtRestView {
  resource: Resource;
  /** Both undefined while the operator's metrics cannot be read. `deleted` says that the resource has left their list. */
  deleted?: boolean;
  listed?: boolean;
  lastRun?: { job: string; outcome: Outcome; endedSecondsAgo: number; finalizer?: boolean };
}

export interface RunProcess {
  pid: number;
  parentPid: number;
  name: string;
  role: "runner" | "playbook" | "worker" | "shell" | "async_wrapper" | "module" | "other";
  state: string;
}

export interface ModuleView extends Verdict {
  pid: number;
  /** The start time since the boot, which tells the process from a later one with the same pid. */
  startMs: number;
  /** The run waits for this module. */
  isAwaited: boolean;
  /** Set if `cure` may end the module without --force. */
  finish?: Finish;
  module: string;
  stdout: Stdout;
  phase?: Phase;
  idleSeconds?: number;
  where?: string;
  stack?: Thread[];
}

export interface RunView extends RunIdentity, Usage {
  pid: number;
  startMs: number;
  ageSeconds: number;
  quietSeconds: number;
  taskTotalSeconds?: number;
  startTimestampSeconds: number;
  lastProgressTimestampSeconds: number;
  stalled: boolean;
  /** The resource is being deleted, or is gone already. */
  finalizer?: boolean;
  deleted?: boolean;
  wait: Wait & Advice;
  processes: RunProcess[];
  modules: ModuleView[];
}

export interface FailingView extends RunResult {
  resource: Resource;
  consecutiveFailures: number;
}

export interface LoopingView {
  resource: Resource;
  runs: number;
  changedTasks: readonly Task[];
}
