import { REPO } from "./sandbox.ts";
import { until } from "./wait.ts";

/** Starts fixtures/servers.py. Returns its `ports`, and how many `ticks` it sends. */
export async function startServers(box) {
  const python = process.env.PYTHON_LIBRARIES;
  if (!python) throw new Error("run this under `scripts/with-tools libraries`, as `npm test` does");
  const { output } = await box.spawn([python, `${REPO}test/fixtures/servers.py`]);
  return JSON.parse(await until("the servers", () => /^\{.*\}\n/m.exec(output())?.[0], { context: output }));
}
