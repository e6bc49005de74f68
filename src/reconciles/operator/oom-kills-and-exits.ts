import type { RunHit, RunResult } from "../../model/events.ts";
import type { Effects, Scan } from "../../model/scan.ts";
import { type EndedRun, wasKilled } from "../runs/ended-runs.ts";
import { identify, type Run } from "../runs/run.ts";
import type { Operator } from "./operator.ts";

// Ties OOM kills and the operator's death to the runs that they hit. The kernel counts kills and names no victim.

/** A run that was hit fails within this time of the kill. */
const OOM_WINDOW_MS = 5000;
/** When the pod shuts down, our own SIGTERM comes within this time of the operator's end. */
const SHUTDOWN_MS = 3000;
/** A container's processes do not all die in the same instant. */
const SAME_MOMENT_MS = 500;

export interface OperatorState {
  operators: ReadonlyMap<string, Operator>;
  /** Those whose outcome is still to be told, oldest first. */
  ended: readonly EndedRun[];
  /** The runs that lost a process as the kernel killed one, as they were before, by id. */
  suspects: ReadonlyMap<string, Run>;
}

export interface ClosedRun extends EndedRun {
  cause: RunResult["cause"];
  /** It went down with the operator. */
  cutOff: boolean;
}

export function noteSuspects(
  { operators, ended, suspects }: OperatorState,
  before: ReadonlyMap<string, Run>,
  after: ReadonlyMap<string, Run>,
  scan: Scan,
): OperatorState["suspects"] {
  const isOpen = (id: string): boolean => after.has(id) || ended.some(({ run }) => run.sample.id === id);
  const kept = new Map([...suspects].filter(([id]) => isOpen(id)));
  for (const [id, run] of before) {
    const now = after.get(id)?.sample;
    const lastOomAt = operators.get(run.sample.operatorId ?? "")?.lastOomAt;
    // The count rises just before the victim goes, which may be a scan later.
    if (lastOomAt === undefined || scan.now - lastOomAt > scan.sinceLastMs || now?.lostProcess === false) continue;
    if (!kept.has(id)) kept.set(id, run);
  }
  return kept;
}

/** Tells of OOM kills and deaths, and lets go of the ended runs that nothing more is to be learnt of. */
export function settle(before: OperatorState, scan: Scan, effects: Effects): OperatorState & { closed: ClosedRun[] } {
  const operators = new Map(before.operators);
  const closed = new Map<EndedRun, ClosedRun>();
  const held = new Set<EndedRun>();
  for (const [id, operator] of before.operators) {
    const own = before.ended.filter(({ run }) => run.sample.operatorId === id);
    const hit = own.filter((one) => wasKilled(one) && isOomVictim(one, operator, before.suspects));
    const { unreported, diedAt } = operator;
    if (diedAt !== undefined && (scan.now - diedAt < SHUTDOWN_MS || own.some(({ answer }) => !answer))) {
      for (const one of own) held.add(one);
      effects.scanWithin(Math.max(SAME_MOMENT_MS, diedAt + SHUTDOWN_MS - scan.now));
      continue;
    }
    const isYoung = (one: EndedRun): boolean => wasKilled(one) && scan.now - one.at < SAME_MOMENT_MS;
    if (diedAt === undefined && own.some(isYoung)) {
      for (const one of own.filter(wasKilled)) held.add(one);
      effects.scanWithin(SAME_MOMENT_MS);
      continue;
    }
    if (unreported && (hit.length > 0 || diedAt !== undefined || scan.now - unreported.since >= OOM_WINDOW_MS)) {
      const runs = hit.map((one) => describeHit(one, before));
      effects.events.push({ event: "oom_kill", kills: unreported.kills, runs, limitBytes: operator.sample.limitBytes });
      operators.set(id, { ...operator, unreported: undefined });
    }
    const cutOff = diedAt === undefined ? [] : own.filter(({ answer }) => answer?.ending.outcome === "interrupted");
    for (const one of new Set([...hit, ...cutOff])) {
      closed.set(one, {
        ...one,
        cause: hit.includes(one) ? "oom_kill" : "operator_died",
        cutOff: cutOff.includes(one),
      });
    }
    if (diedAt === undefined) continue;
    operators.delete(id);
    if (cutOff.length === 0 && !operator.sample.named) continue;
    effects.events.push({
      event: "operator_died",
      pid: operator.sample.pid,
      runs: cutOff.map((one) => describeHit(one, before)),
      limitBytes: operator.sample.limitBytes,
      cause: Math.abs(diedAt - operator.lastOomAt) <= OOM_WINDOW_MS ? "oom_kill" : undefined,
    });
  }
  // In the order of their ends, so that a resource's next run cannot overtake.
  const firstOpen = before.ended.findIndex((one) => !one.answer || held.has(one));
  const isDone = (one: EndedRun, index: number): boolean => closed.has(one) || firstOpen < 0 || index < firstOpen;
  return {
    operators,
    suspects: before.suspects,
    ended: before.ended.filter((one, index) => !isDone(one, index)),
    closed: before.ended
      .filter(isDone)
      .map((one) => closed.get(one) ?? { ...one, cause: one.answer?.ending.cause, cutOff: false }),
  };
}

function isOomVictim(one: EndedRun, { lastOomAt }: Operator, suspects: OperatorState["suspects"]): boolean {
  return suspects.has(one.run.sample.id) || Math.abs(one.at - lastOomAt) <= OOM_WINDOW_MS;
}

function describeHit({ run, answer }: EndedRun, { suspects }: OperatorState): RunHit {
  const { sample, usage } = suspects.get(run.sample.id) ?? run;
  const memory = { memoryBytes: sample.memoryBytes, peakMemoryBytes: usage.peakMemoryBytes };
  return { ...identify(run), ...memory, uid: run.uid ?? answer?.facts?.uid, task: answer?.ending.task };
}
