import { symlinkSync } from "node:fs";
import { describe, expect } from "vitest";
import { expectLeftAlone, expectSeen, it, release } from "../support/fixtures.ts";
import { PIPELINED, withLibraries } from "../support/keywords.ts";
import { impostor, LOOK_ALIKES, WRAPPER_HEADER } from "../support/look-alikes.ts";
import { expectSpared, MAY_BE_OWN, NO_PATIENCE, payloadsIn, startAll, UNPROVEN } from "../support/modules.ts";
import { readIfThere, until } from "../support/wait.ts";

/** What a watchdog that started late shows of a working module that rests. Only a stack can tell it that no result came. */
const QUIET = { state: "working", reason: { on: UNPROVEN.reason.on, off: MAY_BE_OWN } };

describe.concurrent("with stacks on and off", () => {
  it("a module that is still working is spared, whatever it waits for [versions]", async ({ box, watchBoth }) => {
    // One that never rests gives no cause to read its stack.
    const waking = {
      state: "working",
      reason: { on: /its stack shows|written no result|may be its payload/, off: MAY_BE_OWN },
    };
    const { run, cases } = await startAll(box, [
      ["a lock", "work_lock", QUIET],
      ["a lock, pipelined", "work_lock", QUIET, PIPELINED],
      ["a lock, async", "work_lock", QUIET, { async: 120, poll: 1 }],
      ["a lock, having reset SIGINT", "work_sigint", QUIET],
      ["a lock, in a finalizer", "work_del", QUIET],
      ["a lock, in a greenlet", "work_greenlet", { state: "working", reason: MAY_BE_OWN }, withLibraries()],
      ["a lock, with its result printed but not flushed", "work_unflushed", QUIET],
      ["a thread pool", "work_pool", QUIET],
      ["a socket", "work_socket", waking],
      ["a child", "work_child", waking],
      ["a lock, in the module's fork", "work_fork", { isModule: false }],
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
      ["a thread uploads", "late_upload", because(/bytes move/), tcp],
      ["a thread downloads", "late_download", because(/bytes move/), tcp],
      ["a thread sends over a unix socket", "late_upload", because(/cannot be measured/), unix],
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
      // Last, since it takes half a core from the start of all that follow.
      ["a thread computes", "late_compute", because(/still uses CPU/)],
    ]);
    await expectSpared(watchdogs, run, cases);
    expect(cases.filter(({ module }) => !module.done())).toEqual([]);
    expect(watchdogs.flatMap((watchdog) => watchdog.events("hang"))).toEqual([]);
  });
});

// Each of these sleeps on a futex and has no payload directory, as a hung module would, yet has delivered no result.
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

  it("when its result is still in the buffer of a replaced sys.stdout [versions]", async ({ box, watchBoth }) => {
    const { run, cases } = await startAll(box, [
      ["it stays silent", "work_stdout_replaced", UNPROVEN],
      ["it warns on stderr", "work_stdout_replaced", UNPROVEN, { says: "stderr" }],
    ]);
    const watchdogs = await watchBoth(NO_PATIENCE);
    await expectSeen(
      watchdogs,
      cases.map(({ pid }) => ({ pid, ...QUIET })),
    );
    for (const { pid } of cases) release(pid);
    for (const { module } of cases) await module.next();
    await expectSpared(watchdogs, run, cases);
  });
});

describe.concurrent("without stacks, a working module that has printed other text is spared", () => {
  it("wherever Python put its directory [versions]", async ({ box, watchWith }) => {
    const watchdog = await watchWith("off");
    const places = ["temp", "tmp-last", "relative", "dots", "linked"].map((name) => box.mkdir(name));
    symlinkSync(places[4], box.path("absolute"));
    symlinkSync("../absolute", box.path("home/link"));
    const environments = [
      ["TEMP", { TMPDIR: "", TEMP: places[0] }],
      ["TMP, after two unusable ones", { TMPDIR: "/nonexistent", TEMP: "/dev/null", TMP: places[1] }],
      ["a relative TMPDIR", { TMPDIR: "./relative" }],
      ["a TMPDIR with .. after a missing directory", { TMPDIR: `${places[3]}/missing/..` }],
      ["a TMPDIR behind a chain of links", { TMPDIR: box.path("home/link") }],
    ];
    // These also leave their working directory, against which a relative name was resolved.
    const { run, cases } = await startAll(
      box,
      environments.map(([name, environment]) => [name, "work_chdir", {}, { environment, says: "stdout" }]),
    );
    const named = cases.map((one, index) => {
      expect(payloadsIn(places[index]), one.name).toHaveLength(1);
      return { ...one, reason: new RegExp(`${payloadsIn(places[index])[0]} may be`) };
    });
    await expectSpared(watchdog, run, named);
  });
});

describe.concurrent("what only looks like a hung module", () => {
  const pidIn = async (mark, run) => Number(await until(mark, () => readIfThere(mark), { context: run.output }));

  it("is spared: any Python but a module that a task starts [versions, launch]", async ({ box, watchBoth }) => {
    const watchdogs = await watchBoth();
    const names = Object.keys(LOOK_ALIKES);
    const markOf = (index) => box.path(`impostor-${index}`);
    const run = await box.sideBySide(
      names.map((name, index) => [
        { name, ...LOOK_ALIKES[name](box, (header) => impostor(markOf(index), header), `case${index}`) },
      ]),
    );
    const cases = names.map(async (name, index) => ({ name, pid: await pidIn(markOf(index), run), isModule: false }));
    await expectSpared(watchdogs, run, await Promise.all(cases));
    expect(watchdogs.flatMap((watchdog) => watchdog.events("hang"))).toEqual([]);
  });

  it("is spared: a wrapper that no worker started", async ({ box, watchBoth }) => {
    const mark = box.path("impostor");
    const script = box.write("AnsiballZ_kept.py", impostor(mark, WRAPPER_HEADER));
    const pid = await pidIn(mark, await box.spawn(["sh", "-c", `python3 ${script} && sleep 0`]));
    await expectLeftAlone(await watchBoth(), { pid, reason: /not started directly by an Ansible worker/ });
  });
});
