import type { Ending, ResourceFacts, Task, TaskState } from "../ansible/artifacts/types.ts";
import type { Stack } from "../ansible/python/stack.ts";
import type { Usage } from "../linux/host.ts";
import type { SignalResult } from "../linux/signal.ts";
import type { Traffic } from "../linux/ss.ts";
import type { Hang, WatchdogEvent } from "./events.ts";

// What every step is told of a scan, and what it may ask for. Processes and runs go by id: pid and start time.

export interface Scan {
  /** Counts up from 1. */
  number: number;
  /** Observed time: monotonic, with the gaps in scanning left out. */
  now: number;
  /** When its reads were done. A scan can be slow, so a period that ends in a signal starts here and not at `now`. */
  readBy: number;
  sinceLastMs: number;
  wallMs: number;
  dryRun: boolean;
  /** Someone is looking, so every run's task and wait are wanted. */
  inDetail: boolean;
  canReadStacks: boolean;
  canMeasureTraffic: boolean;
  answers: Answers;
}

/** A look that is too slow for a scan. A step repeats its request at every scan until the answer has come. */
export type Request =
  | { kind: "stack"; id: string; pid: number; urgent?: true }
  | { kind: "usage"; id: string; pid: number }
  | { kind: "traffic"; urgent?: true }
  | { kind: "socketPeers"; urgent: true }
  | { kind: "taskState"; id: string; previous: TaskState | undefined; withFacts: boolean }
  | { kind: "ending"; id: string; withFacts: boolean }
  | { kind: "changes"; id: string; jobs: readonly string[] };

/** `withheld` if the last reading before the signal spoke against it. */
export type KillResult = SignalResult | { result: "withheld" };

/** What has come back since the last scan. A key with no value is a look that failed. */
export interface Answers {
  stacks: Map<string, Stack | undefined>;
  usage: Map<string, Usage | undefined>;
  traffic: Map<string, Traffic> | undefined;
  socketPeers: Map<string, string> | undefined;
  taskStates: Map<string, { taskState: TaskState | undefined; facts: ResourceFacts | undefined }>;
  endings: Map<string, { ending: Ending; facts: ResourceFacts | undefined }>;
  changes: Map<string, Task[]>;
  signals: Map<string, KillResult>;
  /** The pids of an aborted run that were still there to be signalled. */
  survivors: Map<string, number[]>;
}

export function noAnswers(): Answers {
  return {
    stacks: new Map(),
    usage: new Map(),
    traffic: undefined,
    socketPeers: undefined,
    taskStates: new Map(),
    endings: new Map(),
    changes: new Map(),
    signals: new Map(),
    survivors: new Map(),
  };
}

export type Action = { kind: "kill"; id: string; record: Hang } | { kind: "abort"; id: string };

/** All that the steps of one scan want done. They only ever add to it. */
export class Effects {
  readonly events: WatchdogEvent[] = [];
  readonly requests: Request[] = [];
  readonly actions: Action[] = [];
  nextScanInMs = Number.POSITIVE_INFINITY;

  scanWithin(ms: number): void {
    this.nextScanInMs = Math.min(this.nextScanInMs, Math.max(0, ms));
  }
}

export const NEVER = Number.NEGATIVE_INFINITY;

/** A process that is still there this long after SIGKILL has survived it. */
export const CONFIRM_WITHIN_MS = 5000;

/** When to look again after a signal: soon at first, then less and less often. */
export function confirmDelayMs(sinceSignalMs: number): number {
  return sinceSignalMs < CONFIRM_WITHIN_MS ? Math.max(25, sinceSignalMs) : Number.POSITIVE_INFINITY;
}

export function seconds(ms: number): number {
  return Math.round(ms) / 1000;
}
