import type { CpuPeriods } from "../../linux/proc/cgroup.ts";
import { NEVER, type Scan } from "../../model/scan.ts";

/**
 * The process that stands for the container in which runs take place: an ansible-operator, any other parent of a runner
 * in the operator's directory layout, or the worker of a job pod.
 */
export interface OperatorSample {
  id: string;
  pid: number;
  alive: boolean;
  /** The process is called ansible-operator. Any other parent may be a script that ends with its last run. */
  isAnsibleOperator: boolean;
  /** The process is `ansible-runner worker`. Only its cgroup matters, and it is never reported as an operator. */
  isJobWorker: boolean;
  startedWallMs: number;
  /** The CPU time of its children that have ended. */
  childCpuMs: number;
  /** From WATCH_NAMESPACE. Empty for all namespaces, and undefined where the variable cannot be read. */
  namespaces: readonly string[] | undefined;
  /** How many runs its settings allow at once, by `kindKey`. */
  slots: ReadonlyMap<string, number>;
  /** The last three come from the operator's cgroup, and are undefined where that cannot be read. */
  oomKills: number | undefined;
  limitBytes: number | undefined;
  cpuPeriods: CpuPeriods | undefined;
}

export interface Operator {
  sample: OperatorSample;
  /** The last count that could be read: the cgroup goes with the container. */
  oomKills: number | undefined;
  lastOomAt: number;
  /** The OOM kills that have not been logged yet. */
  unloggedOomKills: { kills: number; since: number } | undefined;
  /** How many OOM kills no run has been blamed for yet. One kill hits one run at most. */
  unblamedOomKills: number;
  diedAt: number | undefined;
  /** Two earlier readings, of which the older is the start of the span for `cpuThrottled`. */
  cpuReadings: readonly { at: number; periods: CpuPeriods }[];
}

const THROTTLE_SPAN_MS = 30_000;
const MIN_PERIODS = 2;

export function stepOperator(before: Operator | undefined, sample: OperatorSample, { now }: Scan): Operator {
  const oomKills = sample.oomKills ?? before?.oomKills;
  const kills = (oomKills ?? 0) - (before?.oomKills ?? oomKills ?? 0);
  const unloggedOomKills = before?.unloggedOomKills;
  const cpuReadings = before?.cpuReadings ?? [];
  const isReadingDue = now - (cpuReadings.at(-1)?.at ?? NEVER) >= THROTTLE_SPAN_MS;
  return {
    sample,
    oomKills,
    lastOomAt: kills > 0 ? now : (before?.lastOomAt ?? NEVER),
    unloggedOomKills:
      kills > 0
        ? { kills: kills + (unloggedOomKills?.kills ?? 0), since: unloggedOomKills?.since ?? now }
        : unloggedOomKills,
    unblamedOomKills: kills + (before?.unblamedOomKills ?? 0),
    diedAt: sample.alive ? undefined : (before?.diedAt ?? now),
    cpuReadings:
      sample.cpuPeriods && isReadingDue
        ? [...cpuReadings.slice(-1), { at: now, periods: sample.cpuPeriods }]
        : cpuReadings,
  };
}

/** The running operator. A pod has only one, but on a host there may be several. */
export function mainOperator(operators: ReadonlyMap<string, Operator>): Operator | undefined {
  return pickMain([...operators.values()], ({ sample }) => sample);
}

export function pickMain<T>(all: readonly T[], sampleOf: (one: T) => OperatorSample): T | undefined {
  const alive = all.filter((one) => sampleOf(one).alive && !sampleOf(one).isJobWorker);
  return alive.find((one) => sampleOf(one).isAnsibleOperator) ?? alive[0];
}

/** Since when an ansible-operator that was seen has been gone. Undefined while one runs. */
export function stepDownSince(
  before: number | undefined,
  samples: OperatorSample[],
  { wallMs }: Scan,
): number | undefined {
  const named = samples.filter(({ isAnsibleOperator }) => isAnsibleOperator);
  if (named.some(({ alive }) => alive)) return undefined;
  return before ?? (named.length > 0 ? wallMs : undefined);
}

/** The share of the scheduler's recent periods in which the operator's container hit its CPU limit. */
export function cpuThrottled({ sample, cpuReadings }: Operator): number | undefined {
  const [then, now] = [cpuReadings[0]?.periods, sample.cpuPeriods];
  if (!then || !now || now.all - then.all < MIN_PERIODS) return undefined;
  return Math.round((100 * (now.throttled - then.throttled)) / (now.all - then.all)) / 100;
}
