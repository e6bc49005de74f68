import type { Host } from "../linux/host.ts";
import type { RunIdentity } from "../model/events.ts";
import { Effects } from "../model/scan.ts";
import { requestDetails } from "../reconciles/stalls/waiting.ts";
import { Scanner } from "../scanner/scanner.ts";
import { askSidecar } from "./ask-sidecar.ts";
import type { Settings } from "./settings.ts";

// The commands use the sidecar's scanner for a few scans, in which it ends nothing.

/** Telling work from idleness takes two samples, this far apart. */
const SAMPLE_GAP_MS = 300;
const ROUND_GAP_MS = 50;
/** One answer can raise another question: the task, then the stall, then its stack. */
const MAX_ROUNDS = 4;
const ANSWERS_WITHIN_MS = 10_000;

export interface LookOptions {
  /** Also check that the operator's processes may be signalled. */
  trySignal?: boolean;
  /** Picks the runs whose stack and traffic are read even if they are not stalled. */
  isSelected?(run: RunIdentity): boolean;
}

function createScanner(host: Host, settings: Settings, { trySignal = false }: LookOptions = {}): Scanner {
  const abortAfter = { defaultMs: Number.POSITIVE_INFINITY, names: new Map() };
  return new Scanner(host, { ...settings, abortAfter }, { trySignal, readOnly: true });
}

export function scanOnce(host: Host, settings: Settings, options?: LookOptions): Scanner {
  const scanner = createScanner(host, settings, options);
  scanner.scan(0);
  return scanner;
}

/** Scans until every run's task and wait are known. */
export async function scanInDetail(host: Host, settings: Settings, options: LookOptions): Promise<Scanner> {
  const scanner = createScanner(host, settings, options);
  const { backgroundReads, sampler } = scanner;
  // Only the sidecar can have seen a module write its result.
  const views = (await askSidecar(host, settings.listen))?.runs.flatMap(({ modules }) => modules) ?? [];
  sampler.results.stdout.learn(new Map(views.map(({ pid, stdout }) => [pid, stdout])));
  const deadline = host.monotonicMs() + ANSWERS_WITHIN_MS;
  scanner.scan(0, true);
  for (let round = 0; round < MAX_ROUNDS && sampler.processIndex.ansible.size > 0; round++) {
    const startedAt = host.monotonicMs();
    const needsSample = round === 0 || lacksSecondSample(scanner);
    if (round > 0) requestSelected(scanner, options);
    if (startedAt >= deadline || !(needsSample || backgroundReads.busy)) break;
    const answered = Promise.race([backgroundReads.idle(), host.sleep(deadline - startedAt)]);
    await Promise.all([answered, host.sleep(needsSample ? SAMPLE_GAP_MS : ROUND_GAP_MS)]);
    scanner.scan(host.monotonicMs() - startedAt, true);
  }
  return scanner;
}

function lacksSecondSample({ state }: Scanner): boolean {
  return [...state.modules.values()].some(({ finishedAt, evidence }) => finishedAt !== undefined && !evidence.work);
}

function requestSelected({ state, backgroundReads }: Scanner, { isSelected }: LookOptions): void {
  const effects = new Effects();
  for (const { sample, waiting, limits } of state.runs.values()) {
    if (waiting && isSelected?.(sample)) requestDetails(waiting, limits, state.scan, effects);
  }
  backgroundReads.add(effects.requests);
}
