import { type Resource, resourceKey } from "../../ansible/resource.ts";
import type { ModuleState } from "../../hangs/verdict.ts";
import type { RunView, Snapshot } from "../views.ts";
import { type Gauge, KIND_LABELS, type Labels, MAX_KINDS, type MetricRegistry } from "./registry.ts";

const MAX_RUNNING_RESOURCES = 100;
const MAX_BACK_TO_BACK = 100;
const MAX_TASKS = 200;
const RESOURCE_LABELS = [...KIND_LABELS, "resource_namespace", "resource_name"];
const MODULE_STATES: ModuleState[] = ["working", "finished", "exiting", "hung"];

const UNLABELLED: [name: string, help: string, read: (snapshot: Snapshot) => number | boolean][] = [
  ["can_inspect", "0 while the operator's processes cannot be read or signalled; run doctor.", (now) => now.canInspect],
  ["can_read_stacks", "0 while py-spy cannot read Python stacks; doctor says why.", (now) => now.canReadStacks],
  ["can_see_results", "0 while inotify cannot watch modules' stdout; doctor says why.", (now) => now.canSeeResults],
  ["can_see_lock_waits", "0 on a kernel that does not name a wait on a lock.", (now) => now.canSeeLockWaits],
  ["can_measure_traffic", "0 while ss gives no byte counts; doctor says why.", (now) => now.canMeasureTraffic],
  ["dry_run", "1 while dry run is on, so that the watchdog ends nothing.", (now) => now.dryRun],
  [
    "visible_processes",
    "Processes that the watchdog sees, other than itself and PID 1.",
    (now) => now.processes.visible,
  ],
  ["zombie_processes", "Processes that have exited and were not reaped.", (now) => now.processes.zombies],
  ["orphan_processes", "Processes that have outlived their parent.", (now) => now.processes.orphans],
  ["helper_processes", "Turbo servers and ssh masters, which outlive runs by design.", (now) => now.helpers.length],
];

/** Returns a function that sets every gauge afresh from a snapshot, so that no series outlives its run. */
export function createGauges(registry: MetricRegistry): (snapshot: Snapshot) => void {
  const modules = registry.gauge(
    "modules",
    "Ansible modules by state: working, finished (but still active), exiting (in the grace period) or hung.",
    ["state"],
  );
  const unlabelled = UNLABELLED.map(([name, help, read]) => ({ gauge: registry.gauge(name, help), read }));
  const setOperator = createOperatorGauges(registry);
  const setResources = createResourceGauges(registry);
  return (snapshot) => {
    const all = [...snapshot.runs.flatMap((run) => run.modules), ...snapshot.otherModules];
    for (const state of MODULE_STATES) modules.set({ state }, all.filter((module) => module.state === state).length);
    for (const { gauge, read } of unlabelled) gauge.set(Number(read(snapshot)));
    setOperator(snapshot);
    setResources(snapshot);
  };
}

function createOperatorGauges(registry: MetricRegistry): (snapshot: Snapshot) => void {
  const up = registry.gauge("operator_up", "0 while an operator that was seen is gone.");
  const leader = registry.gauge("operator_leader", "1 if the operator holds its lease, and 0 on a standby.");
  const canRead = registry.gauge(
    "can_read_operator_metrics",
    "0 while the operator's own metrics cannot be read; doctor says why.",
  );
  const slots = registry.gauge("reconcile_slots", "The operator's maximum of concurrent reconciles.", KIND_LABELS);
  const waiting = registry.gauge("reconciles_waiting", "Resources that wait for a slot.", KIND_LABELS);
  const setIfKnown = (gauge: Gauge, labels: Labels, value: number | boolean | undefined): void =>
    value === undefined ? gauge.remove(labels) : gauge.set(labels, Number(value));
  return ({ operator, canReadOperatorMetrics, slots: kinds }) => {
    setIfKnown(canRead, {}, canReadOperatorMetrics);
    setIfKnown(up, {}, operator?.up);
    setIfKnown(leader, {}, operator?.leader);
    for (const gauge of [slots, waiting]) gauge.reset();
    for (const { group, version, kind, ...counts } of kinds.slice(0, MAX_KINDS)) {
      slots.set({ group, version, kind }, counts.slots);
      setIfKnown(waiting, { group, version, kind }, counts.waiting);
    }
  };
}

function createResourceGauges(registry: MetricRegistry): (snapshot: Snapshot) => void {
  const gauge = (name: string, help: string, ...more: string[]): Gauge =>
    registry.gauge(`reconcile_${name}`, help, [...RESOURCE_LABELS, ...more]);
  const start = gauge("start_timestamp_seconds", "When the resource's run started.");
  const progress = gauge("last_progress_timestamp_seconds", "When the resource's run last made progress.");
  const memory = gauge("memory_bytes", "Memory of the run's processes, with shared pages counted once.");
  const cpu = gauge("cpu_cores", "CPU use, summed over the run's processes.");
  const stalled = gauge("stalled", "1 while the run is stalled; reason says what it waits for.", "reason");
  const failures = gauge("consecutive_failures", "The resource's failed runs in a row.");
  const backToBack = gauge("back_to_back_runs", "The resource's successful runs in a row with no pause between.");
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
      memory.set(labels, sum(group, "memoryBytes"));
      cpu.set(labels, sum(group, "cpuCores"));
      // A resource gets one series: that of the longest-stalled run whose runner still holds a reconcile slot.
      const stalledRuns = group.filter((run) => run.stalled);
      const shown = stalledRuns.find((run) => run.wait.reason !== "no_runner") ?? stalledRuns[0];
      if (shown) stalled.set({ ...labels, reason: shown.wait.reason }, 1);
      noteTask(shown?.resource, shown?.task?.path);
    }
    for (const { resource, changedTasks } of snapshot.looping) noteTask(resource, changedTasks[0]?.path);
    for (const failing of snapshot.failing) {
      failures.set(resourceLabels(failing.resource), failing.consecutiveFailures);
      noteTask(failing.resource, failing.task?.path);
    }
    for (const { resource, runs } of snapshot.backToBack.slice(0, MAX_BACK_TO_BACK))
      backToBack.set(resourceLabels(resource), runs);
    for (const labels of tasks.values()) task.set(labels, 1);
  };
}

/** Runs of one resource share their series. Stalled runs come first, so they are kept if there are too many. */
function groupByResource(runs: RunView[]): RunView[][] {
  const groups = new Map<string, RunView[]>();
  for (const run of runs)
    groups.set(resourceKey(run.resource), [...(groups.get(resourceKey(run.resource)) ?? []), run]);
  return [...groups.values()].slice(0, MAX_RUNNING_RESOURCES);
}

function sum(runs: RunView[], field: "memoryBytes" | "cpuCores"): number {
  return runs.reduce((total, run) => total + run[field], 0);
}

function resourceLabels(resource: Resource | undefined): Labels {
  const { group = "", version = "", kind = "", namespace = "", name = "" } = resource ?? {};
  return { group, version, kind, resource_namespace: namespace, resource_name: name };
}
