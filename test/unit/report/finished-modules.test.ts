import { describe, expect, it } from "vitest";
import { MINUTE, SECOND, SimPod } from "../../sim/pod.ts";

const STALL = { "stall-after": "20s" };
const still = () => {};
const restless = (module) => module.wait("hrtimer_nanosleep");
const writing = (module) => module.write(1);

describe("the advice on a finished module", () => {
  it.each([
    ["in dry run", { "dry-run": "on" }, still, /does not end it, because dry run/],
    ["that is excluded", { "exclude-module": "k8s" }, still, /does not end it, because --exclude-module/],
    ["in its grace period", { "grace-period": "k8s=1h" }, still, /sidecar ends the module .* 1h0m/],
    ["that is restless", { "restless-grace-period": "2h" }, restless, /sidecar ends the module .* 2h0m/],
    ["that is restless for good", { "restless-grace-period": "off" }, restless, /--restless-grace-period/],
    ["that still works", {}, writing, /never ends a module that may be at work/],
  ])("%s says why it is not ended, or when it will be", async (_, flags, each, words) => {
    const pod = new SimPod().watch({ ...STALL, ...flags });
    const module = pod.operator.reconcile().startModule().unpack();
    await pod.pass(2 * SECOND);
    module.hang();
    await pod.pass(MINUTE, () => each(module));
    for (let look = 0; look < 10; look++) {
      await pod.pass(SECOND, () => each(module));
      const { reason, summary, nextStep } = (await pod.snapshot()).runs[0].wait;
      const said = `${summary} ${nextStep}`;
      expect([reason, said]).toEqual(["exit_hang", expect.stringMatching(words)]);
      expect(said.includes("sidecar ends the module")).toBe(words.source.includes("sidecar ends the module"));
      expect(said).not.toMatch(/fails? the task/);
    }
    expect(pod.kills).toEqual([]);
  });

  it("is not given for a slow module that works for a moment as it exits", async () => {
    const pod = new SimPod().watch({ "stall-after": "1m" });
    const run = pod.operator.reconcile();
    const module = run.startModule().unpack();
    await pod.pass(2 * MINUTE);
    module.hang();
    await pod.pass(SECOND, () => (module.process.cpuMs += 900));
    pod.machine.exit(module.process);
    run.end();
    await pod.pass(MINUTE);
    expect(pod.told("stall").map(({ reason }) => reason)).toEqual(["module_lock"]);
  });
});
