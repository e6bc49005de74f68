import type { AffectedRun, RunResult } from "../../model/events.ts";
import { type Effects, NEVER, type Scan } from "../../model/scan.ts";
import { type EndedRun, wasKilled } from "../runs/ended-runs.ts";
import { identify, type Run } from "../runs/run.ts";
import type { Operator } from "./operator.ts";

// Ties OOM kills and the operator's death to the runs that they hit. The kernel counts kills and names no victim.

/** A run that was hit fails within this time of the kill. */
const OOM_WINDOW_MS = 5000;
/** When the pod shuts down, the watchdog's own SIGTERM comes within this time of the operator's exit. */
const SHUTDOWN_MS = 3000;
/** A container's processes do not all die in the same instant. */
const SAME_MOMENT_MS = 500;

export interface OperatorState {
  operators: ReadonlyMap<string, Operator>;
  /** The ended runs whose outcome has not been logged yet, oldest first. */
  ended: readonly EndedRun[];
  /** The runs that lost a process at the time of an OOM kill, as they were before it, by id. */
  oomSuspects: ReadonlyMap<string, Run>;
}

/** An ended run whose cause is final, so that its outcome can be logged. */
export interface ClosedRun extends EndedRun {
  cause: RunResult["cause"];
  limitBytes?: number | undefined;
  diedWithOperator: boolean;
}

export function stepOomSuspects(
  { operators, ended, oomSuspects }: OperatorState,
  before: ReadonlyMap<string, Run>,
  after: ReadonlyMap<string, Run>,
  scan: Scan,
): OperatorState["oomSuspects"] {
  const isTracked = (id: string): boolean => after.has(id) || ended.some(({ run }) => run.sample.id === id);
  const kept = new Map([...oomSuspects].filter(([id]) => isTracked(id)));
  for (const [id, run] of before) {
    const lastOomAt = operators.get(run.sample.operatorId ?? "")?.lastOomAt ?? NEVER;
    // The cgroup's count of OOM kills rises just before the victim exits, which may be a scan later.
    const isJustAfterKill = scan.now - lastOomAt <= scan.sinceLastMs;
    const lostProcess = after.get(id)?.sample.lostProcess ?? true;
    if (isJustAfterKill && lostProcess && !kept.has(id)) kept.set(id, run);
  }
  return kept;
}

/** Logs OOM kills and operator deaths, and closes the ended runs whose cause can no longer change. */
export function closeEndedRuns(
  before: OperatorState,
  scan: Scan,
  effects: Effects,
): OperatorState & { closed: ClosedRun[] } {
  const { oomSuspects } = before;
  const operators = new Map(before.operators);
  const victims = new Map<EndedRun, ClosedRun>();
  const deferred: EndedRun[] = [];
  for (const [id, operator] of before.operators) {
    const ended = before.ended.filter(({ run }) => run.sample.operatorId === id);
    const deferral = findDeferral(operator, ended, scan.now);
    if (deferral) {
      deferred.push(...deferral.runs);
      effects.scanWithin(deferral.delayMs);
      continue;
    }
    const hasDied = operator.diedAt !== undefined;
    const oomKilled = findOomVictims(ended, operator, oomSuspects);
    const { limitBytes, isJobWorker } = operator.sample;
    const interrupted = ended.filter(
      ({ answer }) => hasDied && !isJobWorker && answer?.ending.outcome === "interrupted",
    );
    for (const end of interrupted) victims.set(end, { ...end, cause: "operator_died", diedWithOperator: true });
    for (const end of oomKilled)
      victims.set(end, { ...end, cause: "oom_kill", limitBytes, diedWithOperator: interrupted.includes(end) });
    const isSuspected = [...oomSuspects.values()].some(({ sample }) => sample.operatorId === id);
    const mayStillBlame = isSuspected || scan.now - operator.lastOomAt <= OOM_WINDOW_MS || ended.length > 0;
    const unblamedOomKills = mayStillBlame ? Math.max(0, operator.unblamedOomKills - oomKilled.length) : 0;
    const logged = emitOomKills(operator, describeHits(oomKilled, oomSuspects), scan.now, effects);
    operators.set(id, { ...logged, unblamedOomKills });
    emitDeath(operator, describeHits(interrupted, oomSuspects), effects);
    if (hasDied) operators.delete(id);
  }
  return { operators, oomSuspects, ...closeInOrder(before.ended, victims, deferred) };
}

/** The ended runs of an operator that cannot be judged yet, and when to scan again for them. */
function findDeferral(
  { diedAt, sample }: Operator,
  ended: EndedRun[],
  now: number,
): { runs: EndedRun[]; delayMs: number } | undefined {
  if (diedAt === undefined) {
    // The operator may be about to die along with a run that was just killed.
    const killed = ended.filter(wasKilled);
    return killed.some(({ at }) => now - at < SAME_MOMENT_MS) ? { runs: killed, delayMs: SAME_MOMENT_MS } : undefined;
  }
  // A job pod ends with its job, so there is no time to wait.
  if ((sample.isJobWorker || now - diedAt >= SHUTDOWN_MS) && ended.every(({ answer }) => answer)) return undefined;
  return { runs: ended, delayMs: Math.max(SAME_MOMENT_MS, diedAt + SHUTDOWN_MS - now) };
}

/** OOM kills are logged once a victim is known, or once none can turn up any more. */
function emitOomKills(operator: Operator, runs: AffectedRun[], now: number, effects: Effects): Operator {
  const { unloggedOomKills, diedAt, sample } = operator;
  if (!unloggedOomKills) return operator;
  if (runs.length === 0 && diedAt === undefined && now - unloggedOomKills.since < OOM_WINDOW_MS) return operator;
  const container = { limitBytes: sample.limitBytes, inJobPod: sample.isJobWorker || undefined };
  effects.events.push({ event: "oom_kill", kills: unloggedOomKills.kills, runs, ...container });
  return { ...operator, unloggedOomKills: undefined };
}

function emitDeath({ diedAt, lastOomAt, sample }: Operator, runs: AffectedRun[], effects: Effects): void {
  if (diedAt === undefined || (runs.length === 0 && !sample.isAnsibleOperator)) return;
  const cause = Math.abs(diedAt - lastOomAt) <= OOM_WINDOW_MS ? "oom_kill" : undefined;
  effects.events.push({ event: "operator_died", pid: sample.pid, runs, limitBytes: sample.limitBytes, cause });
}

/** Victims close at once. Other runs close in the order of their ends, so a resource's next run cannot overtake. */
function closeInOrder(
  ended: readonly EndedRun[],
  victims: ReadonlyMap<EndedRun, ClosedRun>,
  deferred: readonly EndedRun[],
): { ended: EndedRun[]; closed: ClosedRun[] } {
  const firstOpen = ended.findIndex((end) => !end.answer || deferred.includes(end));
  const open = firstOpen < 0 ? [] : ended.slice(firstOpen).filter((end) => !victims.has(end));
  const closed = ended
    .filter((end) => !open.includes(end))
    .map((end) => victims.get(end) ?? { ...end, cause: end.answer?.ending.cause, diedWithOperator: false });
  return { ended: open, closed };
}

/** The runs that ended with a killed process, and that an OOM kill has hit. Someone else may have killed the others. */
function findOomVictims(ended: EndedRun[], operator: Operator, oomSuspects: OperatorState["oomSuspects"]): EndedRun[] {
  const { lastOomAt, unblamedOomKills, diedAt, sample } = operator;
  const isNearKill = ({ at }: EndedRun): boolean => Math.abs(at - lastOomAt) <= OOM_WINDOW_MS;
  const isSuspect = ({ run }: EndedRun): boolean => oomSuspects.has(run.sample.id);
  // A job keeps no events that would name a killed process, but it has its container to itself.
  if (sample.isJobWorker) return ended.filter((end) => failedInTaskOf(end, lastOomAt));
  const killed = ended.filter(wasKilled);
  if (diedAt !== undefined) return killed.filter((end) => isSuspect(end) || isNearKill(end));
  // A playbook can go on for long after it has lost a module, as in an `always` block, but not after losing a worker.
  const suspects = killed.filter(
    (end) => isSuspect(end) && (isNearKill(end) || end.answer?.ending.cause === "process_killed"),
  );
  // A process can start and die between two scans, but only the kills that no suspect accounts for can have hit one.
  const suspected = [...oomSuspects.values()].filter((run) => run.sample.operatorId === sample.id).length;
  const unseen = killed.filter((end) => !isSuspect(end) && isNearKill(end));
  return [...suspects.slice(0, unblamedOomKills), ...unseen.slice(0, Math.max(0, unblamedOomKills - suspected))];
}

/** Whether a run failed, and started no further worker after the OOM kill at `oomAt`, or did so only at its very end. */
function failedInTaskOf({ run, at, wallMs, answer, wasAborted }: EndedRun, oomAt: number): boolean {
  const hasFailed = !wasAborted && ["failed", "interrupted"].includes(answer?.ending.outcome ?? "");
  return hasFailed && (at - oomAt <= OOM_WINDOW_MS || run.sample.workerStartWallMs <= wallMs - (at - oomAt));
}

function describeHits(ended: readonly EndedRun[], oomSuspects: OperatorState["oomSuspects"]): AffectedRun[] {
  return ended.map(({ run, answer }) => {
    const { sample, usage } = oomSuspects.get(run.sample.id) ?? run;
    const memory = { memoryBytes: sample.memoryBytes, peakMemoryBytes: usage.peakMemoryBytes };
    return { ...identify(run), ...memory, uid: run.facts?.uid ?? answer?.facts?.uid, task: answer?.ending.task };
  });
}
