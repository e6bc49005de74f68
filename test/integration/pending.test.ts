import { describe, expect } from "vitest";
import { itOnModules as it, STACKS } from "../support/fixtures.ts";
import { expectCured, start, startAll } from "../support/modules.ts";
import { childrenOf, isRunning } from "../support/wait.ts";
import { GRACE_MS } from "../support/watchdog.ts";

// Finished modules in which nothing wakes, though work is still to come.

const WORK = { seconds: (8 * GRACE_MS) / 1000 };

describe.concurrent.for(STACKS)("with stacks %s, a finished module with something pending", (stacks) => {
  const hasStack = stacks === "on";

  async function expectWorkDone(watchdog, run, cases) {
    await watchdog.until("the playbook to end", () => run.exit !== undefined || watchdog.events("hang").length > 0);
    expect(watchdog.events("hang")).toEqual([]);
    await run.succeeds();
    expect(cases.filter(({ module }) => !module.done())).toEqual([]);
  }

  it("is spared within the restless grace period [versions]", async ({ box, watchWith }) => {
    const watchdog = await watchWith(stacks, ["--restless-grace-period", "1h"]);
    const { run, cases } = await startAll(box, [
      ["a job runs in a process pool", "late_pool_job", {}, WORK],
      ["a thread awaits an answer", "late_answer", {}, { ...WORK, peer: await box.peer() }],
      ...(hasStack ? [["a timer is set", "late_timer", {}, WORK]] : []),
    ]);
    await expectWorkDone(watchdog, run, cases);
  });

  it("is spared for as long as its program lives", async ({ box, watchWith }) => {
    const watchdog = await watchWith(stacks, ["--restless-grace-period", `${GRACE_MS}ms`]);
    const { run, module } = await start(box, "late_program", WORK);
    await expectWorkDone(watchdog, run, [{ module }]);
  });

  it("is cured after the restless grace period [versions]", async ({ box, watchWith }) => {
    const restlessMs = 4 * GRACE_MS;
    const watchdog = await watchWith(stacks, ["--restless-grace-period", `${restlessMs}ms`]);
    const because = (pending) => ({ record: { kind: "restless", pending } });
    const { run, cases } = await startAll(box, [
      ["no answer comes", "hang_unanswered", because("answer"), { peer: await box.peer() }],
      hasStack
        ? ["its timer is for tomorrow", "hang_timer", because("timer")]
        : ["it ran a program", "hang_after_child", because("had_child")],
    ]);
    await expectCured(watchdog, run, cases, restlessMs);
  });

  it("is ended with its idle forks, so that none holds its output [versions]", async ({ box, watchWith }) => {
    const restlessMs = 4 * GRACE_MS;
    const watchdog = await watchWith(stacks, ["--restless-grace-period", `${restlessMs}ms`]);
    const { run, module, pid } = await start(box, "hang_forks");
    const forks = childrenOf(pid);
    expect(forks).toHaveLength(1);
    await expectCured(watchdog, run, { module, record: { pending: "forks", forks: 1 } }, restlessMs);
    expect(forks.filter(isRunning)).toEqual([]);
  });

  it("is ended without a fork that has made itself a daemon", async ({ box, watchWith }) => {
    const watchdog = await watchWith(stacks, ["--restless-grace-period", `${2 * GRACE_MS}ms`]);
    const { run, module, pid } = await start(box, "hang_beside_daemon");
    const forks = childrenOf(pid);
    await expectCured(watchdog, run, { module, record: { forks: 0 } });
    expect(forks.map(isRunning)).toEqual([true]);
  });

  it("never has less than its own grace period", async ({ box, watchWith }) => {
    const graceMs = 6 * GRACE_MS;
    const periods = ["--grace-period", `scenario=${graceMs}ms`, "--restless-grace-period", `${GRACE_MS}ms`];
    const watchdog = await watchWith(stacks, periods);
    const { run, cases } = await startAll(box, [
      ["still", "hang_thread"],
      ["restless", "hang_waker"],
    ]);
    await expectCured(watchdog, run, cases, graceMs);
  });
});

it("a module whose stack shows its exit has the short grace period, though it ran a program", async ({
  box,
  watchWith,
}) => {
  const watchdog = await watchWith("on", ["--restless-grace-period", "1h"]);
  const { run, module } = await start(box, "hang_after_child");
  await expectCured(watchdog, run, { module, record: { kind: "still" } });
});
