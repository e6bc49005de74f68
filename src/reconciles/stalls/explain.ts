import type { TaskState } from "../../ansible/artifacts/types.ts";
import { hasProbablyFinished } from "../../hangs/manual-cure.ts";
import { labelOf, type Module } from "../../hangs/module.ts";
import type { Socket } from "../../linux/proc/sockets.ts";
import type { KillPlan, StallReason, Wait } from "../../model/wait.ts";
import type { WaitingProcess, WaitSample, Worker } from "../runs/sample.ts";
import type { WorkHistories } from "./work-history.ts";

export interface Facts {
  sample: WaitSample;
  workHistories: WorkHistories;
  modules: ReadonlyMap<string, Module>;
  killPlanOf(module: Module): KillPlan;
  taskState: TaskState | undefined;
  runnerLost: boolean;
  /** Events still come, though they are no progress. */
  hasEvents: boolean;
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

/** What a run waits for. The first reason that fits wins. */
export function explainWait(facts: Facts): Explanation {
  const found = explainProcesses(facts);
  const { reason } = found.wait;
  const attempts = facts.taskState?.attempts || undefined;
  // An attempt that is itself stuck is told as that.
  if (attempts && !facts.runnerLost && (facts.hasEvents || (reason === "other" && !found.wait.detail))) {
    return { wait: { reason: "retrying", attempts } };
  }
  return {
    ...found,
    wait: { ...found.wait, attempts, reason: facts.runnerLost && reason !== "exit_hang" ? "no_runner" : reason },
  };
}

function explainProcesses(facts: Facts): Explanation {
  const { sample } = facts;
  if (sample.unreadable) return { wait: { reason: "other", detail: "unreadable" } };
  const modules = sample.modules.flatMap((waiter) => {
    const module = facts.modules.get(waiter.id);
    return module ? { waiter, module } : [];
  });
  const about = (
    { waiter, module }: (typeof modules)[number],
    reason: StallReason,
    more?: Partial<Wait>,
  ): Explanation => explain(waiter, { reason, module: labelOf(module), ...more });

  // Every module is finished for a moment before it exits.
  const finished = modules.find(({ module }) => (module.finishedAt ?? facts.now) < facts.now);
  if (finished) return about(finished, "exit_hang", { killPlan: facts.killPlanOf(finished.module) });
  if (sample.pipeHolder) {
    const { waiter, holder } = sample.pipeHolder;
    const held = modules.find((one) => one.waiter.pid === waiter.pid);
    return held ? about(held, "pipe_held", { program: holder }) : { wait: { reason: "pipe_held", program: holder } };
  }
  const running = modules.filter(({ waiter }) => !waiter.stopped);
  const rules: [StallReason, (one: (typeof modules)[number]) => boolean][] = [
    ["module_child", ({ waiter }) => waiter.child !== undefined],
    ["module_busy", ({ module }) => module.mainThread.busyAt >= facts.busySince],
    ["module_lock", ({ module }) => module.mainThread.onFutex],
    ["module_network", ({ waiter }) => waiter.connections.length > 0],
  ];
  for (const [reason, fits] of rules) {
    const one = running.find(fits);
    if (!one) continue;
    const isLikelyHang = reason === "module_lock" && hasProbablyFinished(one.module.evidence);
    return about(one, reason, isLikelyHang ? { detail: "result_not_seen" } : {});
  }
  const [resting] = modules;
  const fallback = resting && about(resting, "other", resting.waiter.stopped ? { detail: "stopped" } : {});
  return explainWorkers(facts, fallback) ?? explainMainProcess(facts);
}

/** `worker_lock` needs every live worker to be stuck, with no thread, child or connection at work. */
function explainWorkers(
  { sample, workHistories, busySince }: Facts,
  ofModule: Explanation | undefined,
): Explanation | undefined {
  const isStuck = ({ id, allOnFutex }: Worker): boolean =>
    allOnFutex && (workHistories.get(id)?.wokeAt ?? busySince) < busySince;
  const running = sample.workers.filter((worker) => !worker.stopped);
  const rules: [StallReason, (worker: Worker) => boolean][] = [
    ["worker_child", (worker) => worker.child !== undefined],
    ["worker_busy", (worker) => (workHistories.get(worker.id)?.workedAt ?? Number.NEGATIVE_INFINITY) >= busySince],
    ["worker_network", (worker) => worker.connections.length > 0 && !isStuck(worker)],
  ];
  for (const [reason, fits] of rules) {
    const worker = running.find(fits);
    if (worker) return explain(worker, { reason });
  }
  if (ofModule) return ofModule;
  const free = sample.workers.find((worker) => worker.stopped || !isStuck(worker));
  if (free) return explain(free, { reason: "other", detail: free.stopped ? "stopped" : undefined });
  const [locked] = sample.workers;
  return locked && explain({ ...locked, connections: [] }, { reason: "worker_lock" });
}

function explainMainProcess({
  sample: { mainProcess },
  workHistories,
  busySince,
  taskState,
  isSilent,
}: Facts): Explanation {
  // Its worker's module has only just gone.
  if (!mainProcess) return { wait: { reason: "other" } };
  const { pid, connections } = mainProcess;
  const about = (wait: Wait): Explanation => ({ wait: { ...wait, pid }, subject: mainProcess, connections });
  if ([...mainProcess.activity.threads.values()].some(({ state }) => "Tt".includes(state))) {
    return about({ reason: "other", detail: "stopped" });
  }
  const history = workHistories.get(mainProcess.id);
  if (!history || history.workedAt >= busySince) return about({ reason: "other", detail: "playbook_busy" });

  const hasLostWorker = mainProcess.isPlaybook && taskState !== undefined && taskState.hosts.length > 0;
  // send and recv do not show in the I/O counters. A connection that a plugin has left behind does not hide a lost worker.
  if (connections.length > 0 && !(hasLostWorker && connections.every(isSilent))) {
    return about({ reason: "other", detail: "playbook_network" });
  }
  // A playbook wakes all the time while it waits for a worker. Otherwise a plugin polls, perhaps over connections too brief to see.
  const awaitsWorker = taskState ? hasLostWorker : mainProcess.hadWorker && history.wakesOften;
  if (mainProcess.isPlaybook && !awaitsWorker && history.wokeAt >= busySince) {
    return about({ reason: "other", detail: "playbook_polls" });
  }
  return about({ reason: "no_worker", detail: hasLostWorker ? "worker_lost" : undefined });
}

function explain(waiter: WaitingProcess, wait: Wait): Explanation {
  const { id, pid, child, connections } = waiter;
  const program = wait.reason.endsWith("_child") ? child : undefined;
  return { wait: { pid, program, ...wait }, subject: { id, pid }, connections };
}
