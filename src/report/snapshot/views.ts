import type { Task } from "../../ansible/artifacts/types.ts";
import type { Thread } from "../../ansible/python/stack.ts";
import type { Resource } from "../../ansible/resource.ts";
import type { Stdout } from "../../hangs/sample.ts";
import type { Verdict } from "../../hangs/verdict.ts";
import type { Usage } from "../../linux/host.ts";
import type { Phase, RunIdentity, RunResult } from "../../model/events.ts";
import type { Wait } from "../../model/wait.ts";
import type { Advice } from "../messages/format.ts";
import type { HelperProcess, ProcessCounts, RunProcess } from "./process-listing.ts";

/** The plain data behind /metrics, /status and `ps`. Every field is named, so no argv, variable or result can leak. */
export interface Snapshot {
  canInspect: boolean;
  canReadStacks: boolean;
  canSeeResults: boolean;
  problem?: Advice;
  /** Why `canSeeResults` is false. */
  resultsProblem?: Advice;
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
  slots: { group: string; version: string; kind: string; slots: number }[];
}

export interface ModuleView extends Verdict {
  pid: number;
  module: string;
  stdout: Stdout;
  phase?: Phase;
  idleSeconds?: number;
  where?: string;
  stack?: Thread[];
}

export interface RunView extends RunIdentity, Usage {
  pid: number;
  ageSeconds: number;
  quietSeconds: number;
  taskTotalSeconds?: number;
  startTimestampSeconds: number;
  lastProgressTimestampSeconds: number;
  stalled: boolean;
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
