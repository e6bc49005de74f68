import type { Host } from "../host/host.ts";
import type { Scanner } from "../loop/scanner.ts";
import type { Streak } from "../resources/streak.ts";
import { listProcesses, measureMemory } from "../sample/processes.ts";
import { takeSnapshot } from "./snapshot.ts";
import type { Snapshot } from "./views.ts";

export interface SnapshotOptions {
  /** Off, the memory of young processes is only estimated. */
  inDetail?: boolean;
  streaks?: readonly Streak[];
}

/** The one way from a scanner to what people and Prometheus see. */
export async function snapshotOf(
  host: Host,
  scanner: Scanner,
  { inDetail = true, streaks }: SnapshotOptions = {},
): Promise<Snapshot> {
  await measureMemory(scanner.sampler, inDetail);
  return takeSnapshot(scanner.state, {
    listing: listProcesses(host, scanner.sampler),
    canReadStacks: scanner.helpers.whyNoStacks() === undefined,
    dryRun: scanner.readDryRun().on,
    streaks: streaks ?? [...scanner.state.resources.values()],
  });
}
