import { REPO } from "./sandbox.ts";
import { CLI } from "./watchdog.ts";

/** Starts a watchdog whose faults the test can switch; see fixtures/faults.mjs. */
export async function watchWithFaults(box, watch, faults = {}, args = []) {
  const cause = (next) => box.write("faults.json", JSON.stringify(next));
  const command = [process.execPath, "--import", `${REPO}test/fixtures/faults.mjs`, CLI];
  return { cause, watchdog: await watch(args, { command, env: { FAULTS: cause(faults) } }) };
}
