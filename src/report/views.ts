import type { Proc } from "../ansible/command.ts";
import type { Task } from "../ansible/events.ts";
import { hasKind, isPlaybook, isRunner, isWorker } from "../ansible/roles.ts";
import type { Resource } from "../ansible/runner.ts";
import type { Wait } from "../detect/stall.ts";
import type { Verdict } from "../detect/verdict.ts";
import { isAlive } from "../proc/table.ts";
import type { Usage } from "../proc/usage.ts";
import type { Census } from "../track/census.ts";
import type { Module, Phase } from "../track/module.ts";
import type { Run } from "../track/run.ts";
import type { Scanner } from "../track/scanner.ts";
import type { Blindness } from "../track/sight.ts";
import { toProgram } from "../track/waits.ts";
import { type Advice, describeBlindness, describeWait } from "./words.ts";

// The plain data behind `ps` and /status. Only named fields go in, so no argv, variable or result can.

export interface RunIdentity {
  resource?: Resource;
  job?: string;
  task?: Task;
}

export interface ProcessView {
  pid: number;
  parentPid: number;
  name: string;
  role: "runner" | "playbook" | "worker" | "shell" | "async_wrapper" | "module" | "other";
  state: string;
}

export interface ModuleView extends Verdict {
  pid: number;
  module: string;
  phase?: Phase;
  idleSeconds?: number;
}

export interface RunView extends RunIdentity, Partial<Usage> {
  pid: number;
  ageSeconds: number;
  quietSeconds: number;
  stalled: boolean;
  wait: Wait & Advice;
  processes: ProcessView[];
  modules: ModuleView[];
}

export interface Overview {
  canInspect: boolean;
  problem?: Advice;
  processes: Census;
  runs: RunView[];
  /** Modules that belong to no running reconcile. */
  otherModules: ModuleView[];
}

export function seconds(ms: number): number {
  return Math.round(ms) / 1000;
}

export function identify(run: Run | undefined): RunIdentity {
  return { resource: run?.resource, job: run?.job, task: run?.task };
}

export function viewOverview(scanner: Scanner, blindness: Blindness | undefined): Overview {
  const runs = scanner.runs.all().sort((a, b) => Number(b.stalled) - Number(a.stalled) || b.quietMs - a.quietMs);
  const members = new Set(runs.flatMap((run) => run.members));
  return {
    canInspect: blindness === undefined,
    problem: blindness && describeBlindness(blindness),
    processes: scanner.census(),
    runs: runs.map((run) => viewRun(scanner, run)),
    otherModules: scanner.modules.watched.filter(({ process }) => !members.has(process)).map(viewModule),
  };
}

function viewRun(scanner: Scanner, run: Run): RunView {
  const wait = scanner.waitOf(run);
  return {
    ...identify(run),
    pid: run.root.pid,
    ageSeconds: seconds(run.ageMs),
    quietSeconds: seconds(run.quietMs),
    stalled: run.stalled,
    wait: { ...wait, ...describeWait(wait) },
    ...scanner.usage.total(run.members),
    processes: run.members.map((member) => ({
      ...toProgram(member),
      parentPid: member.stat.ppid,
      role: roleOf(scanner, member),
      state: member.stat.state,
    })),
    modules: run.members.flatMap((member) => scanner.modules.get(member) ?? []).map(viewModule),
  };
}

function viewModule(module: Module): ModuleView {
  const idle = module.verdict.state === "working" ? {} : { phase: module.phase, idleSeconds: seconds(module.idleMs) };
  return { pid: module.process.pid, module: module.label, ...module.verdict, ...idle };
}

function roleOf(scanner: Scanner, process: Proc): ProcessView["role"] {
  if (!isAlive(process)) return "other";
  if (scanner.modules.get(process)) return "module";
  if (isRunner(process)) return "runner";
  if (isPlaybook(process)) return "playbook";
  if (isWorker(scanner.inventory.table, process)) return "worker";
  if (hasKind(process, "async_wrapper")) return "async_wrapper";
  return hasKind(process, "shell") ? "shell" : "other";
}
