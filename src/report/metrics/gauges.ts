import { type Resource, resourceKey } from "../../ansible/resource.ts";
import type { ModuleState } from "../../hangs/verdict.ts";
import type { RunView, Snapshot } from "../snapshot/views.ts";
import { type Gauge, KIND_LABELS, type Labels, MAX_KINDS, type MetricRegistry } from "./registry.ts";

const MAX_RUNNING_RESOURCES = 100;
const MAX_BACK_TO_BACK = 100;
const MAX_TASKS = 200;
const RESOURCE_LABELS = [...KIND_LABELS, "resource_namespace", "resource_name"];
const MODULE_STATES: ModuleState[] = ["working", "finished", "exiting", "hung"];

/** Creates the metrics that describe the present. The function it returns sets them all afresh, so none outlives its run. */
export function createGauges(registry: MetricRegistry): (snapshot: Snapshot) => void {
  const modules = registry.gauge(
    "modules",
    "Modules by state: working, finished (but at work), exiting (in grace) or hung.",
    ["state"],
  );
  const plain = (name: string, help: string, read: (snapshot: Snapshot) => number | boolean) => ({
    gauge: registry.gauge(name, help),
    read,
  });
  const plains = [
    plain("can_inspect", "0 while the watchdog cannot judge Ansible's processes.", (now) => now.canInspect),
    plain(
      "can_read_stacks",
      "0 while it cannot read Python stacks, and goes by stdout and payload directories.",
      (now) => now.canReadStacks,
    ),
    plain("can_see_results", "0 while a write to a module's stdout cannot be seen.", (now) => now.canSeeResults),
    plain("dry_run", "1 while no signal is sent.", (now) => now.dryRun),
    plain(
      "visible_processes",
      "Processes in sight, other than the watchdog and PID 1.",
      (now) => now.processes.visible,
    ),
    plain("zombie_processes", "Processes that have exited and were not reaped.", (now) => now.processes.zombies),
    plain("orphan_processes", "Processes that have outlived their parent.", (now) => now.processes.orphans),
    plain(
      "helper_processes",
      "Turbo servers and ssh masters, which outlive runs by design.",
      (now) => now.helpers.length,
    ),
  ];
  const slots = registry.gauge(
    "reconcile_slots",
    "How many runs of the Kind the operator allows at once.",
    KIND_LABELS,
  );
  const setResources = createResourceGauges(registry);
  return (snapshot) => {
    const all = [...snapshot.runs.flatMap((run) => run.modules), ...snapshot.otherModules];
    for (const state of MODULE_STATES) modules.set({ state }, all.filter((module) => module.state === state).length);
    for (const { gauge, read } of plains) gauge.set(Number(read(snapshot)));
    slots.reset();
    for (const { slots: count, ...labels } of snapshot.slots.slice(0, MAX_KINDS)) slots.set(labels, count);
    setResources(snapshot);
  };
}

function createResourceGauges(registry: MetricRegistry): (snapshot: Snapshot) => void {
  const gauge = (name: string, help: string, ...more: string[]): Gauge =>
    registry.gauge(`reconcile_${name}`, help, [...RESOURCE_LABELS, ...more]);
  const start = gauge("start_timestamp_seconds", "When the resource's run started.");
  const progress = gauge("last_progress_timestamp_seconds", "When the resource's run last made progress.");
  const memory = gauge("memory_bytes", "Memory of the run's processes, with shared pages counted once.");
  const cpu = gauge("cpu_cores", "CPU use, summed over the run's processes.");
  const stalled = gauge("stalled", "1 while the run makes no progress, with what it waits for.", "reason");
  const failures = gauge("consecutive_failures", "The resource's failed runs in a row.");
  const backToBack = gauge("back_to_back_runs", "The resource's successful runs that each began as the last ended.");
  const task = gauge("task_info", "1 for the task at which a resource is stalled, fails or loops.", "task_path");
  return (snapshot) => {
    for (const metric of [start, progress, memory, cpu, stalled, failures, backToBack, task]) metric.reset();
    const tasks = new Map<string, Labels>();
    const noteTask = (resource: Resource | undefined, path: string | undefined): void => {
      if (path === undefined || tasks.has(resourceKey(resource)) || tasks.size >= MAX_TASKS) return;
      tasks.set(resourceKey(resource), { ...resourceLabels(resource), task_path: path });
    };
    for (const group of groupByResource(snapshot.runs)) {
      const labels = resourceLabels(group[0]?.resource);
      start.set(labels, Math.min(...group.map((run) => run.startTimestampSeconds)));
      progress.set(labels, Math.min(...group.map((run) => run.lastProgressTimestampSeconds)));
      memory.set(
        labels,
        group.reduce((sum, run) => sum + run.memoryBytes, 0),
      );
      cpu.set(
        labels,
        group.reduce((sum, run) => sum + run.cpuCores, 0),
      );
      // One series per resource, for the run that has been stuck longest and still holds a slot.
      const stuck = group.filter((run) => run.stalled);
      const worst = stuck.find((run) => run.wait.reason !== "no_runner") ?? stuck[0];
      if (worst) stalled.set({ ...labels, reason: worst.wait.reason }, 1);
      noteTask(worst?.resource, worst?.task?.path);
    }
    for (const one of snapshot.looping) noteTask(one.resource, one.changedTasks[0]?.path);
    for (const one of snapshot.failing) {
      failures.set(resourceLabels(one.resource), one.consecutiveFailures);
      noteTask(one.resource, one.task?.path);
    }
    for (const one of snapshot.backToBack.slice(0, MAX_BACK_TO_BACK))
      backToBack.set(resourceLabels(one.resource), one.runs);
    for (const labels of tasks.values()) task.set(labels, 1);
  };
}

/** Runs of one resource share their series. The stalled ones come first, so they are kept if there are too many. */
function groupByResource(runs: RunView[]): RunView[][] {
  const groups = new Map<string, RunView[]>();
  for (const run of runs)
    groups.set(resourceKey(run.resource), [...(groups.get(resourceKey(run.resource)) ?? []), run]);
  return [...groups.values()].slice(0, MAX_RUNNING_RESOURCES);
}

function resourceLabels(resource: Resource | undefined): Labels {
  const { group = "", version = "", kind = "", namespace = "", name = "" } = resource ?? {};
  return { group, version, kind, resource_namespace: namespace, resource_name: name };
}
