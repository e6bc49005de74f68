import { rmSync } from "node:fs";
import { describe, expect } from "vitest";
import { expectLeftAlone, expectSeen, itOnModules as it, release } from "../support/fixtures.ts";
import { expectSpared, MAY_BE_OWN, payloadsIn, start } from "../support/modules.ts";
import { slowStart } from "../support/slow-start.ts";

// Each of these sleeps on a futex and has no payload directory, as a hung module would, yet has delivered no result.

const NO_RESULT = /no result has reached|someone else deleted/;

describe.concurrent("a module whose directory went before its result [versions]", () => {
  const startSeen = async (box, mode, watchBoth) => {
    const started = await start(box, mode);
    const watchdogs = await watchBoth();
    await expectSeen(watchdogs, { pid: started.pid, reason: { on: /its stack shows/, off: MAY_BE_OWN } });
    release(started.pid);
    await started.module.next();
    return { ...started, watchdogs };
  };

  it("is spared when its fork removed the directory", async ({ box, watchBoth, watchWith }) => {
    const { run, pid, watchdogs: early } = await startSeen(box, "work_fork_exits", watchBoth);
    expect(payloadsIn(box.tmp)).toEqual([]);
    // Only a stack can tell a watchdog that came after the fork.
    const watchdogs = [...early, await watchWith("on")];
    await expectSpared(watchdogs, run, { pid, state: "working", reason: { on: /its stack shows/, off: NO_RESULT } });
  });

  it("is spared when its result is still in the buffer of a replaced sys.stdout", async ({ box, watchBoth }) => {
    const { run, pid, watchdogs } = await startSeen(box, "work_stdout_replaced", watchBoth);
    // A stack that showed work stands until there is output.
    const reason = { on: /its stack shows|no result has reached/, off: NO_RESULT };
    await expectSpared(watchdogs, run, { pid, state: "working", reason });
    expect(payloadsIn(box.tmp)).toEqual([]);
  });
});

describe.concurrent("a module that blocks before it unpacks", () => {
  const reason = /its stack shows|it is starting|no result has reached/;
  const startSlowly = async (box, steps, mode = "ok") => {
    const { environment, waiting } = slowStart(box, steps);
    const module = box.scenario(mode, { environment });
    const run = await box.playbook(module.tasks);
    return { run, module, waiting, pid: await waiting() };
  };
  const touchTmpdir = (box) => rmSync(box.write("tmp/passing", ""));

  it("is spared when it has written nothing", async ({ box, watchBoth }) => {
    const { run, pid } = await startSlowly(box, "wait");
    touchTmpdir(box);
    await expectSpared(await watchBoth(), run, { pid, reason });
  });

  it("is spared after it has written plenty, if its TMPDIR is untouched", async ({ box, watchBoth }) => {
    const { run, pid } = await startSlowly(box, "write wait");
    await expectSpared(await watchBoth(), run, { pid, reason });
  });

  it("is spared after it has written plenty, if it was seen before or by its stack [versions]", async ({
    box,
    watchBoth,
    watchWith,
  }) => {
    const early = await watchBoth();
    const { run, pid, waiting } = await startSlowly(box, "wait write wait");
    await expectSeen(early, pid);
    touchTmpdir(box);
    release(pid);
    await waiting(2);
    await expectSpared([...early, await watchWith("on")], run, { pid, reason });
  });

  it("is spared after it has unpacked, when the twin ends whose directory passed for its own", async ({
    box,
    watchBoth,
  }) => {
    const { run, pid, module } = await startSlowly(box, "write wait", "work_lock");
    const twin = await start(box);
    const watchdogs = await watchBoth();
    await expectLeftAlone(watchdogs, { pid, state: "working" });
    release(pid);
    await module.pid();
    release(twin.pid);
    await twin.run.succeeds();
    await expectSpared(watchdogs, run, { pid, reason: { on: /its stack shows/, off: MAY_BE_OWN } });
  });
});
