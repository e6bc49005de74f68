import type { Host } from "../linux/host.ts";
import type { Snapshot } from "../report/snapshot/views.ts";
import { Scanner } from "../scanner/scanner.ts";
import type { Settings } from "./settings.ts";

// The one-shot commands run the sidecar's scanner for a few scans, in read-only mode.

/** Telling work from idleness takes two samples, this far apart. */
const SAMPLE_GAP_MS = 300;
const ROUND_GAP_MS = 50;
/** Each background read can call for another: the task, then the stall, then its stack. */
const MAX_ROUNDS = 4;
const TIMEOUT_MS = 10_000;

interface ScanOptions {
  /** Also check that the operator's processes may be signalled. */
  trySignal?: boolean;
  /** Names the runs whose stack and traffic are read even if they are not stalled. */
  selector?: string | undefined;
  /** What the sidecar knows, if one has answered. */
  sidecar?: Snapshot | undefined;
}

function createScanner(host: Host, settings: Settings, { trySignal = false }: ScanOptions): Scanner {
  const abortAfter = { defaultMs: Number.POSITIVE_INFINITY, names: new Map() };
  return new Scanner(host, { ...settings, abortAfter }, { trySignal, readOnly: true });
}

export function scanOnce(host: Host, settings: Settings, options: ScanOptions = {}): Scanner {
  const scanner = createScanner(host, settings, options);
  scanner.scan(0);
  return scanner;
}

/** Scans until every run's task and wait are known. */
export async function scanInDetail(host: Host, settings: Settings, options: ScanOptions): Promise<Scanner> {
  const scanner = createScanner(host, settings, options);
  const { backgroundReads, sampler } = scanner;
  // Only the sidecar can have seen a module write its result.
  const views = options.sidecar?.runs.flatMap(({ modules }) => modules) ?? [];
  sampler.results.stdout.useSidecarStates(new Map(views.map(({ pid, stdout }) => [pid, stdout])));
  const deadline = host.monotonicMs() + TIMEOUT_MS;
  scanner.scan(0, true);
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const startedAt = host.monotonicMs();
    const needsSample = (round === 0 && sampler.processIndex.ansible.size > 0) || lacksSecondSample(scanner);
    const metricsRead = round === 0 ? sampler.operatorMetrics.pending : undefined;
    if (round > 0 && options.selector !== undefined) scanner.requestDetailsOf(options.selector);
    if (startedAt >= deadline || !(needsSample || metricsRead || backgroundReads.busy)) break;
    const readsDone = Promise.race([
      Promise.all([backgroundReads.idle(), metricsRead]),
      host.sleep(deadline - startedAt),
    ]);
    await Promise.all([readsDone, host.sleep(needsSample ? SAMPLE_GAP_MS : ROUND_GAP_MS)]);
    scanner.scan(host.monotonicMs() - startedAt, true);
  }
  return scanner;
}

function lacksSecondSample({ state }: Scanner): boolean {
  return [...state.modules.values()].some(({ finishedAt, evidence }) => finishedAt !== undefined && !evidence.work);
}
