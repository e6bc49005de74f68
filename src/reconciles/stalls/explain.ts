import { isFromStdout } from "../../ansible/artifacts/task-state.ts";
import type { TaskState } from "../../ansible/artifacts/types.ts";
import { hasProbablyFinished } from "../../hangs/manual-cure.ts";
import { labelOf, type Module } from "../../hangs/module.ts";
import type { Socket } from "../../linux/proc/sockets.ts";
import { NEVER } from "../../model/scan.ts";
import type { KillPlan, StallReason, Wait } from "../../model/wait.ts";
import type { NamedProcess, WaitingProcess, WaitSample, Worker } from "../runs/sample.ts";
import type { WorkHistories } from "./work-history.ts";

export interface WaitFacts {
  sample: WaitSample;
  workHistories: WorkHistories;
  modules: ReadonlyMap<string, Module>;
  killPlanOf(module: Module): KillPlan;
  taskState: TaskState | undefined;
  runnerLost: boolean;
  /** The run still writes events, though they are not progress. */
  hasRecentEvents: boolean;
  /** Whatever worked at this time or later counts as busy. */
  busySince: number;
  /** True if the last measurement showed that nothing had moved on the connection for long. */
  isSilent(socket: Socket): boolean;
  now: number;
}

/** A wait, with the process whose stack and connections can say more of it. */
export interface Explanation {
  wait: Wait;
  subject?: { id: string; pid: number };
  connections?: Socket[];
}

type WaitingModule = WaitingProcess & { module: Module };

/** What a run waits for. The first reason that fits wins. */
export function explainWait(facts: WaitFacts): Explanation {
  const found = explainProcesses(facts);
  const { reason } = found.wait;
  const attempts = facts.taskState?.attempts || undefined;
  // An attempt that is itself stuck keeps its own reason.
  const isUnexplained = reason === "other" && !found.wait.detail;
  if (attempts && !facts.runnerLost && (facts.hasRecentEvents || isUnexplained)) {
    return { wait: { reason: "retrying", attempts } };
  }
  const lacksRunner = facts.runnerLost && reason !== "exit_hang";
  return { ...found, wait: { ...found.wait, attempts, reason: lacksRunner ? "no_runner" : reason } };
}

function explainProcesses(facts: WaitFacts): Explanation {
  const { sample } = facts;
  if (sample.unreadable) return { wait: { reason: "other", detail: "unreadable" } };
  const modules = sample.modules.flatMap((waiter) => {
    const module = facts.modules.get(waiter.id);
    return module ? { ...waiter, module } : [];
  });
  const about = (waiter: WaitingModule, reason: StallReason, more?: Partial<Wait>): Explanation =>
    explain(waiter, { reason, module: labelOf(waiter.module), ...more });

  // Every module is finished for a moment before it exits, so one that finished at this scan does not count.
  const finished = modules.find(({ module }) => (module.finishedAt ?? facts.now) < facts.now);
  if (finished) return about(finished, "exit_hang", { killPlan: facts.killPlanOf(finished.module) });
  if (sample.terminalReader) return explainProgram(sample.terminalReader, { reason: "prompt" });
  // From ansible-core 2.15 on, a `pause` polls the terminal, so only its output shows the prompt.
  if (facts.taskState?.awaitsPrompt) return { wait: { reason: "prompt" } };
  if (sample.pipeHolder) {
    const { waiter, holder } = sample.pipeHolder;
    const held = modules.find(({ pid }) => pid === waiter.pid);
    return held ? about(held, "pipe_held", { program: holder }) : { wait: { reason: "pipe_held", program: holder } };
  }
  const running = modules.filter((waiter) => !waiter.stopped);
  const rules: [StallReason, (waiter: WaitingModule) => boolean][] = [
    ["module_child", (waiter) => waiter.child !== undefined],
    ["module_busy", ({ module }) => module.mainThread.busyAt >= facts.busySince],
    ["module_lock", ({ module }) => module.mainThread.onFutex],
    ["module_network", (waiter) => waiter.connections.length > 0],
  ];
  for (const [reason, fits] of rules) {
    const waiter = running.find(fits);
    if (!waiter) continue;
    const isLikelyHang = reason === "module_lock" && hasProbablyFinished(waiter.module.evidence);
    return about(waiter, reason, isLikelyHang ? { detail: "result_not_seen" } : {});
  }
  const [idle] = modules;
  const fallback = idle && about(idle, "other", idle.stopped ? { detail: "stopped" } : {});
  return explainWorkers(facts, fallback) ?? explainMainProcess(facts);
}

/** `worker_lock` needs every live worker to be stuck, with no thread, child or connection at work. */
function explainWorkers(facts: WaitFacts, idleModule: Explanation | undefined): Explanation | undefined {
  const { sample, workHistories, busySince } = facts;
  const isStuck = ({ id, allOnFutex }: Worker): boolean =>
    allOnFutex && (workHistories.get(id)?.wokeAt ?? busySince) < busySince;
  const running = sample.workers.filter((worker) => !worker.stopped);
  const rules: [StallReason, (worker: Worker) => boolean][] = [
    ["worker_child", (worker) => worker.child !== undefined],
    ["worker_busy", (worker) => (workHistories.get(worker.id)?.workedAt ?? NEVER) >= busySince],
    ["worker_network", (worker) => worker.connections.length > 0 && !isStuck(worker)],
  ];
  for (const [reason, fits] of rules) {
    const worker = running.find(fits);
    if (worker) return explain(worker, { reason });
  }
  if (idleModule) return idleModule;
  const notLocked = sample.workers.find((worker) => worker.stopped || !isStuck(worker));
  if (notLocked) return explain(notLocked, { reason: "other", detail: notLocked.stopped ? "stopped" : undefined });
  const [locked] = sample.workers;
  return locked && explain({ ...locked, connections: [] }, { reason: "worker_lock" });
}

function explainMainProcess({ sample, workHistories, busySince, taskState, isSilent }: WaitFacts): Explanation {
  const { mainProcess } = sample;
  // The run has a worker whose module has only just exited.
  if (!mainProcess) return { wait: { reason: "other" } };
  const { pid, connections } = mainProcess;
  const about = (wait: Wait): Explanation => ({ wait: { ...wait, pid }, subject: mainProcess, connections });
  const other = (detail: Wait["detail"]): Explanation => about({ reason: "other", detail });
  if ([...mainProcess.activity.threads.values()].some(({ state }) => "Tt".includes(state))) return other("stopped");
  const history = workHistories.get(mainProcess.id);
  if (mainProcess.beforePlaybook && !taskState?.task) {
    const detail = history && history.workedAt >= busySince ? "program_busy" : undefined;
    return { ...explainProgram(mainProcess.beforePlaybook, { reason: "starting", detail }), connections };
  }
  if (!history || history.workedAt >= busySince) return other("playbook_busy");

  const hasLostWorker = mainProcess.isPlaybook && taskState !== undefined && taskState.hosts.length > 0;
  // send and recv do not show in the I/O counters, so a connection counts as work.
  // The exception is a silent connection that a plugin has left behind, which must not hide a lost worker.
  if (connections.length > 0 && !(hasLostWorker && connections.every(isSilent))) return other("playbook_network");
  // A playbook wakes constantly while it awaits a worker. Any other waking is a plugin that polls.
  const awaitsWorker =
    taskState && !isFromStdout(taskState) ? hasLostWorker : mainProcess.hadWorker && history.wakesOften;
  if (mainProcess.isPlaybook && !awaitsWorker && history.wokeAt >= busySince) return other("playbook_polls");
  return about({ reason: "no_worker", detail: hasLostWorker ? "worker_lost" : undefined });
}

function explain(waiter: WaitingProcess, wait: Wait): Explanation {
  const { id, pid, child, connections } = waiter;
  const program = wait.reason.endsWith("_child") ? child : undefined;
  const detail = wait.reason.endsWith("_network") && waiter.sleepsBetweenRequests ? "polls" : undefined;
  return { wait: { pid, program, detail, ...wait }, subject: { id, pid }, connections };
}

function explainProgram({ id, program, isPython }: NamedProcess, wait: Wait): Explanation {
  const { pid } = program;
  return { wait: { pid, program, ...wait }, subject: isPython ? { id, pid } : undefined };
}
