import type { Ending, MissedRun, ResourceMetadata, Task, TaskState } from "../ansible/artifacts/types.ts";
import type { Stack } from "../ansible/python/stack.ts";
import type { Usage } from "../linux/host.ts";
import type { SignalResult } from "../linux/signal.ts";
import type { Traffic } from "../linux/ss.ts";
import type { Hang, Proof, WatchdogEvent } from "./events.ts";

// What a scan gives the code that decides, and what that code may ask for. An `id` is a pid and a start time.

export interface Scan {
  /** Counts up from 1. */
  number: number;
  /** Observed time: monotonic, with the gaps in scanning left out. */
  now: number;
  /** When the scan's reads ended. A scan can be slow, so a period that ends in a signal starts here, not at `now`. */
  readsEndedAt: number;
  sinceLastMs: number;
  wallMs: number;
  dryRun: boolean;
  /** A user is asking, as through `ps` or /status, so every run's task and wait are wanted. */
  inDetail: boolean;
  canReadStacks: boolean;
  canMeasureTraffic: boolean;
  answers: Answers;
}

/**
 * A read that is too slow for a scan. The request is repeated at every scan until its answer has come.
 * An `urgent` request goes ahead of the others. The answer to a `routine` one waits for the next regular scan.
 */
export type Request =
  | { kind: "stack"; id: string; pid: number; urgent?: boolean }
  | { kind: "usage"; id: string; pid: number }
  | { kind: "traffic"; urgent?: boolean }
  | { kind: "socketPeers"; urgent: true }
  | {
      kind: "taskState";
      id: string;
      withFacts: boolean;
      /** Asks whether a task has failed after the event with this counter. */
      failedSince: number | undefined;
      routine: boolean;
    }
  | { kind: "ending"; id: string; startedWallMs: number }
  | { kind: "missedRuns" }
  /** `id` is a run's, or else a `resourceKey`. */
  | { kind: "changes"; id: string; jobs: readonly string[] };

/** `withheld` means that the last check before the signal no longer allowed the kill. */
export type KillResult = SignalResult | { result: "withheld" };

/** The results that have arrived since the last scan. A key whose value is undefined stands for a failed read. */
export class Answers {
  stacks = new Map<string, Stack | undefined>();
  usage = new Map<string, Usage | undefined>();
  /** By the inodes that `ss` was asked for. */
  traffic: Map<string, Traffic | undefined> | undefined = undefined;
  socketPeers: Map<string, string | undefined> | undefined = undefined;
  taskStates = new Map<
    string,
    { taskState: TaskState | undefined; hasFailed?: boolean; facts: ResourceMetadata | undefined }
  >();
  endings = new Map<string, { ending: Ending; facts: ResourceMetadata | undefined }>();
  changes = new Map<string, Task[]>();
  signals = new Map<string, KillResult>();
  /** The pids of an aborted run that were still there to be signalled. */
  survivors = new Map<string, number[]>();
  /** Runs that no scan saw. `hasSearched` says that the artifacts of every resource were searched for them. */
  missedRuns: MissedRun[] = [];
  hasSearched = false;
  /** The runs and modules that a command is about to end. A module without proof is ended by --force. */
  announcedAborts: string[] = [];
  announcedCures = new Map<string, Proof | undefined>();
}

export type Action = { kind: "kill"; id: string; record: Hang } | { kind: "abort"; id: string };

/** Collects what one scan has decided to emit, read and do. Entries are only ever added. */
export class Effects {
  readonly events: WatchdogEvent[] = [];
  readonly requests: Request[] = [];
  readonly actions: Action[] = [];
  nextScanInMs = Number.POSITIVE_INFINITY;

  scanWithin(ms: number): void {
    this.nextScanInMs = Math.min(this.nextScanInMs, Math.max(0, ms));
  }
}

/** The time of something that has not happened: earlier than any other. */
export const NEVER = Number.NEGATIVE_INFINITY;

/** A process that is still there this long after SIGKILL has survived it. */
export const CONFIRM_WITHIN_MS = 5000;
const MIN_CONFIRM_DELAY_MS = 25;

/** The delay until the next scan after a signal, which doubles each time. */
export function confirmDelayMs(sinceSignalMs: number): number {
  return sinceSignalMs < CONFIRM_WITHIN_MS ? Math.max(MIN_CONFIRM_DELAY_MS, sinceSignalMs) : Number.POSITIVE_INFINITY;
}

export function seconds(ms: number): number {
  return Math.round(ms) / 1000;
}
