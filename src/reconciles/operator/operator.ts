import { kindKey, type Resource } from "../../ansible/resource.ts";
import type { CpuPeriods } from "../../linux/proc/cgroup.ts";
import { NEVER, type Scan } from "../../model/scan.ts";

/** The parent of a runner in the operator's directory layout, as one scan read it. */
export interface OperatorSample {
  id: string;
  pid: number;
  alive: boolean;
  /** The process is called ansible-operator. Any other parent may be a script that ends with its last run. */
  isAnsibleOperator: boolean;
  /** How many runs may go on at once, by `kindKey`. */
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
    diedAt: sample.alive ? undefined : (before?.diedAt ?? now),
    cpuReadings:
      sample.cpuPeriods && isReadingDue
        ? [...cpuReadings.slice(-1), { at: now, periods: sample.cpuPeriods }]
        : cpuReadings,
  };
}

/** The Kinds, by `kindKey`, of which no further run can start beside those that are `running`. */
export function findFullKinds(operators: Iterable<Operator>, running: readonly Resource[]): Set<string> {
  const slots = new Map([...operators].reverse().flatMap(({ sample }) => [...sample.slots]));
  const taken = new Map<string, number>();
  for (const kind of running.map(kindKey)) taken.set(kind, (taken.get(kind) ?? 0) + 1);
  return new Set([...taken].flatMap(([kind, count]) => (count >= (slots.get(kind) ?? 1) ? kind : [])));
}

/** The share of the scheduler's recent periods in which the operator's container hit its CPU limit. */
export function cpuThrottled({ sample, cpuReadings }: Operator): number | undefined {
  const [then, now] = [cpuReadings[0]?.periods, sample.cpuPeriods];
  if (!then || !now || now.all - then.all < MIN_PERIODS) return undefined;
  return Math.round((100 * (now.throttled - then.throttled)) / (now.all - then.all)) / 100;
}
