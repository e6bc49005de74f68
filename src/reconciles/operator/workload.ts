import { kindKey, parseKindKey, type Resource, resourceKey } from "../../ansible/resource.ts";
import type { RunResult } from "../../model/events.ts";
import type { Policy } from "../../model/policy.ts";
import { type Effects, NEVER, type Scan } from "../../model/scan.ts";
import type { MetricsReading } from "./metrics-poller.ts";
import { controllerOf, type OperatorMetrics } from "./metrics-text.ts";
import { mainOperator, type Operator } from "./operator.ts";
import { dropResourcesWithRun, emitWaiting, type ResourceList, updateResourceList } from "./resource-list.ts";
import { addFailure, addReading, type KindErrors, NO_ERRORS } from "./unexplained-errors.ts";

const MAX_KINDS = 100;

/** What the running operator has to do, by its own metrics and by its runs. */
export interface Workload {
  /** The last reading of the running operator's metrics. */
  reading: MetricsReading | undefined;
  /** The last list that could be read, which may be older than `reading`. */
  list: ResourceList | undefined;
  /** Both by `kindKey`. */
  slots: ReadonlyMap<string, Slots>;
  errors: ReadonlyMap<string, KindErrors>;
  /** When the error counts were last read. They are judged only once the artifacts have been searched up to then. */
  countsReadWallMs: number | undefined;
}

export interface Slots {
  slots: number;
  busy: number;
  /** How many resources wait for a slot. Undefined while the operator's metrics cannot be read. */
  waiting: number | undefined;
}

export const NO_WORKLOAD: Workload = {
  reading: undefined,
  list: undefined,
  slots: new Map(),
  errors: new Map(),
  countsReadWallMs: undefined,
};

interface Facts {
  newReading: MetricsReading | undefined;
  operators: ReadonlyMap<string, Operator>;
  /** The resources whose runner is alive, and those whose run has ended but has no outcome yet. */
  running: readonly Resource[];
  ending: readonly Resource[];
  /** The runs that got their outcome in this scan. */
  results: readonly RunResult[];
  artifacts: ArtifactTimes;
}

/** What the search of ansible-runner's artifacts has shown. */
export interface ArtifactTimes {
  /** No run that ended before this time has been missed. */
  searchedWallMs: number;
  resources: ReadonlyMap<string, { lastRunWallMs: number }>;
}

interface Context {
  scan: Scan;
  policy: Policy;
  effects: Effects;
}

export function stepWorkload(last: Workload, facts: Facts, context: Context): Workload {
  const operator = mainOperator(facts.operators)?.sample;
  const before = (last.reading?.operatorId ?? operator?.id) === operator?.id ? last : NO_WORKLOAD;
  const newReading = facts.newReading?.operatorId === operator?.id ? facts.newReading : undefined;
  const reading = newReading ?? before.reading;
  let { list } = before;
  if (operator && newReading?.metrics && (list || newReading.metrics.canListResources))
    list = updateResourceList(list, newReading.metrics, newReading.startedWallMs, operator.startedWallMs);

  if (list && list.withoutRun.size > 0) {
    const running = new Set([...facts.running, ...facts.ending].map(resourceKey));
    const lastRunWallMs = (key: string): number =>
      running.has(key) ? context.scan.wallMs : (facts.artifacts.resources.get(key)?.lastRunWallMs ?? NEVER);
    list = dropResourcesWithRun(list, lastRunWallMs);
  }
  const slots = countSlots(facts, reading?.metrics, list);
  if (list && reading?.metrics && facts.artifacts.searchedWallMs !== NEVER)
    list = emitWaiting(list, (kind) => isFull(slots.get(kind)), context);

  const errors = stepErrors(before, { ...facts, newReading }, [...slots.keys()], context);
  const countsReadWallMs = newReading?.metrics ? newReading.startedWallMs : before.countsReadWallMs;
  return { reading, list, slots, errors, countsReadWallMs };
}

export function isFull(slots: Pick<Slots, "slots" | "busy"> | undefined): boolean {
  return slots !== undefined && slots.busy >= slots.slots;
}

/** The list of resources, unless the last attempt to read it failed. */
export function currentList({ reading, list }: Workload): ResourceList | undefined {
  return reading?.metrics && list;
}

/** Takes the operator's own figures where it has them. Otherwise its settings give the slots, and its runs their use. */
function countSlots(
  facts: Facts,
  metrics: OperatorMetrics | undefined,
  list: ResourceList | undefined,
): Workload["slots"] {
  const configured = new Map([...facts.operators.values()].reverse().flatMap(({ sample }) => [...sample.slots]));
  const kinds = [...new Set([...configured.keys(), ...((metrics && list?.counts.keys()) ?? [])])].slice(0, MAX_KINDS);
  return new Map(
    kinds.flatMap((kind): [string, Slots][] => {
      const running = facts.running.filter((resource) => kindKey(resource) === kind);
      const controller = metrics && controllerOf(metrics, kind);
      const { slots = configured.get(kind), busy = running.length, queued } = controller ?? {};
      if (slots === undefined) return [];
      if (queued === undefined || busy < slots) return [[kind, { slots, busy, waiting: queued && 0 }]];
      // The queue also holds each running resource that has changed since its run began, and those wait for no slot.
      const listedAndRunning = running.filter((resource) => list?.createdMs.has(resourceKey(resource))).length;
      const notRunning = (list?.counts.get(kind) ?? Number.POSITIVE_INFINITY) - listedAndRunning;
      return [[kind, { slots, busy, waiting: Math.min(queued, notRunning) }]];
    }),
  );
}

function stepErrors(before: Workload, facts: Facts, kinds: string[], { scan, effects }: Context): Workload["errors"] {
  const after = new Map(before.errors);
  for (const { resource, outcome, cause } of facts.results) {
    // The operator counts no error for a run that reached no host.
    if (!resource || outcome === "successful" || cause === "unreachable" || after.size > MAX_KINDS) continue;
    after.set(kindKey(resource), addFailure(after.get(kindKey(resource)) ?? NO_ERRORS, scan.now));
  }
  // The failed runs of a long gap are forgotten, so the count starts again after any gap.
  if (facts.newReading?.problem)
    for (const [kind, errors] of after) after.set(kind, { ...errors, counted: undefined, pending: 0 });
  const metrics = facts.newReading?.metrics;
  const isSearched = facts.artifacts.searchedWallMs >= (before.countsReadWallMs ?? NEVER);
  for (const kind of metrics ? kinds : []) {
    const counted = metrics && controllerOf(metrics, kind)?.errors;
    if (counted === undefined) continue;
    const last = after.get(kind) ?? NO_ERRORS;
    const isSettled = isSearched && !facts.ending.some((resource) => kindKey(resource) === kind);
    const next = addReading(last, counted, isSettled, scan.now);
    after.set(kind, next);
    const errors = next.total - last.total;
    if (errors > 0 || last.counted === undefined) {
      const event = errors > 0 ? "operator_errors" : "kind_listed";
      effects.events.push({ event, ...parseKindKey(kind), errors, repeated: next.recent > errors });
    }
  }
  return after;
}
