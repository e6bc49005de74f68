import type { Proof } from "../model/events.ts";
import { type Evidence, findMissingProof, findOutOfScope, stackProvesExit } from "./rule.ts";
import type { Verdict } from "./verdict.ts";

// What the `cure` command accepts as showing that a module has finished. A person has decided, so idleness, grace and
// exclusion do not apply, and one sign is enough where the other could not be looked for.

/** The payload directory is gone, no fork can have removed it, and it is not known whether the module wrote. */
export function hasProbablyFinished(evidence: Evidence): boolean {
  const missing = findOutOfScope(evidence) ?? findMissingProof(evidence);
  return (missing === "write_not_seen" || missing === "unwatched") && !evidence.hadChild;
}

/** What shows that the module has finished, in words. Undefined if nothing does. */
function describeFinish(evidence: Evidence): string | undefined {
  if (hasProbablyFinished(evidence)) {
    return "its payload directory is gone, and it has had no child that could have removed it; its result was not seen";
  }
  if (findOutOfScope(evidence) ?? findMissingProof(evidence)) return undefined;
  if (stackProvesExit(evidence)) return "its stack shows that Python is exiting";
  return `its payload directory is gone, and ${evidence.stdout === "unknown" ? "Python is finalizing" : "it has written to stdout"}`;
}

export interface Finish {
  proof: Proof;
  text: string;
}

/**
 * Undefined if nothing shows that the module has finished. The sidecar has watched the module from its start, so it can
 * rule out a younger module's payload directory, which a command cannot. Its verdict never outweighs a sign of work.
 */
export function findFinish(
  evidence: Evidence,
  sidecar: (Verdict & { stack?: unknown }) | undefined,
): Finish | undefined {
  const text = describeFinish(evidence);
  if (text !== undefined) return { proof: stackProvesExit(evidence) ? "stack" : "directory", text };
  const missing = findOutOfScope(evidence) ?? findMissingProof(evidence);
  const lacksOnlySigns = missing === "payload" || missing === "write_not_seen" || missing === "unwatched";
  if (!lacksOnlySigns || !sidecar || sidecar.state === "working") return undefined;
  return { proof: sidecar.stack ? "stack" : "directory", text: "the sidecar has seen it finish" };
}
