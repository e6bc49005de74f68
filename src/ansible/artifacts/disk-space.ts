import { dirname } from "node:path";
import { attempt } from "../../linux/errors.ts";
import type { Host, Space } from "../../linux/host.ts";
import type { TimeSlices } from "../../linux/time-slices.ts";
import { eventsPath } from "./event-files.ts";
import { readMtimeMs, visitNames } from "./files.ts";

/** With less room than this, the runner cannot write a task's events. */
const FULL = { bytes: 64 * 1024, inodes: 4 };
/** A volume is nearly full with less than a tenth of its room left, unless that is still more than this. */
const PLENTY = { bytes: 2 ** 30, inodes: 50_000 };
const NEARLY_FULL_SHARE = 0.1;
/** The state of a volume says nothing about a run that ended longer ago than this. */
const RECENT_MS = 60_000;
/** A kill can cut off one write by the runner and one by the playbook. */
const MAX_CUT_OFF_WRITES = 2;

/** Whether a run that has no status could not write its artifacts for lack of room. */
export async function ranOutOfSpace(reader: TimeSlices, runDir: string): Promise<boolean> {
  const { host } = reader;
  // On a full volume a file can still be created, but stays empty.
  if (attempt(() => host.withFile(`${runDir}/command`, ({ size }) => size)) === 0) return true;
  // An event is written under a temporary name, which it keeps if the write fails.
  let failedWrites = 0;
  await visitNames(reader, eventsPath(runDir), (name) => name.endsWith(".tmp") && ++failedWrites > MAX_CUT_OFF_WRITES);
  return failedWrites > MAX_CUT_OFF_WRITES || isFullNow(host, runDir);
}

function isFullNow(host: Host, runDir: string): boolean {
  if (host.wallMs() - (readMtimeMs(host, eventsPath(runDir)) ?? host.wallMs()) > RECENT_MS) return false;
  // The runner may have been unable to make the run's directory.
  const existing = [runDir, dirname(runDir), dirname(dirname(runDir))].find((path) => host.exists(path));
  const space = existing && attempt(() => host.space(existing));
  return space ? findShortage(space, (unit) => FULL[unit]) !== undefined : false;
}

/** What a volume has little left of, if anything. */
export function findNearShortage(space: Space): keyof Space | undefined {
  return findShortage(space, (unit) => Math.min(PLENTY[unit], NEARLY_FULL_SHARE * space[unit].total));
}

function findShortage(space: Space, minimumOf: (unit: keyof Space) => number): keyof Space | undefined {
  return (["bytes", "inodes"] as const).find((unit) => space[unit].total > 0 && space[unit].free < minimumOf(unit));
}
