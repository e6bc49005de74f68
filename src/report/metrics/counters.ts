import type { Outcome } from "../../ansible/artifacts/types.ts";
import { kindKey, type Resource } from "../../ansible/resource.ts";
import type { Sink } from "../../model/events.ts";
import { STALL_REASONS } from "../../model/wait.ts";
import { KIND_LABELS, LabelLimit, type Labels, MAX_KINDS, type MetricRegistry } from "./registry.ts";

const MAX_MODULE_NAMES = 100;
const OUTCOMES: Outcome[] = ["successful", "failed", "aborted", "interrupted", "unknown"];

/** The metrics that count events. A series exists at 0 before its first event, so that increase() sees that one. */
export function createCounterSink(registry: MetricRegistry): Sink {
  const sinks = [countHangs(registry), countRuns(registry), countOthers(registry)];
  return (event) => {
    for (const sink of sinks) sink(event);
  };
}

function countHangs(registry: MetricRegistry): Sink {
  const hangs = registry.counter("hangs_total", "Modules that stayed idle past the grace period.", ["module", "phase"]);
  const kills = registry.counter("kills_total", "Hung modules that were ended, and confirmed gone.");
  const failures = registry.counter("kill_failures_total", "Hung modules that could not be ended.");
  const duration = registry.histogram(
    "hang_duration_seconds",
    "Time from the first proof until a hung module was gone.",
    [1, 5, 15, 35, 65, 125, 300, 900, 3600],
  );
  const names = new LabelLimit(MAX_MODULE_NAMES);
  return (event) => {
    if (event.event === "grace_started" || event.event === "hang") {
      const module = event.module === "unknown" || names.admits(event.module) ? event.module : "other";
      hangs.inc({ module, phase: event.phase }, Number(event.event === "hang" && !event.repeated));
    }
    if (event.event === "hang_outcome" && event.outcome === "killed") kills.inc();
    if (event.event === "hang_outcome" && event.outcome === "failed") failures.inc();
    if (event.event === "hang_over") duration.observe(event.durationSeconds);
  };
}

function countRuns(registry: MetricRegistry): Sink {
  const reconciles = registry.counter("reconciles_total", "Runs that ended.", [...KIND_LABELS, "outcome"]);
  const duration = registry.histogram(
    "reconcile_duration_seconds",
    "Length of the runs that ended.",
    [5, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200],
    KIND_LABELS,
  );
  const kinds = new LabelLimit(MAX_KINDS);
  const zeroed = new Set<string>();
  const labelsOf = (resource: Resource | undefined): Labels => {
    const { group = "", version = "", kind = "" } = resource ?? {};
    const labels = kinds.admits(kindKey({ group, version, kind }))
      ? { group, version, kind }
      : { group: "", version: "", kind: "other" };
    const key = kindKey(labels);
    if (!zeroed.has(key)) {
      zeroed.add(key);
      for (const outcome of OUTCOMES) reconciles.inc({ ...labels, outcome }, 0);
      duration.zero(labels);
    }
    return labels;
  };
  return (event) => {
    if (event.event === "run_started") labelsOf(event.resource);
    if (event.event !== "run_ended" && event.event !== "run_failed") return;
    const labels = labelsOf(event.resource);
    reconciles.inc({ ...labels, outcome: event.outcome });
    duration.observe(labels, event.runSeconds);
  };
}

function countOthers(registry: MetricRegistry): Sink {
  const aborts = registry.counter("aborts_total", "Runs that passed --abort-after, in dry run too.", ["reason"]);
  for (const reason of STALL_REASONS) aborts.inc({ reason }, 0);
  const oomKills = registry.counter("oom_kills_total", "Processes that the kernel killed in the operator's container.");
  const kubeEvents = registry.counter("kube_events_total", "Kubernetes Events, by what became of them.", ["outcome"]);
  for (const outcome of ["sent", "failed", "dropped"]) kubeEvents.inc({ outcome }, 0);
  const scanErrors = registry.counter("scan_errors_total", "Reads and scans that failed.");
  return (event) => {
    if (event.event === "abort" && !event.repeated) aborts.inc({ reason: event.reason });
    if (event.event === "oom_kill") oomKills.inc(event.kills);
    if (event.event === "kube_event") kubeEvents.inc({ outcome: event.outcome });
    if (event.event === "scan_error") scanErrors.inc();
  };
}
