import type { Usage } from "../linux/host.ts";
import type { Hang, HangIdentity, HangOutcome, Phase, Proof, RunIdentity } from "../model/events.ts";
import { CONFIRM_WITHIN_MS, confirmDelayMs, type Effects, NEVER, type Scan, seconds } from "../model/scan.ts";
import { trafficMeasuredAt } from "./idle.ts";
import { labelOf, type Module, type Modules, phaseOf } from "./module.ts";
import { type Decision, stackProvesExit } from "./rule.ts";

// Takes each hung module from its record, through the signal, to its confirmed end.

/** The record's task and usage figures may hold up the signal for this long. */
const DETAILS_WITHIN_MS = 1000;
/** How soon to try again when the last reading withheld the signal. */
const RETRY_MS = 1000;

/** A cure begins with the module's grace period. */
export interface Cure {
  phase: Phase;
  /** Null if the module's usage could not be measured. */
  usage?: Usage | null;
  /** Since when a record, or a signal, has been due. */
  dueAt?: number;
  /** The last record that was logged. The outcome repeats its identity, as the run is at its next task by then. */
  logged?: HangSummary;
  /** The record that goes out with the signal, if the last reading allows the signal. */
  proposed?: HangSummary;
  signalledAt?: number;
  retryAt: number;
  /** The outcomes reported so far, so that none is reported twice. */
  outcomes: readonly HangOutcome[];
}

interface HangSummary {
  identity: HangIdentity;
  provenAt: number;
}

export type Cures = ReadonlyMap<string, Cure>;

/** The run that a module belongs to. `pending` while its task is being looked up. */
export type FindRun = (module: Module) => { identity: RunIdentity; pending: boolean } | undefined;

type Hung = Extract<Decision, { gate: "hung" }>;

/** Why a module is ended. A command needs no grace period, so it gives no `kind`. */
type Grounds = Pick<Hung, "plan"> & Partial<Hung> & Pick<Hang, "proof">;

interface Context {
  scan: Scan;
  effects: Effects;
  findRun: FindRun;
}

export function stepCures(before: Cures, modules: Modules, context: Context): Cures {
  const after = new Map<string, Cure>();
  for (const [id, last] of before) {
    const cure = applyAnswers(last, id, context);
    if (modules.has(id)) after.set(id, cure);
    else reportEnd(cure, context);
  }
  for (const [id, module] of modules) {
    const { announcedCures } = context.scan.answers;
    const cure = announcedCures.has(id)
      ? recordCommand(after.get(id), module, announcedCures.get(id), context)
      : advance(after.get(id), module, context);
    if (cure) after.set(id, checkSurvival(cure, context));
  }
  return after;
}

/** Whether a hung module's next record is still to be made. */
export function awaitsRecord(cure: Cure | undefined): boolean {
  return cure?.logged === undefined || cure.dueAt !== undefined;
}

function applyAnswers(before: Cure, id: string, { scan: { answers, now }, effects }: Context): Cure {
  const cure = answers.usage.has(id) ? { ...before, usage: answers.usage.get(id) ?? null } : before;
  const sent = answers.signals.get(id);
  if (!sent) return cure;
  if (sent.result === "withheld") return { ...cure, signalledAt: undefined, retryAt: now + RETRY_MS };
  if (sent.result === "sent") return { ...cure, logged: cure.proposed };
  const unsent = { ...cure, logged: cure.proposed, signalledAt: undefined };
  return sent.result === "failed" ? reportOutcome(unsent, "failed", effects, sent.error) : unsent;
}

function advance(before: Cure | undefined, module: Module, context: Context): Cure | undefined {
  const { decision } = module;
  if (decision.gate === "hung") return cureHung(startGrace(before, module, context), module, decision, context);
  if (decision.gate !== "grace") return before && { ...before, dueAt: undefined };
  context.effects.scanWithin(decision.leftMs);
  return { ...startGrace(before, module, context), dueAt: undefined };
}

function startGrace(cure: Cure | undefined, module: Module, { effects }: Context): Cure {
  const phase = phaseOf(module);
  if (cure?.phase === phase) return cure;
  effects.events.push({ event: "grace_started", module: labelOf(module), phase });
  return { retryAt: NEVER, outcomes: [], ...cure, phase };
}

function cureHung(cure: Cure, module: Module, hung: Hung, context: Context): Cure {
  const { scan, effects } = context;
  const isDue = hung.plan === "kill" ? cure.signalledAt === undefined && scan.now >= cure.retryAt : !cure.logged;
  if (!isDue) return { ...cure, dueAt: undefined };
  const dueAt = cure.dueAt ?? scan.now;
  const run = context.findRun(module);
  if (!hasFreshAnswers(cure, module, dueAt, run?.pending === true, context)) return { ...cure, dueAt };

  const summary = summarize(cure, module, { by: "sidecar" }, context);
  const proof = stackProvesExit(module.evidence) ? "stack" : "directory";
  const record = toRecord(summary.identity, cure, module, { ...hung, proof });
  if (hung.plan !== "kill") {
    effects.events.push(record);
    return reportOutcome({ ...cure, dueAt: undefined, logged: summary }, hung.plan, effects);
  }
  effects.actions.push({ kind: "kill", id: module.sample.id, record });
  const retryAt = scan.now + module.graces.stillMs;
  return { ...cure, dueAt: undefined, proposed: summary, signalledAt: scan.now, retryAt };
}

/** Logs the kill that the `cure` command has announced, and waits for the module's end as after the sidecar's own. */
function recordCommand(before: Cure | undefined, module: Module, proof: Proof | undefined, context: Context): Cure {
  const { scan, effects } = context;
  const cure = { retryAt: NEVER, outcomes: [], ...before, phase: phaseOf(module) };
  const logged = summarize(cure, module, proof ? { by: "command" } : { by: "command", forced: true }, context);
  effects.events.push(toRecord(logged.identity, cure, module, { plan: "kill", proof }));
  return { ...cure, dueAt: undefined, logged, signalledAt: scan.now };
}

function summarize(cure: Cure, module: Module, actor: Pick<Hang, "by" | "forced">, context: Context): HangSummary {
  const { sample, reading, evidence } = module;
  const about = { module: labelOf(module), pid: sample.pid, phase: cure.phase, where: reading?.stack?.where };
  return {
    identity: { ...about, ...context.findRun(module)?.identity, ...actor },
    provenAt: cure.logged?.provenAt ?? context.scan.now - evidence.idleMs,
  };
}

/** Asks py-spy and then ss again, so that neither answer is older than the decision. True once both have answered. */
function hasFreshAnswers(cure: Cure, module: Module, dueAt: number, lacksTask: boolean, context: Context): boolean {
  const { scan, effects } = context;
  const { sample, reading, idle } = module;
  const stackAt = reading?.attemptedAt ?? NEVER;
  const needsStack = scan.canReadStacks && stackAt <= dueAt;
  const awaitsDetails = (cure.usage === undefined || lacksTask) && scan.now - dueAt < DETAILS_WITHIN_MS;
  if (cure.usage === undefined) effects.requests.push({ kind: "usage", id: sample.id, pid: sample.pid });
  if (needsStack) effects.requests.push({ kind: "stack", id: sample.id, pid: sample.pid, urgent: true });
  if (awaitsDetails) effects.scanWithin(dueAt + DETAILS_WITHIN_MS - scan.now);
  if (needsStack || awaitsDetails) return false;

  // Traffic changes faster than any other evidence, so the answer from ss must have come with this very scan.
  const trafficAt = idle && trafficMeasuredAt(idle, scan);
  const needsTraffic = trafficAt !== undefined && (trafficAt < scan.now || trafficAt <= dueAt);
  if (needsTraffic) effects.requests.push({ kind: "traffic", urgent: true });
  return !needsTraffic;
}

function toRecord(identity: HangIdentity, cure: Cure, { sample, evidence, reading }: Module, hung: Grounds): Hang {
  return {
    event: "hang",
    ...identity,
    repeated: cure.logged !== undefined,
    launch: evidence.launch,
    proof: hung.proof,
    resultWritten: evidence.stdout === "written",
    payloadDirectory: evidence.payload,
    kind: hung.kind,
    pending: hung.pending,
    wchan: sample.counters?.wchan ?? "",
    idleSeconds: seconds(evidence.idleMs),
    threads: sample.threads,
    ...cure.usage,
    action: hung.plan,
    stack: reading?.stack?.threads,
  };
}

function checkSurvival(cure: Cure, { scan, effects }: Context): Cure {
  if (cure.signalledAt === undefined) return cure;
  const sinceSignalMs = scan.now - cure.signalledAt;
  effects.scanWithin(confirmDelayMs(sinceSignalMs));
  if (sinceSignalMs < CONFIRM_WITHIN_MS) return cure;
  // A command may have been interrupted before its signal, so the sidecar takes the module up again.
  const signalledAt = cure.logged?.identity.by === "command" ? undefined : cure.signalledAt;
  return reportOutcome({ ...cure, signalledAt }, "failed", effects, "survived SIGKILL");
}

function reportEnd(cure: Cure, { scan, effects }: Context): void {
  if (!cure.logged) return;
  reportOutcome(cure, cure.signalledAt === undefined ? "gone" : "killed", effects);
  if (cure.logged.identity.forced) return;
  effects.events.push({ event: "hang_over", durationSeconds: seconds(scan.now - cure.logged.provenAt) });
}

function reportOutcome(cure: Cure, outcome: HangOutcome, effects: Effects, error?: string): Cure {
  if (!cure.logged || cure.outcomes.includes(outcome)) return cure;
  effects.events.push({ event: "hang_outcome", ...cure.logged.identity, outcome, error });
  return { ...cure, outcomes: [...cure.outcomes, outcome] };
}
