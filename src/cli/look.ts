import { matchesSelector } from "../ansible/resource.ts";
import type { Watchdog } from "../inspection/watchdog.ts";
import { quietMsOf } from "../reconciles/run.ts";
import { snapshotOf } from "../report/snapshot.ts";
import type { Snapshot } from "../report/views.ts";

/** Telling work from idleness takes two readings, this far apart. */
const READING_GAP_MS = 300;
const MAX_PASSES = 3;
const TOOLS_WITHIN_MS = 5000;

/** What a command can see by itself, where there is no sidecar to ask. It calls the same two functions as the sidecar. */
export async function look(watchdog: Watchdog, selector?: string): Promise<Snapshot> {
  const { host, hangs } = watchdog;
  void hangs.pass();
  const first = await watchdog.inspect();
  if (first.runs.length === 0 && hangs.modules.size === 0) return snapshotOf(watchdog, first, selector);

  const wanted = first.runs.filter((run) =>
    selector === undefined ? quietMsOf(run) >= run.limits.stallMs : matchesSelector(selector, run),
  );
  for (const module of wanted.flatMap(({ members }) => members.flatMap(({ pid }) => hangs.modules.get(pid) ?? []))) {
    await hangs.readStackNow(module);
  }
  for (let pass = 0; pass < MAX_PASSES; pass++) {
    await host.sleep(READING_GAP_MS);
    await Promise.race([hangs.pass(), host.sleep(TOOLS_WITHIN_MS)]);
    const lacksSecondReading = [...hangs.modules.values()].some(({ idle }) => idle && !idle.work);
    if (!lacksSecondReading) break;
  }
  return snapshotOf(watchdog, await watchdog.inspect(selector), selector);
}
