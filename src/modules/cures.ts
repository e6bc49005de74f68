import type { Policy } from "../core/policy.ts";
import { CONFIRM_WITHIN_MS, confirmDelayMs, type Effects, NEVER, type Scan, seconds } from "../core/scan.ts";
import type { HangIdentity, HangOutcome, HangPlan, Phase, RunIdentity } from "../events/events.ts";
import type { Usage } from "../host/host.ts";
import { trafficMeasuredAt } from "./idle.ts";
import { graceLeftMs, isExcluded, labelOf, type Module, phaseOf } from "./module.ts";

// Takes each hung module from its record, through the signal, to its confirmed end.

/** A witness that was asked longer ago than this is asked again before the signal. */
const FRESH_MS = 15_000;
/** The record's task and usage figures may hold up the signal for this long. */
const DETAILS_WITHIN_MS = 1000;

/** It begins with the module's grace. */
export interface Cure {
  phase: Phase;
  /** Null if it could not be measured. */
  usage: Usage | null | undefined;
  /** The record as it was before the signal: by the outcome, the run is at its next task. */
  hang: { identity: HangIdentity; provenAt: number } | undefined;
  signalledAt: number | undefined;
  retryAt: number;
  /** Each is reported once. */
  outcomes: readonly HangOutcome[];
}

export type Cures = ReadonlyMap<string, Cure>;

/** The run that a module belongs to. `pending` while its task is being looked up. */
export type FindRun = (module: Module) => { identity: RunIdentity; pending: boolean } | undefined;

interface Context {
  scan: Scan;
  policy: Policy;
  effects: Effects;
}

export function stepCures(
  before: Cures,
  modules: ReadonlyMap<string, Module>,
  findRun: FindRun,
  context: Context,
): Cures {
  const after = new Map<string, Cure>();
  for (const [id, last] of before) {
    const cure = takeAnswers(last, id, context);
    if (modules.has(id)) after.set(id, cure);
    else close(cure, context);
  }
  for (const [id, module] of modules) {
    const inGrace = module.sample.watched && (module.verdict.state === "exiting" || module.verdict.state === "hung");
    if (inGrace) after.set(id, advance(startGrace(after.get(id), module, context), module, findRun, context));
    const cure = after.get(id);
    if (cure?.signalledAt !== undefined) after.set(id, confirm(cure, context.scan.now - cure.signalledAt, context));
  }
  return after;
}

export function planFor(module: Module, scan: Pick<Scan, "dryRun">, policy: Policy): HangPlan {
  return isExcluded(module, policy) ? "excluded" : scan.dryRun ? "dry_run" : "kill";
}

function takeAnswers(cure: Cure, id: string, { scan: { answers }, effects }: Context): Cure {
  const measured = answers.usage.has(id) ? { ...cure, usage: answers.usage.get(id) ?? null } : cure;
  const sent = answers.signals.get(id);
  if (!sent || sent.result === "sent") return measured;
  const unsent = { ...measured, signalledAt: undefined };
  return sent.result === "failed" ? report(unsent, "failed", effects, sent.error) : unsent;
}

function startGrace(cure: Cure | undefined, module: Module, { effects }: Context): Cure {
  const phase = phaseOf(module);
  if (cure?.phase === phase) return cure;
  effects.events.push({ event: "grace_started", module: labelOf(module), phase });
  return { usage: undefined, hang: undefined, signalledAt: undefined, retryAt: NEVER, outcomes: [], ...cure, phase };
}

function advance(cure: Cure, module: Module, findRun: FindRun, context: Context): Cure {
  const { scan, policy, effects } = context;
  const { sample, graces, hungAt } = module;
  if (hungAt === undefined) {
    effects.scanWithin(graceLeftMs(module));
    return cure;
  }
  const plan = planFor(module, scan, policy);
  const signalIsDue = plan === "kill" && cure.signalledAt === undefined && scan.now >= cure.retryAt;
  if (cure.hang && !signalIsDue) return cure;

  if (cure.usage === undefined) effects.requests.push({ kind: "usage", id: sample.id, pid: sample.pid });
  if (!askWitnessesAgain(module, Math.max(hungAt, scan.now - FRESH_MS), context)) return cure;
  const run = findRun(module);
  if ((cure.usage === undefined || run?.pending) && scan.now - hungAt < DETAILS_WITHIN_MS) {
    effects.scanWithin(hungAt + DETAILS_WITHIN_MS - scan.now);
    return cure;
  }
  const announced = cure.hang ? cure : announce(cure, module, run?.identity, plan, context);
  if (plan !== "kill") return report(announced, plan, effects);
  effects.actions.push({ kind: "kill", id: sample.id, pid: sample.pid, startMs: sample.startMs });
  return { ...announced, signalledAt: scan.now, retryAt: scan.now + graces.stillMs };
}

/** True once every witness that can be had has answered after `since`. */
function askWitnessesAgain({ sample, reading, idle }: Module, since: number, { scan, effects }: Context): boolean {
  const needsStack = scan.canReadStacks && (reading?.at ?? NEVER) <= since;
  const needsTraffic = ((idle && trafficMeasuredAt(idle, scan)) ?? Number.POSITIVE_INFINITY) <= since;
  if (needsStack) effects.requests.push({ kind: "stack", id: sample.id, pid: sample.pid, urgent: true });
  if (needsTraffic) effects.requests.push({ kind: "traffic", urgent: true });
  return !needsStack && !needsTraffic;
}

function announce(cure: Cure, module: Module, run: RunIdentity | undefined, action: HangPlan, context: Context): Cure {
  const { sample, evidence, quiet, graces } = module;
  const stack = module.reading?.stack;
  const identity = { module: labelOf(module), pid: sample.pid, phase: cure.phase, ...run, where: stack?.where };
  context.effects.events.push({
    event: "hang",
    ...identity,
    launch: evidence.launch,
    proof: evidence.stack === "exit" ? "stack" : "directory",
    kind: quiet.stillMs >= graces.stillMs ? "still" : "restless",
    payloadDirectory: evidence.payload.state,
    wchan: sample.vitals?.wchan ?? "",
    idleSeconds: seconds(quiet.idleMs),
    threads: sample.threads,
    ...cure.usage,
    action,
    stack: stack?.threads,
  });
  return { ...cure, hang: { identity, provenAt: context.scan.now - quiet.idleMs } };
}

function confirm(cure: Cure, sinceSignalMs: number, { effects }: Context): Cure {
  effects.scanWithin(confirmDelayMs(sinceSignalMs));
  return sinceSignalMs < CONFIRM_WITHIN_MS ? cure : report(cure, "failed", effects, "survived SIGKILL");
}

function close(cure: Cure, { scan, effects }: Context): void {
  if (!cure.hang) return;
  report(cure, cure.signalledAt === undefined ? "gone" : "killed", effects);
  effects.events.push({ event: "hang_over", durationSeconds: seconds(scan.now - cure.hang.provenAt) });
}

function report(cure: Cure, outcome: HangOutcome, effects: Effects, error?: string): Cure {
  if (!cure.hang || cure.outcomes.includes(outcome)) return cure;
  effects.events.push({ event: "hang_outcome", ...cure.hang.identity, outcome, error });
  return { ...cure, outcomes: [...cure.outcomes, outcome] };
}
