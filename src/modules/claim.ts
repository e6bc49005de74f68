import { failure } from "../host/errors.ts";
import type { Directories, Directory } from "./directories.ts";
import type { ModuleSample, Search } from "./sample.ts";
import { MIN_UNPACKED_BYTES, type Signs } from "./signs.ts";

// A payload directory's name holds no pid, so all we can do is rule out those that a module cannot own.

/** Which directories may be a module's own: those that were there when we listed them, so younger ones never count. */
export interface Claim extends Search {
  candidates: ReadonlySet<string>;
  /** How much it had written by then, and how often we have listed them. */
  writtenBytes: number;
  searches: number;
  /** It has removed its own, so no other is. */
  released: boolean;
}

export type Payload =
  | { state: "gone" }
  | { state: "unpacking" }
  | { state: "present"; directory: string }
  | { state: "deleted"; directory: string }
  | { state: "unknown"; error: string };

export type PossibleOwner = Pick<ModuleSample, "fileName" | "notBeforeMs">;

export function mayOwn(module: PossibleOwner, directory: Pick<Directory, "name" | "bornByMs" | "modules">): boolean {
  if (directory.bornByMs < module.notBeforeMs) return false;
  if (module.fileName === undefined || directory.modules === undefined) return true;
  if (isNamedAfter(directory.name, module.fileName)) return true;
  // A deprecated module's file has an underscore that its name in the zip may lack.
  const bare = (name: string): string => name.replace(/^_+/, "");
  return directory.modules.map(bare).includes(bare(module.fileName));
}

export function isNamedAfter(directoryName: string, fileName: string): boolean {
  return directoryName.startsWith(`ansible_${fileName}_payload_`) || directoryName.includes(`.${fileName}_payload_`);
}

/** It has written enough for a zip since its directories were last listed, so it may have made its own only now. */
export function needsSearch(claim: Claim | undefined, writtenBytes: number, waitsForNone: () => boolean): boolean {
  if (claim?.released || writtenBytes - (claim?.writtenBytes ?? 0) < MIN_UNPACKED_BYTES) return false;
  // One that keeps writing would claim every younger directory, so after a second look it waits until it matters.
  return (claim?.searches ?? 0) < 2 || waitsForNone();
}

export function stepClaim(
  before: Claim | undefined,
  sample: ModuleSample,
  directories: Directories,
): Claim | undefined {
  const { search, vitals } = sample;
  if (!search || !vitals) return before;
  const candidates = new Set(before?.candidates);
  for (const directory of directories.values()) {
    if (directory.gone || !mayOwn(sample, directory)) continue;
    if (search.tempDirIds.includes(directory.parentId)) candidates.add(directory.key);
  }
  return {
    ...search,
    candidates,
    writtenBytes: vitals.io.writtenBytes,
    searches: (before?.searches ?? 0) + 1,
    released: false,
  };
}

/** What the directories say of a module. */
export function judgePayload(
  claim: Claim | undefined,
  sample: ModuleSample,
  signs: Signs,
  directories: Directories,
): Payload {
  if (claim?.released) return { state: "gone" };
  if (sample.searchError !== undefined) return { state: "unknown", error: sample.searchError };
  if (!claim || (claim.candidates.size === 0 && !claim.mayHaveUnpacked)) return { state: "unpacking" };
  for (const key of claim.candidates) {
    const directory = directories.get(key);
    if (!directory) throw failure("ELOST", "a candidate was forgotten");
    // Its zip may have been half written when it was listed.
    if (!directory.gone && mayOwn(sample, directory)) return { state: "present", directory: directory.name };
  }
  const [deleted] = findUnexplained(claim, signs, directories);
  return deleted ? { state: "deleted", directory: deleted.name } : { state: "gone" };
}

/** A directory went that nobody else accounts for, and the module has run since but given no output. */
export function hasLostItsOwn(claim: Claim | undefined, signs: Signs, directories: Directories): boolean {
  if (!claim || claim.released) return false;
  return findUnexplained(claim, signs, directories).some(({ seenScan }) => signs.ranScan > seenScan);
}

/** Whatever vanished before the module's output needs no explaining: that output was its result. */
function findUnexplained(claim: Claim, signs: Signs, directories: Directories): Directory[] {
  return [...claim.candidates]
    .flatMap((key) => directories.get(key) ?? [])
    .filter(({ gone, seenScan }) => gone && !gone.explained && signs.outputScan < seenScan);
}
