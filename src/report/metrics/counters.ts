import type { Outcome } from "../../ansible/artifacts/types.ts";
import { type Kind, kindKey } from "../../ansible/resource.ts";
import type { Sink } from "../../model/events.ts";
import { STALL_REASONS } from "../../model/wait.ts";
import { KIND_LABELS, type Labels, MAX_KINDS, type MetricRegistry } from "./registry.ts";

const MAX_MODULE_NAMES = 100;
const OUTCOMES: Outcome[] = ["successful", "failed", "aborted", "interrupted", "unknown"];

/** The metrics that count events. A series exists at 0 before its first event, so that increase() sees that event. */
export function createCounterSink(registry: MetricRegistry): Sink {
  const hangs = registry.counter("hangs_total", "Finished modules that hung past the grace period.", [
    "module",
    "phase",
  ]);
  const kills = registry.counter("kills_total", "Hung modules that were ended, and confirmed gone.");
  const failures = registry.counter("kill_failures_total", "Hung modules that could not be ended.");
  const hangDuration = registry.histogram(
    "hang_duration_seconds",
    "Time from when a hung module was first seen to have finished until its process was gone.",
    [1, 5, 15, 35, 65, 125, 300, 900, 3600],
  );
  const reconciles = registry.counter("reconciles_total", "Reconciles that ended.", [...KIND_LABELS, "outcome"]);
  const runDuration = registry.histogram(
    "reconcile_duration_seconds",
    "Duration of the reconciles that ended.",
    [5, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200],
    KIND_LABELS,
  );
  const aborts = registry.counter(
    "aborts_total",
    "Runs ended by the abort command, or stalled past --abort-after, in dry run too.",
    ["reason"],
  );
  for (const reason of STALL_REASONS) aborts.inc({ reason }, 0);
  const oomKills = registry.counter("oom_kills_total", "Processes that were OOM-killed in the operator's container.");
  const operatorErrors = registry.counter(
    "operator_errors_total",
    "The operator's errors that no failed run explains.",
    KIND_LABELS,
  );
  const kubeEvents = registry.counter("kube_events_total", "Kubernetes Events sent, failed or dropped.", ["outcome"]);
  for (const outcome of ["sent", "failed", "dropped"]) kubeEvents.inc({ outcome }, 0);
  const scanErrors = registry.counter("scan_errors_total", "Reads that failed; the log has them as scan_error.");

  const moduleNames = new Set<string>();
  const kinds = new Set<string>();
  const zeroedKinds = new Set<string>();
  const kindLabels = (resource: Kind | undefined): Labels => {
    const { group = "", version = "", kind = "" } = resource ?? {};
    const hasOwnSeries = admit(kinds, kindKey({ group, version, kind }), MAX_KINDS);
    const labels = hasOwnSeries ? { group, version, kind } : { group: "", version: "", kind: "other" };
    if (!zeroedKinds.has(kindKey(labels))) {
      zeroedKinds.add(kindKey(labels));
      for (const outcome of OUTCOMES) reconciles.inc({ ...labels, outcome }, 0);
      runDuration.zero(labels);
    }
    return labels;
  };

  return (event) => {
    // A module that was ended without proof did not hang, as far as anyone knows.
    if ("forced" in event && event.forced) return;
    if (event.event === "grace_started" || event.event === "hang") {
      const hasOwnSeries = event.module === "unknown" || admit(moduleNames, event.module, MAX_MODULE_NAMES);
      const isNewHang = event.event === "hang" && !event.repeated;
      hangs.inc({ module: hasOwnSeries ? event.module : "other", phase: event.phase }, Number(isNewHang));
    }
    if (event.event === "hang_outcome" && event.outcome === "killed") kills.inc();
    if (event.event === "hang_outcome" && event.outcome === "failed") failures.inc();
    if (event.event === "hang_over") hangDuration.observe(event.durationSeconds);
    // Creates the Kind's series at 0.
    if (event.event === "run_started") kindLabels(event.resource);
    if (event.event === "run_ended" || event.event === "run_failed") {
      const labels = kindLabels(event.resource);
      reconciles.inc({ ...labels, outcome: event.outcome });
      runDuration.observe(labels, event.runSeconds);
    }
    if (event.event === "abort" && !event.repeated) aborts.inc({ reason: event.reason });
    if (event.event === "operator_errors" || event.event === "kind_listed")
      operatorErrors.inc(kindLabels(event), event.errors);
    if (event.event === "oom_kill") oomKills.inc(event.kills);
    if (event.event === "kube_event") kubeEvents.inc({ outcome: event.outcome });
    if (event.event === "scan_error") scanErrors.inc();
  };
}

/** Admits the first `max` distinct values, so that labels taken from processes cannot grow without bound. */
function admit(admitted: Set<string>, value: string, max: number): boolean {
  if (admitted.size < max) admitted.add(value);
  return admitted.has(value);
}
