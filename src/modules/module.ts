import { type Graces, gracesFor, type Policy } from "../core/policy.ts";
import type { Scan } from "../core/scan.ts";
import type { Phase } from "../events/events.ts";
import type { Stack } from "../python/stack.ts";
import { type Claim, hasLostItsOwn, judgePayload } from "./claim.ts";
import type { Directories } from "./directories.ts";
import { type Idle, recentWork, stepIdle } from "./idle.ts";
import { type Evidence, findDoubt, judge, type Quiet, type Verdict } from "./rule.ts";
import type { ModuleSample } from "./sample.ts";
import type { Signs } from "./signs.ts";

/** One wake-up may be the end of its result; it takes two to be restless. */
const RESTLESS_WAKE_UPS = 2;

/** All that is known of one module, as of the last scan. */
export interface Module {
  sample: ModuleSample;
  signs: Signs;
  claim: Claim | undefined;
  reading: StackReading | undefined;
  /** A stack has shown it at work, and one has shown it to be a module. Both stay true. */
  seenWorking: boolean;
  seenAsModule: boolean;
  idle: Idle | undefined;
  graces: Graces;
  evidence: Evidence;
  quiet: Quiet;
  verdict: Verdict;
  /** Since when it is proven finished, and since when hung. */
  finishedAt: number | undefined;
  hungAt: number | undefined;
}

/** The last try to read its stack. */
export interface StackReading {
  scan: number;
  at: number;
  stack: Stack | undefined;
  /** Its payload was gone by then. */
  afterPayload: boolean;
}

export function stepModule(
  before: Module | undefined,
  { sample, signs, claim }: Pick<Module, "sample" | "signs" | "claim">,
  directories: Directories,
  scan: Scan,
  policy: Policy,
): Module {
  const payload = judgePayload(claim, sample, signs, directories);
  const reading = stepReading(before?.reading, sample.id, signs, payload.state === "gone", scan);
  const seenWorking = before?.seenWorking === true || reading?.stack?.shows === "work";
  const seenAsModule = before?.seenAsModule === true || reading?.stack?.ofModule === true;
  const stack = witness(reading, signs);
  // With no stack, the payload says this itself.
  const lostItsOwn = stack === "exit" && hasLostItsOwn(claim, signs, directories);
  const evidence: Evidence = {
    unreadable: sample.unreadable,
    launch: sample.launch,
    isWrapper: sample.isWrapper ?? (sample.name === undefined && seenAsModule ? true : undefined),
    stack,
    payload,
    resultMissing: lostItsOwn || ((seenWorking || signs.seenStarting) && signs.outputScan === 0),
    work: undefined,
  };
  const finished = findDoubt(evidence) === undefined;
  const idle = finished && sample.family ? stepIdle(before?.idle, sample.family, signs.onFutex, scan) : undefined;
  const graces = before?.graces ?? gracesFor(policy, sample.name);
  evidence.work = idle && recentWork(idle, scan.now, Math.min(graces.stillMs, graces.restlessMs) / 2);
  const quiet = {
    idleMs: Math.max(0, scan.now - (idle?.idleSince ?? scan.now)),
    stillMs: Math.max(0, scan.now - (idle?.stillSince ?? scan.now)),
    restless: idle !== undefined && (!signs.onFutex || idle.wakeUps >= RESTLESS_WAKE_UPS),
  };
  // So short a look cannot prove a hang, whatever the grace period.
  const verdict = judge(evidence, policy.oneLook ? { ...quiet, idleMs: 0, stillMs: 0 } : quiet, graces);
  return {
    sample,
    signs,
    claim,
    reading,
    seenWorking,
    seenAsModule,
    idle,
    graces,
    evidence,
    quiet,
    verdict,
    finishedAt: finished ? (before?.finishedAt ?? scan.now) : undefined,
    hungAt: verdict.state === "hung" ? (before?.hungAt ?? scan.now) : undefined,
  };
}

function stepReading(
  before: StackReading | undefined,
  id: string,
  signs: Signs,
  afterPayload: boolean,
  scan: Scan,
): StackReading | undefined {
  if (!scan.answers.stacks.has(id)) return before;
  const stack = scan.answers.stacks.get(id);
  // A failed read does not undo one that showed work, until the module has run and given output.
  if (!stack && before && witness(before, signs) === "work") return { ...before, at: scan.now, afterPayload };
  return { scan: scan.number, at: scan.now, stack, afterPayload };
}

/** An exit cannot be undone. Work can end, but not without output. */
function witness(reading: StackReading | undefined, signs: Signs): Stack["shows"] {
  const shows = reading?.stack?.shows ?? "nothing";
  return shows === "work" && reading && signs.outputScan >= reading.scan && signs.ranScan >= reading.scan
    ? "nothing"
    : shows;
}

/** Until the first of its two grace periods ends, if nothing changes. */
export function graceLeftMs({ quiet, graces }: Module): number {
  return Math.min(graces.stillMs - quiet.stillMs, graces.restlessMs - quiet.idleMs);
}

/** Whether a scan this long after the last can find it hung. Observed time never runs ahead; twice is a margin. */
export function mayEndGrace(module: Module, elapsedMs: number): boolean {
  return 2 * elapsedMs >= graceLeftMs(module);
}

/** A Python that a plugin started is followed too, but is no module until there is evidence. */
export function isModule({ sample, evidence }: Module): boolean {
  return sample.watched && (sample.looksLikeModule || evidence.isWrapper === true);
}

export function labelOf({ sample }: Module): string {
  return sample.name ?? "unknown";
}

export function phaseOf({ sample }: Module): Phase {
  return sample.catchesSigint ? "shutdown" : "finalization";
}

export function isExcluded({ sample: { name } }: Module, policy: Policy): boolean {
  // A module of unknown name may be one of those.
  return policy.excludeModules.some((excluded) => name === undefined || excluded === name.toLowerCase());
}
