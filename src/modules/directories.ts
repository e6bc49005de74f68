import type { Scan } from "../core/scan.ts";
import { matchRemovers } from "./matching.ts";
import type { DirectoriesSample, FoundDirectory } from "./sample.ts";

// Follows payload directories from the scan that finds them until it is settled who removed them.

/** A remover's output or exit can show this much later than the removal, and no sooner than two scans. */
const SETTLE_MS = 2000;
const SETTLE_SCANS = 2;
/** File times lag the wall clock by up to a kernel tick. */
const STAMP_LAG_MS = 10;

export interface Directory extends FoundDirectory {
  /** The names in its zip, if that was read. */
  modules: readonly string[] | undefined;
  /** Born during the scan that found it, so its owner may have looked as if it had not unpacked yet. */
  newborn: boolean;
  /** The first and the last scan that saw it. */
  foundScan: number;
  seenScan: number;
  gone: Removal | undefined;
}

interface Removal {
  scan: number;
  at: number;
  /** The modules that may own it, and that gave output or exited as it vanished. */
  removers: readonly string[];
  explained: boolean;
  settled: boolean;
}

export type Directories = ReadonlyMap<string, Directory>;

/** A module that has given output or exited, as it does when it removes its directory. */
export interface Remover {
  id: string;
  /** The last scan that showed it. */
  scan: number;
  mayOwn(directory: Directory): boolean;
}

/** Takes in what the scan found and missed. */
export function observeDirectories(before: Directories, sample: DirectoriesSample, scan: Scan): Map<string, Directory> {
  const after = new Map<string, Directory>();
  for (const directory of before.values()) {
    const { key } = directory;
    const modules = directory.modules ?? sample.zips.get(key);
    if (sample.present.has(key)) after.set(key, { ...directory, modules, seenScan: scan.number });
    else if (!sample.gone.has(key)) after.set(key, directory);
    else {
      const gone = { scan: scan.number, at: scan.now, removers: [], explained: false, settled: false };
      after.set(key, { ...directory, gone });
    }
  }
  for (const found of sample.found) {
    const newborn = found.bornByMs >= scan.wallMs - STAMP_LAG_MS;
    after.set(found.key, {
      ...found,
      modules: sample.zips.get(found.key),
      newborn,
      foundScan: scan.number,
      seenScan: scan.number,
      gone: undefined,
    });
  }
  return after;
}

/** Works out which removals are explained. `surelyRemoved` are the modules without which some would not be. */
export function explainRemovals(
  directories: Directories,
  removers: readonly Remover[],
  scan: Scan,
): { directories: Directories; surelyRemoved: ReadonlySet<string> } {
  const removersOf = new Map<string, readonly string[]>();
  const justSettled = new Set<string>();
  let changed = false;
  for (const directory of directories.values()) {
    const { key, gone } = directory;
    if (!gone || !isRecent(directory, scan)) continue;
    // Settled ones stay in the matching for a while, so that their removers are not used twice.
    removersOf.set(key, gone.removers);
    if (gone.settled) continue;
    const since = gone.scan === scan.number ? directory.seenScan : scan.number;
    const added = removers.filter((remover) => remover.scan >= since && remover.mayOwn(directory));
    if (added.length > 0) removersOf.set(key, [...new Set([...gone.removers, ...added.map(({ id }) => id)])]);
    if (hasPassed(gone, scan, 1)) justSettled.add(key);
    changed ||= added.length > 0 || gone.scan === scan.number || justSettled.has(key);
  }
  if (!changed) return { directories, surelyRemoved: new Set() };

  const after = new Map(directories);
  const { unexplained, needed } = matchRemovers(removersOf);
  const surelyRemoved = new Set<string>();
  // This overrules a directory that is still there, so it takes output that came at once, and none since.
  const scanOf = new Map(removers.map((remover) => [remover.id, remover.scan]));
  for (const [key, ids] of removersOf) {
    const directory = directories.get(key);
    if (!directory?.gone || directory.gone.settled) continue;
    const settled = justSettled.has(key);
    after.set(key, {
      ...directory,
      gone: { ...directory.gone, removers: ids, explained: !unexplained.has(key), settled },
    });
    if (settled)
      for (const id of ids)
        if (needed.has(id) && (scanOf.get(id) ?? 0) <= directory.gone.scan + 1) surelyRemoved.add(id);
  }
  return { directories: after, surelyRemoved };
}

/** Its removal may still bear on that of another. */
export function isRecent({ gone }: Directory, scan: Scan): boolean {
  return gone !== undefined && !(gone.settled && hasPassed(gone, scan, 2));
}

function hasPassed(gone: Removal, scan: Scan, periods: number): boolean {
  return scan.now - gone.at >= periods * SETTLE_MS && scan.number - gone.scan >= periods * SETTLE_SCANS;
}
