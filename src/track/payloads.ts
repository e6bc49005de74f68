import {
  listPayloads,
  type PayloadEntry,
  payloadExists,
  readPayloadModules,
  type TempDir,
} from "../ansible/payload.ts";
import { allAccountedFor, type Directory, mayOwn, type PossibleOwner } from "../detect/ownership.ts";
import type { Payload } from "../detect/verdict.ts";
import { printableBytes } from "../proc/text.ts";
import type { Moment } from "./moment.ts";
import type { Pulse } from "./pulse.ts";

const MAX_CANDIDATES = 1000;
/** File times lag the wall clock by up to a kernel tick. */
const STAMP_LAG_MS = 10;

export interface Owner extends PossibleOwner {
  readonly pulse: Pulse;
  /** The scan that found it gone. */
  readonly exitScan: number | undefined;
  /** Where we have looked for its directory, and which ones there may be its own. */
  tempDirs: TempDir[] | undefined;
  candidates: Candidate[] | undefined;
}

interface Known extends Directory {
  parentId: string;
  owners: Owner[];
  /** Born during the scan that found it, so its owner may be missing from `owners`. */
  newborn: boolean;
  seenScan: number;
  goneScan: number | undefined;
  /** Owners that ran or exited as it vanished. True for one whose wake-up must be backed by a write. */
  removers: Map<Owner, boolean>;
  /** More directories vanished with it than modules could have removed. */
  outnumbered: boolean;
}

export interface Candidate {
  known: Known;
  within: TempDir;
}

/**
 * Follows payload directories from the moment we see them until they vanish.
 * A module's candidates are those that exist when it is first seen past unpacking, so younger ones never count
 * and no clock is needed to say so. Each scan: `begin`, all pulses, `list` and `check`, `noteRemovers`, `conclude`.
 */
export class PayloadLedger {
  private known = new Map<string, Known>();
  private readonly listings = new Map<string, PayloadEntry[]>();
  private owners: Owner[] = [];

  begin(owners: Owner[]): void {
    this.owners = owners;
    this.listings.clear();
    if (this.known.size === 0) return;
    const held = new Set(owners.flatMap((owner) => owner.candidates ?? []).map(({ known }) => known));
    this.known = new Map([...this.known].filter(([, known]) => held.has(known)));
  }

  list(owner: Owner, moment: Moment): Candidate[] {
    const candidates: Candidate[] = [];
    for (const within of owner.tempDirs ?? []) {
      for (const entry of this.listing(within)) {
        if (entry.bornByMs < owner.notBeforeMs) continue;
        const known = this.lookUp(within, entry, moment);
        if (mayOwn(owner, known)) candidates.push({ known, within });
        if (candidates.length > MAX_CANDIDATES) throw Object.assign(new Error("too many"), { code: "E2BIG" });
      }
    }
    return candidates;
  }

  check(owner: Owner, { scan }: Moment): void {
    for (const { known, within } of owner.candidates ?? []) {
      if (known.goneScan !== undefined || known.seenScan === scan) continue;
      if (payloadExists(within, known.name)) {
        known.seenScan = scan;
        known.modules ??= readPayloadModules(within, known.name);
      } else {
        known.goneScan = scan;
      }
    }
  }

  noteRemovers({ scan }: Moment): void {
    const goneAt = (...scans: number[]): Known[] =>
      [...this.known.values()].filter((known) => !known.newborn && scans.includes(known.goneScan ?? Number.NaN));
    // An owner that ran between its pulse and our look at the directory shows a scan later.
    const vanished = goneAt(scan, scan - 1);
    for (const known of vanished) {
      for (const owner of known.owners) {
        const acted = Math.max(owner.pulse.ranScan, owner.exitScan ?? 0) > known.seenScan;
        const usesParent = owner.tempDirs?.some(({ id }) => id === known.parentId) ?? true;
        if (!acted || !usesParent || !mayOwn(owner, known) || known.removers.has(owner)) continue;
        known.removers.set(owner, owner.pulse.polls);
      }
    }
    for (const known of vanished) {
      const { goneScan = scan } = known;
      const rivals = goneAt(goneScan, goneScan - 1).filter((other) => other !== known);
      const removers = (of: Known): Owner[] => [...of.removers.keys()];
      known.outnumbered = !allAccountedFor([removers(known)], rivals.map(removers));
    }
  }

  conclude(owner: Owner): Payload {
    if (!owner.candidates) return { state: "unpacking" };
    const own = owner.candidates.map(({ known }) => known).filter((known) => mayOwn(owner, known));
    const present = own.find((known) => known.goneScan === undefined);
    if (present) return { state: "present", directory: printableBytes(present.name) };
    // Whatever vanished before the module last ran and wrote needs no explaining: that write was its result.
    const activeScan = Math.min(owner.pulse.ranScan, owner.pulse.wroteScan);
    const open = own.filter((known) => !known.newborn && known.seenScan >= activeScan);
    const suspect = open.find((known) => known.outnumbered) ?? (!allAccountedFor(open.map(removersOf)) && open[0]);
    return suspect ? { state: "deleted", directory: printableBytes(suspect.name) } : { state: "gone" };
  }

  private listing(dir: TempDir): PayloadEntry[] {
    const listing =
      this.listings.get(dir.id) ??
      listPayloads(dir, Math.min(...this.owners.filter(isSearching).map((owner) => owner.notBeforeMs)));
    this.listings.set(dir.id, listing);
    return listing;
  }

  private lookUp(within: TempDir, entry: PayloadEntry, moment: Moment): Known {
    const key = `${within.id}/${entry.name}`;
    const known = this.known.get(key) ?? {
      ...entry,
      parentId: within.id,
      modules: readPayloadModules(within, entry.name),
      owners: this.owners.filter(isSearching),
      newborn: entry.bornByMs >= moment.wallMs - STAMP_LAG_MS && entry.bornByMs <= Date.now(),
      seenScan: moment.scan,
      goneScan: undefined,
      removers: new Map(),
      outnumbered: false,
    };
    this.known.set(key, known);
    return known;
  }
}

/** No directory has been seen yet that may be its own. */
export function isSearching(owner: Owner): boolean {
  return !owner.candidates?.length;
}

function removersOf(known: Known): Owner[] {
  return [...known.removers]
    .filter(([owner, polled]) => !polled || owner.exitScan !== undefined || owner.pulse.wroteScan > known.seenScan)
    .map(([owner]) => owner);
}
