import { optionValue } from "../../ansible/processes/runner-args.ts";
import type { Resource } from "../../ansible/resource.ts";
import { attempt } from "../../linux/errors.ts";
import type { Files } from "../../linux/host.ts";
import { readArgv, readCpuCount, readVariables } from "../../linux/proc/process.ts";

/** How many runs of a Kind the operator allows at once, in the operator's own order of precedence. */
export function readSlots(host: Files, operatorPid: number, { kind, group }: Resource): number | undefined {
  const suffix = `${kind}_${group}`.replaceAll(".", "_").toUpperCase();
  return attempt(() => {
    const values = [
      ...readVariables(host, operatorPid, [`MAX_CONCURRENT_RECONCILES_${suffix}`, `WORKER_${suffix}`]),
      optionValue(readArgv(host, operatorPid), "--max-concurrent-reconciles"),
    ];
    return values.map(Number).find((slots) => Number.isInteger(slots) && slots > 0) ?? readCpuCount(host, operatorPid);
  });
}
