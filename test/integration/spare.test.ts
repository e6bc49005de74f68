import { describe, expect } from "vitest";
import { itOnModules as it } from "../support/fixtures.ts";
import { PIPELINED, withLibraries } from "../support/keywords.ts";
import { expectSpared, MAY_BE_OWN, startAll } from "../support/modules.ts";
import { GRACE_MS } from "../support/watchdog.ts";

/** So that a module that passed for restless would be ended as soon as a still one. */
const NO_PATIENCE = ["--restless-grace-period", `${GRACE_MS}ms`];

describe.concurrent("with stacks on and off", () => {
  it("a module that is still working is spared, whatever it waits for [versions]", async ({ box, watchBoth }) => {
    const quiet = { state: "working", reason: { on: /its stack shows/, off: MAY_BE_OWN } };
    // One that never rests gives no cause to read its stack.
    const waking = { state: "working", reason: { on: /its stack shows|may be its payload/, off: MAY_BE_OWN } };
    const { run, cases } = await startAll(box, [
      ["a lock", "work_lock", quiet],
      ["a lock, pipelined", "work_lock", quiet, PIPELINED],
      ["a lock, async", "work_lock", quiet, { async: 120, poll: 1 }],
      ["a lock, having reset SIGINT", "work_sigint", quiet],
      ["a lock, in a finalizer", "work_del", quiet],
      ["a lock, in a greenlet", "work_greenlet", { state: "working", reason: MAY_BE_OWN }, withLibraries()],
      ["a lock, with its result printed but not flushed", "work_unflushed", quiet],
      ["a thread pool", "work_pool", quiet],
      ["a socket", "work_socket", waking],
      ["a child", "work_child", waking],
    ]);
    // Started late: one that saw a module start needs no witness to know that its result is still to come.
    await expectSpared(await watchBoth(NO_PATIENCE), run, cases);
  });

  it("a module that works on after its result is spared until that work is done", async ({ box, watchBoth }) => {
    const watchdogs = await watchBoth(NO_PATIENCE);
    const [tcp, unix] = [{ peer: await box.peer() }, { peer: await box.peer("unix") }];
    const because = (reason) => ({ state: "finished", reason });
    const { run, cases } = await startAll(box, [
      ["a thread writes", "late_write", because(/still reads or writes/)],
      ["a thread computes", "late_compute", because(/still uses CPU/)],
      ["a thread sends to itself", "late_send", because(/bytes move/)],
      ["a thread uploads", "late_upload", because(/bytes move/), tcp],
      ["a thread downloads", "late_download", because(/bytes move/), tcp],
      ["a thread sends over a unix socket", "late_upload", because(/cannot be measured/), unix],
      ["a thread sends over two", "late_upload_twice", because(/cannot be measured/), unix],
      ["a thread sends datagrams", "late_datagrams", because(/cannot be measured/)],
      [
        "a thread uploads, though the server has closed its side",
        "late_upload_half_closed",
        because(/bytes move/),
        tcp,
      ],
      ["a thread downloads, having closed its own side", "late_download_half_closed", because(/bytes move/), tcp],
      ["a child writes", "late_child", because(/still reads or writes/)],
      ["a child is stopped", "late_stopped_child", because(/is stopped/)],
      ["a thread polls a quiet child", "late_quiet_child", because(/has a child/)],
    ]);
    await expectSpared(watchdogs, run, cases);
    expect(cases.filter(({ module }) => !module.done())).toEqual([]);
    expect(watchdogs.flatMap((watchdog) => watchdog.events("hang"))).toEqual([]);
  });
});
