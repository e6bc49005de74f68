import type { Policy } from "../core/policy.ts";
import { type Scan, seconds } from "../core/scan.ts";
import type { Fate } from "../runs/wait.ts";
import { type Cure, planFor } from "./cures.ts";
import type { Module } from "./module.ts";

/** Why a finished module is not ended, or after how long it will be. */
export function fateOf(module: Module, cure: Cure | undefined, scan: Scan, policy: Policy): Fate {
  const { evidence, verdict, quiet, graces } = module;
  if (cure?.outcomes.includes("failed")) return { plan: "failed" };
  if (evidence.work !== "none" && evidence.work !== undefined) return { plan: "at_work", objection: verdict.reason };
  if (quiet.restless && verdict.state === "finished") return { plan: "restless_off" };
  const plan = planFor(module, scan, policy);
  if (plan !== "kill") return { plan };
  // One look cannot tell whether a sidecar runs, or with which flags.
  return {
    plan: policy.oneLook ? "one_look" : plan,
    afterSeconds: seconds(quiet.restless ? graces.restlessMs : graces.stillMs),
  };
}
