import { rmSync } from "node:fs";
import { describe, expect } from "vitest";
import { expectLeftAlone, expectSeen, itOnModules as it, release } from "../support/fixtures.ts";
import { expectSpared, MAY_BE_OWN, payloadsIn, start, startAll } from "../support/modules.ts";
import { slowStart } from "../support/slow-start.ts";
import { GRACE_MS } from "../support/watchdog.ts";

// Each of these sleeps on a futex and has no payload directory, as a hung module would, yet has delivered no result.

/** So that nothing is spared merely because it has had a child. */
const NO_PATIENCE = ["--restless-grace-period", `${GRACE_MS}ms`];
const UNPROVEN = {
  state: "working",
  reason: { on: /its stack shows|written no result/, off: /written no result|not seen to write/ },
};

const deletePayloads = (dir) => {
  for (const name of payloadsIn(dir)) rmSync(`${dir}/${name}`, { recursive: true });
};

describe.concurrent("a module whose directory went before its result is spared, with stacks on and off", () => {
  it("when its fork removed the directory, before or after the watchdog came [versions]", async ({
    box,
    watchBoth,
  }) => {
    const early = await watchBoth(NO_PATIENCE);
    const { run, cases } = await startAll(box, [
      ["it stays silent", "work_fork_exits", UNPROVEN],
      ["it warns on stderr", "work_fork_exits", UNPROVEN, { says: "stderr" }],
    ]);
    await expectSeen(
      early,
      cases.map(({ pid }) => pid),
    );
    for (const { pid } of cases) release(pid);
    for (const { module } of cases) await module.next();
    expect([0, 1].flatMap((index) => payloadsIn(box.path(`tmp-${index}`)))).toEqual([]);
    await expectSpared([...early, ...(await watchBoth(NO_PATIENCE))], run, cases);
  });

  it("when someone else deleted the directory, before or after the watchdog came", async ({ box, watchBoth }) => {
    const early = await watchBoth(NO_PATIENCE);
    const { run, cases } = await startAll(box, [
      ["it sleeps on a lock", "work_lock", UNPROVEN],
      ["it keeps waking to look at its lock", "work_poll", UNPROVEN],
      ["it has warned on stderr", "work_lock", UNPROVEN, { says: "stderr" }],
    ]);
    for (const index of cases.keys()) deletePayloads(box.path(`tmp-${index}`));
    await expectSpared([...early, ...(await watchBoth(NO_PATIENCE))], run, cases);
  });

  it("when tempfile.tempdir moved the directory [versions]", async ({ box, watchBoth }) => {
    const { environment } = slowStart(box, "move");
    const { run, pid } = await start(box, "work_lock", { environment });
    expect(payloadsIn(box.path("slow"))).toHaveLength(1);
    rmSync(box.write("tmp/passing", ""));
    await expectSpared(await watchBoth(NO_PATIENCE), run, { pid, ...UNPROVEN });
  });

  it("when a twin ends just as the directory is deleted", async ({ box, watchBoth }) => {
    const twin = await start(box);
    const [twins] = payloadsIn(box.tmp);
    const { run, pid } = await start(box);
    const watchdogs = await watchBoth(NO_PATIENCE);
    await expectSeen(watchdogs, [twin.pid, pid]);
    rmSync(`${box.tmp}/${payloadsIn(box.tmp).find((name) => name !== twins)}`, { recursive: true });
    process.kill(twin.pid, "SIGKILL");
    expect(await twin.run.ended()).toBe(2);
    await expectSpared(watchdogs, run, { pid, ...UNPROVEN });
  });

  it("when it has reset SIGINT, as finalization does, if it was watched from its start", async ({ box, watchBoth }) => {
    const watchdogs = await watchBoth(NO_PATIENCE);
    const { environment, waiting } = slowStart(box, "wait");
    const module = box.scenario("work_sigint", { environment });
    const run = await box.playbook(module.tasks);
    await expectSeen(watchdogs, await waiting());
    release(await waiting());
    const pid = await module.pid();
    deletePayloads(box.tmp);
    await expectSpared(watchdogs, run, { pid, ...UNPROVEN });
  });

  it("when its result is still in the buffer of a replaced sys.stdout [versions]", async ({ box, watchBoth }) => {
    const { run, cases } = await startAll(box, [
      ["it stays silent", "work_stdout_replaced", UNPROVEN],
      ["it warns on stderr", "work_stdout_replaced", UNPROVEN, { says: "stderr" }],
    ]);
    const watchdogs = await watchBoth(NO_PATIENCE);
    await expectSeen(
      watchdogs,
      cases.map(({ pid }) => ({ pid, reason: { on: /its stack shows/, off: MAY_BE_OWN } })),
    );
    for (const { pid } of cases) release(pid);
    for (const { module } of cases) await module.next();
    await expectSpared(watchdogs, run, cases);
  });

  it("when it printed to stdout too: by its stack, or else for the restless grace period", async ({
    box,
    watchBoth,
  }) => {
    const watchdogs = await watchBoth(["--restless-grace-period", "1h"]);
    const { run, module, pid } = await start(box, "work_fork_exits", { says: "stdout" });
    await expectSeen(watchdogs, pid);
    release(pid);
    await module.next();
    await expectSpared(watchdogs, run, { pid, reason: { on: /its stack shows/, off: /it has had a child/ } });
  });

  it("and is cured once it has written its result and hangs", async ({ box, watchWith }) => {
    const watchdog = await watchWith("off");
    const { run, pid } = await start(box, "hang_after_work");
    deletePayloads(box.tmp);
    await expectSpared(watchdog, run, { pid, ...UNPROVEN });
    await watchdog.reaches("kills_total", {}, 1);
  });
});

describe.concurrent("a module that blocks before it unpacks", () => {
  const reason = /its stack shows|it is starting|written no result|not seen to write/;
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

  it("is spared after it has written plenty, in a TMPDIR that others use [versions]", async ({ box, watchBoth }) => {
    const early = await watchBoth();
    const { run, pid, waiting } = await startSlowly(box, "wait write wait");
    await expectSeen(early, pid);
    touchTmpdir(box);
    release(pid);
    await waiting(2);
    await expectSpared([...early, ...(await watchBoth())], run, { pid, reason });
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
