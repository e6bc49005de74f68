import { describe, expect } from "vitest";
import { it, release, STACKS } from "../support/fixtures.ts";
import { reconcile, untilHung } from "../support/modules.ts";
import { command, refusal } from "../support/stalls.ts";
import { childrenOf, isRunning } from "../support/wait.ts";

/** Port 0 keeps the command from asking whatever listens on the default port. */
const cure = (box, ...args) => command(box, "cure", "--listen", "127.0.0.1:0", ...args);

describe.concurrent("the cure command", () => {
  it.for(STACKS)(
    "ends a hang that no sidecar saw, with stacks %s, and the task keeps its result",
    async (stacks, { box }) => {
      const { run, pid } = await reconcile(box, "hang_thread");
      await untilHung(pid, box.tmp);
      // ps ends nothing, whatever the grace period.
      expect((await command(box, "ps")).stdout).toContain("module scenario: finished and idle now");
      expect((await command(box, "ps", "--grace-period", "1ms")).stdout).toContain("idle for the whole grace period");
      expect(isRunning(pid)).toBe(true);
      const { status, stdout } = await cure(box, "awx/prod/demo", "--stacks", stacks);
      expect([status, isRunning(pid)]).toEqual([0, false]);
      expect(stdout).toContain(`Ended module scenario (pid ${pid}) of AWX prod/demo`);
      expect(stdout).toMatch(stacks === "on" ? /its stack shows that Python is exiting/ : /payload directory is gone/);
      await run.succeeds();
    },
  );

  it("ends a module with its program, by what the sidecar saw, as the stall advises", async ({ box, watchWith }) => {
    const watchdog = await watchWith("off", ["--stall-after", "2s"]);
    const { run, pid } = await reconcile(box, "late_quiet_child");
    const [child] = childrenOf(pid);
    const { nextStep } = await watchdog.record("stall", ({ killPlan }) => killPlan?.plan === "at_work");
    const sidecar = ["--stacks", "off", "--listen", new URL(watchdog.url).host];
    const { stdout: shown } = await command(box, "ps", ...sidecar);
    expect(shown).toMatch(/STALLED.*The sidecar never ends.*module scenario: finished, but it has a child/s);
    expect(shown).not.toContain("No sidecar answered");
    const [, resource] = /ansible-watchdog cure (\S+)$/.exec(nextStep);
    const { status, stdout } = await cure(box, resource, ...sidecar);
    expect([status, isRunning(pid), isRunning(child)]).toEqual([0, false, false]);
    expect(stdout).toMatch(new RegExp(`it has written to stdout.*sleep \\(pid ${child}\\)`, "s"));
    await run.succeeds();
  });

  it("refuses a working module with stacks on and off, unless forced", async ({ box }) => {
    const { run, module, pid } = await reconcile(box, "work_fork_exits");
    const expectRefused = async () => {
      for (const stacks of STACKS) {
        expect(await cure(box, "AWX/prod/demo", "--stacks", stacks), stacks).toEqual(
          refusal(/does not show that it has finished.*--force/s),
        );
      }
    };
    await expectRefused();
    release(pid);
    await module.next();
    await expectRefused();
    expect(isRunning(pid)).toBe(true);
    expect(await cure(box, run.job, "--force")).toMatchObject({ status: 0, stdout: expect.stringContaining("forced") });
    expect(await run.ended()).toBe(2);
  });
});
