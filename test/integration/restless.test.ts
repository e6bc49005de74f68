import { describe, expect } from "vitest";
import { expectLeftAlone, itOnModules as it, STACKS } from "../support/fixtures.ts";
import { expectCured, expectSpared, start, startAll } from "../support/modules.ts";
import { GRACE_MS } from "../support/watchdog.ts";

describe.concurrent("a finished module that is restless", () => {
  it.for(STACKS)("is cured after the restless grace period, with stacks %s", async (stacks, { box, watchWith }) => {
    const restlessMs = 4 * GRACE_MS;
    const watchdog = await watchWith(stacks, ["--restless-grace-period", `${restlessMs}ms`]);
    const restless = { record: { kind: "restless", proof: stacks === "on" ? "stack" : "directory" } };
    const { run, cases } = await startAll(box, [
      ["a thread only wakes and sleeps", "hang_waker", restless],
      ["a thread serves a port that nobody calls", "hang_listener", restless],
      ["a thread wakes beside an idle connection", "hang_keepalive", restless, { peer: await box.peer() }],
      ["an event loop ticks beside its self-pipe", "hang_self_pipe", restless],
      ["a thread wakes beside a self-pipe whose ends are numbered apart", "hang_pipe_apart", restless],
      ["its main thread sleeps, and not on a futex", "hang_sleep", restless],
    ]);
    await expectCured(watchdog, run, cases, restlessMs);
  });

  it("is cured after ten of its own grace periods by default", async ({ box, watch }) => {
    const watchdog = await watch(["--grace-period", "1h", "--grace-period", "scenario=400ms"]);
    const { run, module } = await start(box, "hang_waker");
    await expectCured(watchdog, run, { module, record: { kind: "restless" } }, 4000);
  });

  it("is spared within that period, so that work which no scan can see gets done", async ({ box, watchBoth }) => {
    const watchdogs = await watchBoth(["--restless-grace-period", "1h"]);
    const { run, cases } = await startAll(box, [
      [
        "a thread makes short connections",
        "late_short_connections",
        { reason: /restless/ },
        { peer: await box.peer() },
      ],
      ["a handler sleeps before its work", "late_sleep", { reason: /restless/ }],
    ]);
    await expectSpared(watchdogs, run, cases);
    expect(cases.filter(({ module }) => !module.done())).toEqual([]);
  });

  it("is never ended when that period is off, while a still one is", async ({ box, watch }) => {
    // The default would be two seconds, which is less than it is left alone for.
    const watchdog = await watch(["--grace-period", "200ms", "--restless-grace-period", "off"]);
    const { cases } = await startAll(box, [
      ["restless", "hang_waker", { reason: /restless/ }],
      ["still", "hang_thread"],
    ]);
    await watchdog.reaches("kills_total", {}, 1);
    await expectLeftAlone(watchdog, cases[0]);
    await expectLeftAlone(watchdog, cases[0]);
    expect(watchdog.events("hang")).toMatchObject([{ pid: cases[1].pid, kind: "still" }]);
  });
});
