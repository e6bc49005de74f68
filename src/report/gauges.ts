import { readdirSync } from "node:fs";
import type { Resource } from "../ansible/runner.ts";
import type { Streak } from "../detect/streaks.ts";
import type { ModuleState } from "../detect/verdict.ts";
import { attempt } from "../proc/files.ts";
import type { Usage } from "../proc/usage.ts";
import type { Census } from "../track/census.ts";
import type { Run } from "../track/run.ts";
import type { Labels, MetricRegistry } from "./registry.ts";

export const MAX_RUNNING_RESOURCES = 100;
const RESOURCE_LABELS = ["group", "version", "kind", "resource_namespace", "resource_name"];
const MODULE_STATES: ModuleState[] = ["working", "exiting", "hung"];

export interface Readings {
  moduleStates: ModuleState[];
  canInspect: boolean;
  dryRun: boolean;
  lastScanWallMs: number;
  census: Census;
  runs: Run[];
  usageOf(runs: Run[]): Usage | undefined;
  streaks: Streak<unknown>[];
}

/** Creates the metrics that describe the present. The function it returns sets them all afresh, so none outlives its run. */
export function createGauges(registry: MetricRegistry, version: string): (readings: Readings) => void {
  registry.gauge("build_info", "The running version; always 1.", ["version"]).set({ version }, 1);
  const modules = registry.gauge("modules", "Modules by state: working, exiting (in grace) or hung.", ["state"]);
  const canInspect = registry.gauge("can_inspect", "0 while the watchdog cannot judge Ansible's processes.");
  const dryRun = registry.gauge("dry_run", "1 while no signal is sent.");
  const lastScan = registry.gauge("last_scan_timestamp_seconds", "When the last scan completed.");
  const visible = registry.gauge("visible_processes", "Processes in sight, other than the watchdog and PID 1.");
  const zombies = registry.gauge("zombie_processes", "Processes that have exited and were not reaped.");
  const orphans = registry.gauge("orphan_processes", "Processes that have outlived their parent.");
  const setResources = createResourceGauges(registry);
  const setProcess = createProcessMetrics(registry);
  return (readings) => {
    for (const state of MODULE_STATES) {
      modules.set({ state }, readings.moduleStates.filter((other) => other === state).length);
    }
    canInspect.set(Number(readings.canInspect));
    dryRun.set(Number(readings.dryRun));
    lastScan.set(readings.lastScanWallMs / 1000);
    visible.set(readings.census.visible);
    zombies.set(readings.census.zombies);
    orphans.set(readings.census.orphans);
    setResources(readings);
    setProcess();
  };
}

function createResourceGauges(registry: MetricRegistry): (readings: Readings) => void {
  const gauge = (name: string, help: string, ...more: string[]) =>
    registry.gauge(`reconcile_${name}`, help, [...RESOURCE_LABELS, ...more]);
  const start = gauge("start_timestamp_seconds", "When the resource's run started.");
  const progress = gauge("last_progress_timestamp_seconds", "When the resource's run last made progress.");
  const memory = gauge("memory_bytes", "Resident memory, summed over the run's processes.");
  const cpu = gauge("cpu_cores", "CPU use, summed over the run's processes.");
  const stalled = gauge("stalled", "1 while the run makes no progress, with what it waits for.", "reason");
  const failures = gauge("consecutive_failures", "The resource's failed runs in a row.");
  return ({ runs, usageOf, streaks }) => {
    for (const metric of [start, progress, memory, cpu, stalled, failures]) metric.reset();
    for (const group of groupByResource(runs)) {
      const labels = resourceLabels(group[0]?.resource);
      start.set(labels, Math.min(...group.map((run) => run.startedWallMs)) / 1000);
      progress.set(labels, Math.min(...group.map((run) => run.lastProgressWallMs)) / 1000);
      const usage = usageOf(group);
      if (usage) {
        memory.set(labels, usage.memoryBytes);
        cpu.set(labels, usage.cpuCores);
      }
      // One series per resource, for the run that has been stuck longest.
      const wait = group.find((run) => run.stalled)?.wait;
      if (wait) stalled.set({ ...labels, reason: wait.reason }, 1);
    }
    for (const streak of streaks) failures.set(resourceLabels(streak.resource), streak.failures);
  };
}

/** Runs of one resource share their series. If there are too many resources, the stalled ones are kept. */
function groupByResource(runs: Run[]): Run[][] {
  const groups = new Map<string, Run[]>();
  for (const run of runs.toSorted((a, b) => Number(b.stalled) - Number(a.stalled) || b.quietMs - a.quietMs)) {
    groups.set(run.key, [...(groups.get(run.key) ?? []), run]);
  }
  return [...groups.values()].slice(0, MAX_RUNNING_RESOURCES);
}

function resourceLabels(resource: Resource | undefined): Labels {
  const { group = "", version = "", kind = "", namespace = "", name = "" } = resource ?? {};
  return { group, version, kind, resource_namespace: namespace, resource_name: name };
}

/** prom-client's default metrics would cost more CPU than all the rest, and fail promtool's check. */
function createProcessMetrics(registry: MetricRegistry): () => void {
  registry.gauge("process_start_time_seconds", "When the watchdog started.").set(performance.timeOrigin / 1000);
  const cpu = registry.counter("process_cpu_seconds_total", "CPU time that the watchdog has used.");
  const memory = registry.gauge("process_resident_memory_bytes", "The watchdog's resident memory.");
  const fds = registry.gauge("process_open_fds", "The watchdog's open file descriptors.");
  return () => {
    const { user, system } = process.cpuUsage();
    cpu.reset();
    cpu.inc((user + system) / 1e6);
    attempt(() => {
      memory.set(process.memoryUsage.rss());
      fds.set(readdirSync("/proc/self/fd").length);
    });
  };
}
