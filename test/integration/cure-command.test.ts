import { describe, expect } from "vitest";
import { it, release, STACKS } from "../support/fixtures.ts";
import { reconcile, untilHung } from "../support/modules.ts";
import { named } from "../support/operator.ts";
import { command, refusal, STALLS } from "../support/stalls.ts";
import { childrenOf, isRunning } from "../support/wait.ts";

/** Port 0 keeps the command from asking whatever listens on the default port. */
const cure = (box, ...args) => command(box, "cure", "--listen", "127.0.0.1:0", ...args);

async function hang(box, mode, keywords) {
  const started = await reconcile(box, mode, keywords);
  await untilHung(started.pid, box.tmp);
  return started;
}

describe.concurrent("the cure command", () => {
  it.for(STACKS)(
    "ends a hang that no sidecar saw, with stacks %s, and the task keeps its result",
    async (stacks, { box }) => {
      const { run, pid } = await hang(box, "hang_thread");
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
    expect((await command(box, "ps", ...sidecar)).stdout).toContain("module scenario: finished, but it has a child");
    const [, resource] = /ansible-watchdog cure (\S+)$/.exec(nextStep);
    const { status, stdout } = await cure(box, resource, ...sidecar);
    expect([status, isRunning(pid), isRunning(child)]).toEqual([0, false, false]);
    expect(stdout).toMatch(new RegExp(`it has written to stdout.*sleep \\(pid ${child}\\)`, "s"));
    await run.succeeds();
  });

  it.for(STACKS)("refuses a working module with stacks %s, unless forced", async (stacks, { box }) => {
    const { run, module, pid } = await reconcile(box, "work_fork_exits");
    const expectRefused = async () =>
      expect(await cure(box, "AWX/prod/demo", "--stacks", stacks)).toEqual(
        refusal(/does not show that it has finished.*--force/s),
      );
    await expectRefused();
    release(pid);
    await module.next();
    await expectRefused();
    expect(isRunning(pid)).toBe(true);
    expect(await cure(box, run.job, "--stacks", stacks, "--force")).toMatchObject({
      status: 0,
      stdout: expect.stringContaining("forced"),
    });
    expect(await run.ended()).toBe(2);
  });

  it("says so if the resource is unknown, is missing, or waits for no module", async ({ box, watch }) => {
    await STALLS.worker_lock(box, named("stuck"));
    await (await watch(["--stall-after", "1s"])).record("stall", ({ reason }) => reason === "worker_lock");
    expect(await cure(box, "AWX/prod/stuck", "--force")).toEqual(refusal(/waits for no module/));
    expect(await cure(box, "AWX/prod/demo")).toEqual(refusal(/"AWX\/prod\/demo".*AWX\/prod\/stuck/s));
    expect(await cure(box)).toMatchObject({ status: 2, stderr: expect.stringMatching(/needs a RESOURCE/) });
  });
});
