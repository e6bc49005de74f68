import type { Proof } from "../model/events.ts";
import { type Evidence, findMissingProof, findOutOfScope } from "./rule.ts";

// What the `cure` command accepts as showing that a module has finished. A person has decided, so idleness, grace and
// exclusion do not apply, and one sign is enough where the other could not be looked for.

/** The payload directory is gone, no fork can have removed it, and it is not known whether the module wrote. */
export function hasProbablyFinished(evidence: Evidence): boolean {
  const missing = findOutOfScope(evidence) ?? findMissingProof(evidence);
  return (missing === "write_not_seen" || missing === "unwatched") && !evidence.hadChild;
}

/** What shows that the module has finished, in words. Undefined if nothing does. */
export function describeFinish(evidence: Evidence): string | undefined {
  if (hasProbablyFinished(evidence)) {
    return "its payload directory is gone, and it has had no child that could have removed it; its result was not seen";
  }
  if (findOutOfScope(evidence) ?? findMissingProof(evidence)) return undefined;
  if (evidence.stack === "exit") return "its stack shows that Python is exiting";
  return `its payload directory is gone, and ${evidence.stdout === "unknown" ? "Python is finalizing" : "it has written to stdout"}`;
}

/** Undefined if nothing shows that the module has finished. */
export function proofOf(evidence: Evidence): Proof | undefined {
  if (describeFinish(evidence) === undefined) return undefined;
  return evidence.stack === "exit" ? "stack" : "directory";
}
