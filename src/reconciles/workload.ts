import { type Kind, kindKey, kindKeyOf, parseKindKey, resourceKey } from "../ansible/resource.ts";
import type { Host } from "../linux/host.ts";
import { FILE_TIME_SLACK_MS, type Moment, NEVER } from "../linux/time.ts";
import type { MetricsProblem, RunIdentity } from "../model/events.ts";
import { durationFor, type Policy } from "../model/policy.ts";
import type { EndedRun, VanishedRun } from "./ended-runs.ts";
import { controllerOf, type OperatorMetrics } from "./metrics-text.ts";
import { mainOperator, type Operator, readSlotSetting } from "./operator.ts";
import type { Run } from "./run.ts";

// What the running operator has to do, by its own metrics and by its runs.

const MAX_WORKLOAD_KINDS = 100;
/** An operator opens its port soon after it starts, and a single request may fail. */
const PROBLEM_AFTER_MS = 10_000;
/** A new leader can have thousands of resources to reconcile, and their records must not overrun the log's buffer. */
const MAX_NEW_OVERDUE = 100;
/** The operator counts a failed run's error only after it has updated the resource's status, which can be slow. */
const FAILURE_MEMORY_MS = 60_000;
/** Longer than the operator's longest backoff, so that an error which repeats never counts as over. */
export const ERRORS_OVER_AFTER_MS = 20 * 60_000;

export interface Workload {
  operatorId: string | undefined;
  /** This inspection's attempt to read the operator's metrics. */
  metrics: OperatorMetrics | undefined;
  problem: MetricsProblem | undefined;
  problemSince: number;
  /** The causes that have been logged. */
  lastingProblems: readonly string[];
  /** The last list that could be read. */
  list: ResourceList | undefined;
  /** Both by `kindKey`. */
  slots: ReadonlyMap<string, Slots>;
  errors: ReadonlyMap<string, KindErrors>;
}

interface ResourceList {
  readWallMs: number;
  /** Each resource's creation time, by `resourceKey`. */
  resources: ReadonlyMap<string, number>;
  /** The resources that the list before this one had, and this one lacks. */
  removed: readonly string[];
  /** The resources that have had no run under this operator. `isOverdue` is set after --stall-after. */
  withoutRun: ReadonlyMap<string, WithoutRun>;
}

interface WithoutRun {
  listedAfterWallMs: number;
  sinceWallMs: number;
  isOverdue: boolean;
}

export interface Slots {
  slots: number;
  busy: number;
  /** How many resources wait for a slot. Undefined while the operator's metrics cannot be read. */
  waiting: number | undefined;
}

/** The operator counts an error for each failed run, and also for each reconcile that fails before or after its run. */
interface KindErrors {
  /** The operator's count. Undefined while its metrics cannot be read. */
  counted: number | undefined;
  /** Errors that a failed run may still explain, since the watchdog can learn of a run later than the operator. */
  pending: number;
  /** When each failed run that has explained no error yet was noticed. */
  failuresAt: readonly number[];
  /** All errors that no failed run explains, and those since the last quiet time. */
  total: number;
  recent: number;
  lastAt: number;
}

interface WorkloadSources {
  host: Host;
  moment: Moment;
  policy: Policy;
  operators: readonly Operator[];
  reading: OperatorMetrics | MetricsProblem | undefined;
  runs: readonly Run[];
  ended: readonly EndedRun[];
  open: readonly VanishedRun[];
  histories: ReadonlyMap<string, { lastRunWallMs: number }>;
}

export function findWorkload(sources: WorkloadSources, last: Workload | undefined): Workload {
  const { reading, moment } = sources;
  const operator = mainOperator(sources.operators);
  const before = last?.operatorId === operator?.process.id ? last : undefined;
  const [metrics, problem] = reading && "problem" in reading ? [undefined, reading] : [reading, undefined];
  const list =
    operator && metrics?.canListResources ? listResources(sources, metrics, operator, before?.list) : before?.list;
  const slots = countSlots(sources, metrics);
  const errors = [...slots.keys()].map((kind): [string, KindErrors] => {
    const counted = metrics && controllerOf(metrics, kind)?.errors;
    return [kind, countKindErrors(sources, kind, counted, before?.errors.get(kind), moment.now)];
  });
  const problemSince = before?.problem ? before.problemSince : moment.now;
  const mayPass = problem?.problem === "not_listening" || problem?.problem === "failed";
  const isLasting =
    operator?.role === "ansible-operator" && (!mayPass || moment.now - problemSince >= PROBLEM_AFTER_MS);
  const causes = problem && problem.problem !== "off" && isLasting ? [problem.problem] : [];
  const lastingProblems = [...new Set([...(last?.lastingProblems ?? []), ...causes])];
  return {
    operatorId: operator?.process.id,
    metrics,
    problem,
    problemSince,
    lastingProblems,
    list,
    slots,
    errors: new Map(errors),
  };
}

export function isFull(slots: Pick<Slots, "slots" | "busy"> | undefined): boolean {
  return slots !== undefined && slots.busy >= slots.slots;
}

/** The list of resources, unless the last attempt to read it failed. */
export function currentList({ metrics, list }: Workload): ResourceList | undefined {
  return metrics && list;
}

/** How many of a Kind's errors no failed run has explained so far. */
export function countErrors({ errors }: Workload, kind: Kind): number {
  const { total = 0, pending = 0 } = errors.get(kindKey(kind)) ?? {};
  return total + pending;
}

function listResources(
  { moment: { wallMs }, policy, runs, open, histories }: WorkloadSources,
  { resources }: OperatorMetrics,
  operator: Operator,
  before: ResourceList | undefined,
): ResourceList {
  const running = new Set([...runs, ...open.map(({ run }) => run)].map(({ resource }) => resourceKey(resource)));
  const withoutRun = new Map<string, WithoutRun>();
  let newlyOverdue = 0;
  for (const [key, createdMs] of resources) {
    // An earlier run was for another resource of the same name, or under an earlier operator.
    const listedAfterWallMs = before?.readWallMs ?? operator.startedWallMs;
    // The creation time is by the API server's clock, which may differ from this node's.
    const sinceWallMs = Math.min(wallMs, Math.max(createdMs, listedAfterWallMs));
    const isNew = before?.resources.get(key) !== createdMs;
    const entry = isNew ? { listedAfterWallMs, sinceWallMs, isOverdue: false } : before.withoutRun.get(key);
    const lastRunWallMs = histories.get(key)?.lastRunWallMs ?? NEVER;
    if (!entry || running.has(key) || lastRunWallMs >= entry.listedAfterWallMs - FILE_TIME_SLACK_MS) continue;
    const isLate = wallMs - entry.sinceWallMs >= durationFor(policy.stallAfter, key.split("/")[2]);
    withoutRun.set(key, { ...entry, isOverdue: entry.isOverdue || (isLate && newlyOverdue++ < MAX_NEW_OVERDUE) });
  }
  const removed = [...(before?.resources.keys() ?? [])].filter((key) => !resources.has(key));
  return { readWallMs: wallMs, resources, removed, withoutRun };
}

/** Takes the operator's own figures where it has them. Otherwise its settings give the slots, and its runs their use. */
function countSlots(
  { host, operators, runs, histories }: WorkloadSources,
  metrics: OperatorMetrics | undefined,
): Workload["slots"] {
  const holding = runs.filter(({ runner, resource }) => runner === "alive" && resource);
  const listed = [...(metrics?.resources.keys() ?? [])];
  const kinds = new Set(
    [...holding.map(({ resource }) => resourceKey(resource)), ...histories.keys(), ...listed].map(kindKeyOf),
  );
  const slotsByKind = new Map<string, Slots>();
  for (const kind of [...kinds].slice(0, MAX_WORKLOAD_KINDS)) {
    const running = holding.filter(({ resource }) => resource && kindKey(resource) === kind);
    const operator = operators.find(({ process }) => process.id === running[0]?.operatorId) ?? mainOperator(operators);
    const controller = metrics && controllerOf(metrics, kind);
    const slots = controller?.slots ?? (operator && readSlotSetting(host, operator, parseKindKey(kind)));
    if (slots === undefined) continue;
    const { busy = running.length, queued } = controller ?? {};
    // The queue also holds each running resource that has changed since its run began, and those wait for no slot.
    // Even with this cap, the count can be too high by the number of slots.
    const isRunning = (key: string): boolean => running.some(({ resource }) => resourceKey(resource) === key);
    const countNotRunning = (): number => listed.filter((key) => kindKeyOf(key) === kind && !isRunning(key)).length;
    const mayWait = busy < slots ? 0 : metrics?.canListResources ? countNotRunning() : Number.POSITIVE_INFINITY;
    slotsByKind.set(kind, { slots, busy, waiting: queued && Math.min(queued, mayWait) });
  }
  return slotsByKind;
}

/** Takes the failed runs away from the operator's count. An error is unexplained only at the next reading. */
function countKindErrors(
  { ended, open }: WorkloadSources,
  kind: string,
  counted: number | undefined,
  last: KindErrors | undefined,
  now: number,
): KindErrors {
  const before = last ?? { counted: undefined, pending: 0, failuresAt: [], total: 0, recent: 0, lastAt: NEVER };
  const isOfKind = ({ resource }: RunIdentity): boolean => resource !== undefined && kindKey(resource) === kind;
  // The operator counts no error for a run that reached no host.
  const failed = ended.filter(
    ({ result }) => isOfKind(result) && result.outcome !== "successful" && result.cause !== "unreachable",
  );
  const failuresAt = [...before.failuresAt, ...failed.map(() => now)];
  // Errors that came while the metrics could not be read cannot be matched with runs.
  const unmatched = counted === undefined ? 0 : before.pending + Math.max(0, counted - (before.counted ?? counted));
  const explained = Math.min(unmatched, failuresAt.length);
  const isSettled = counted !== undefined && !open.some(({ run }) => isOfKind(run));
  const unexplained = isSettled ? Math.max(0, before.pending - explained) : 0;
  return {
    counted,
    pending: unmatched - explained - unexplained,
    failuresAt: failuresAt.slice(explained).filter((at) => now - at < FAILURE_MEMORY_MS),
    total: before.total + unexplained,
    recent: (now - before.lastAt < ERRORS_OVER_AFTER_MS ? before.recent : 0) + unexplained,
    lastAt: unexplained > 0 ? now : before.lastAt,
  };
}
