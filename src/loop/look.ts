import type { Policy } from "../core/policy.ts";
import type { Host } from "../host/host.ts";
import { Scanner, type ScanSettings } from "./scanner.ts";

/** Telling work from idleness takes two samples. */
const SAMPLE_GAP_MS = 300;
const ROUND_GAP_MS = 50;
/** An answer can raise a question: the task, then the stall, then its stack. */
const MAX_ROUNDS = 4;
const ANSWERS_WITHIN_MS = 10_000;

/** One scan, for the commands. It ends nothing. */
export function glance(host: Host, settings: ScanSettings, trySignal = false): Scanner {
  const scanner = new Scanner(host, { ...settings, oneLook: { stacksOf: () => false } }, { trySignal });
  scanner.scan(0);
  return scanner;
}

/** One close look at everything, with tasks, waits and stacks. It ends nothing either. */
export async function lookOnce(
  host: Host,
  settings: ScanSettings,
  oneLook: NonNullable<Policy["oneLook"]>,
  trySignal = false,
): Promise<Scanner> {
  const scanner = new Scanner(host, { ...settings, oneLook }, { trySignal });
  const deadline = host.monotonicMs() + ANSWERS_WITHIN_MS;
  scanner.scan(0, true);
  if (scanner.sampler.inventory.ansible.size === 0) return scanner;
  for (let round = 0; round < MAX_ROUNDS && (round === 0 || scanner.lookups.busy); round++) {
    const startedAt = host.monotonicMs();
    if (startedAt >= deadline) break;
    const answered = Promise.race([scanner.lookups.idle(), host.sleep(deadline - startedAt)]);
    await Promise.all([answered, host.sleep(round === 0 ? SAMPLE_GAP_MS : ROUND_GAP_MS)]);
    scanner.scan(host.monotonicMs() - startedAt, true);
  }
  return scanner;
}
