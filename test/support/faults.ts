import { REPO } from "./sandbox.ts";
import { CLI } from "./watchdog.ts";

export const WITH_FAULTS = [process.execPath, "--import", `${REPO}test/fixtures/faults.mjs`, CLI];

/** Starts a watchdog whose faults the test can switch; see fixtures/faults.mjs. */
export async function watchWithFaults(box, watch, faults = {}, args = []) {
  const cause = (next) => box.write("faults.json", JSON.stringify(next));
  return { cause, watchdog: await watch(args, { command: WITH_FAULTS, env: { FAULTS: cause(faults) } }) };
}
