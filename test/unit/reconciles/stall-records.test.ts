import { describe, expect, it } from "vitest";
import { MINUTE, SECOND, SimPod } from "../../sim/pod.ts";

const STALL = { "stall-after": "20s" };

describe("a stall", () => {
  it("is named at once if it began before the watchdog started", async () => {
    const pod = new SimPod();
    pod.operator.reconcile().startModule().unpack();
    await pod.pass(10 * MINUTE);
    await pod.watch().pass(30 * SECOND);
    expect(pod.told("stall")).toMatchObject([{ reason: "module_lock" }]);
    expect(pod.told("stall")[0].quietSeconds).toBeGreaterThanOrEqual(600);
  });

  it("keeps its reason while its module works in bursts", async () => {
    const pod = new SimPod().watch(STALL);
    const module = pod.operator.reconcile().startModule().unpack();
    for (let burst = 0; burst < 30; burst++) {
      module.write(1);
      await pod.pass(4 * SECOND);
    }
    expect(pod.told("stall")).toMatchObject([{ reason: "module_busy" }]);
  });

  it.each([
    ["a failure", null, true],
    ["an ignored failure", true, undefined],
  ])("says whether it ended in %s, while the run goes on", async (_, ignore_errors, taskFailed) => {
    const pod = new SimPod().watch(STALL);
    const run = pod.operator.reconcile();
    const worker = run.deadlock();
    await pod.pass(MINUTE);
    pod.machine.exit(worker);
    run.event("runner_on_failed", { host: "localhost", res: {}, ignore_errors });
    run.startTask("Clean up");
    await pod.pass(15 * SECOND);
    expect(pod.told("stall_over").map((record) => record.taskFailed)).toEqual([taskFailed]);
  });
});
