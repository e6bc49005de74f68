import { askSidecar } from "../commands/sidecar.ts";
import type { Policy } from "../core/policy.ts";
import type { Answers } from "../core/scan.ts";
import type { Module } from "../hangs/module.ts";
import type { Host } from "../host/host.ts";
import type { Address } from "../server/http.ts";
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
  settings: ScanSettings & { listen: Address },
  oneLook: NonNullable<Policy["oneLook"]>,
  trySignal = false,
): Promise<Scanner> {
  const scanner = new Scanner(host, { ...settings, oneLook }, { trySignal });
  // Only the sidecar can have seen a write happen.
  const views = (await askSidecar(host, settings.listen))?.runs.flatMap(({ modules }) => modules) ?? [];
  scanner.sampler.results.stdout.learn(new Map(views.map(({ pid, stdout }) => [pid, stdout])));
  const deadline = host.monotonicMs() + ANSWERS_WITHIN_MS;
  scanner.scan(0, true);
  if (scanner.sampler.inventory.ansible.size === 0) return scanner;
  for (
    let round = 0;
    round < MAX_ROUNDS && (round === 0 || scanner.lookups.busy || awaitsSecondSample(scanner));
    round++
  ) {
    const startedAt = host.monotonicMs();
    if (startedAt >= deadline) break;
    const answered = Promise.race([scanner.lookups.idle(), host.sleep(deadline - startedAt)]);
    await Promise.all([
      answered,
      host.sleep(round === 0 || awaitsSecondSample(scanner) ? SAMPLE_GAP_MS : ROUND_GAP_MS),
    ]);
    scanner.scan(host.monotonicMs() - startedAt, true);
  }
  return scanner;
}

function awaitsSecondSample({ state }: Scanner): boolean {
  return [...state.modules.values()].some(({ finishedAt, evidence }) => finishedAt !== undefined && !evidence.work);
}

/** These modules as they are now, with their stacks. */
export async function lookAtModules(scanner: Scanner, ids: readonly string[]): Promise<Module[]> {
  const modules = ids.flatMap((id) => scanner.state.modules.get(id) ?? []);
  const stacks: Answers["stacks"] = new Map();
  for (const { sample } of modules) {
    if (scanner.helpers.canUse("py-spy")) stacks.set(sample.id, await scanner.helpers.readStack(sample.pid));
  }
  return modules.flatMap((module) => scanner.judgeAgain(module, stacks) ?? []);
}
