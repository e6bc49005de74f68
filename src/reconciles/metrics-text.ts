import { parseResourceKey, resourceKey } from "../ansible/resource.ts";
import { printable } from "../linux/printable.ts";

// Parses the operator's own /metrics, in Prometheus's text format.

export interface OperatorMetrics {
  /** Undefined for an operator that runs without leader election. */
  election: { isLeader: boolean; lease: string | undefined } | undefined;
  /** Each resource's creation time, by `resourceKey`. */
  resources: Map<string, number>;
  /** An operator that has no resource prints no series for them, and neither does one that is too old to list any. */
  canListResources: boolean;
  /** By the controller's name. A standby has started no controller. */
  controllers: Map<string, Controller>;
}

export interface Controller {
  slots?: number;
  busy?: number;
  queued?: number;
  errors?: number;
}

const MAX_CONTROLLERS = 100;
const CONTROLLER_FIELDS: Record<string, keyof Controller> = {
  controller_runtime_max_concurrent_reconciles: "slots",
  controller_runtime_active_workers: "busy",
  controller_runtime_reconcile_total: "errors",
  workqueue_depth: "queued",
};
/** Every operator has this series, even a standby that is too old to have any of the others. */
const API_REQUESTS = "rest_client_requests_total";
const OTHER_NAMES = [
  "resource_created_at_seconds",
  "leader_election_master_status",
  "ansible_operator_build_info",
  API_REQUESTS,
];
const SERIES = new RegExp(`\\n(${[...Object.keys(CONTROLLER_FIELDS), ...OTHER_NAMES].join("|")})(\\{.*)`, "g");
/** Group 1 is the labels, and group 2 the value. */
const LABELS_AND_VALUE = /^(\{.{0,2000}\}) (-?\d[\d.e+-]*)(?: \d+)?$/;

/** Undefined if the text is not an operator's metrics, or is malformed. Part of a list must not pass for all of it. */
export function parseOperatorMetrics(text: string): OperatorMetrics | undefined {
  if (!text.endsWith("\n")) return undefined;
  let metrics: OperatorMetrics | undefined;
  for (const [, name = "", rest = ""] of `\n${text}`.matchAll(SERIES)) {
    const [, labels = "", number] = LABELS_AND_VALUE.exec(rest) ?? [];
    const value = Number(number);
    if (!Number.isFinite(value)) return undefined;
    metrics ??= { election: undefined, resources: new Map(), canListResources: false, controllers: new Map() };
    addSeries(metrics, name, labels, value);
  }
  // controller-runtime can miscount the depth of a queue, to below zero. The real depth is then not known.
  for (const controller of metrics?.controllers.values() ?? []) {
    if ((controller.queued ?? 0) < 0) controller.queued = undefined;
  }
  return metrics;
}

function addSeries(metrics: OperatorMetrics, series: string, labels: string, value: number): void {
  const label = (name: string): string => labelValue(labels, name);
  const field = CONTROLLER_FIELDS[series];
  if (field) {
    const name = printable(label("controller") || label("name"));
    if ((field === "errors" && label("result") !== "error") || metrics.controllers.size > MAX_CONTROLLERS) return;
    const controller = metrics.controllers.get(name) ?? {};
    // A priority queue has one series of its depth for each priority.
    controller[field] = (controller[field] ?? 0) + value;
    metrics.controllers.set(name, controller);
  } else if (series === "leader_election_master_status") {
    metrics.election = { isLeader: value === 1, lease: printable(label("name")) };
  } else if (series !== API_REQUESTS) {
    metrics.canListResources = true;
    const [group = "", version = "", kind = "", namespace = "", name = ""] = RESOURCE_LABELS.map(label);
    const key = resourceKey({ group, version, kind, namespace, name });
    if (parseResourceKey(key)) metrics.resources.set(key, 1000 * value);
  }
}

const RESOURCE_LABELS = ["group", "version", "kind", "namespace", "name"];

/** No name in Kubernetes holds a quote, so escapes need no handling. */
function labelValue(labels: string, name: string): string {
  const at = Math.max(labels.indexOf(`{${name}="`), labels.indexOf(`,${name}="`));
  const start = at + name.length + 3;
  return at < 0 ? "" : labels.slice(start, labels.indexOf('"', start));
}

/** Newer operators put the version in a controller's name. */
export function controllerOf({ controllers }: OperatorMetrics, kindKey: string): Controller | undefined {
  const [, version, kind] = kindKey.toLowerCase().split("/");
  return controllers.get(`${kind}-controller`) ?? controllers.get(`${kind}-${version}-controller`);
}
