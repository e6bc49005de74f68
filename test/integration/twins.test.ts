import { describe, expect } from "vitest";
import { expectLeftAlone, expectSeen, itOnModules as it, release, STACKS } from "../support/fixtures.ts";
import { PIPELINED } from "../support/keywords.ts";
import { expectCured, expectSpared, MAY_BE_OWN, payloadsIn, start, startAll } from "../support/modules.ts";
import { until } from "../support/wait.ts";

// A payload directory does not say whose it is, and modules of one name often share a TMPDIR.

describe.concurrent("a hung module beside a working twin", () => {
  it.for([
    ["plain", {}],
    ["pipelined", PIPELINED],
  ])("waits for it without stacks, if both are %s", async ([, keywords], { box, watchWith }) => {
    const hung = await start(box, "hang_del", keywords);
    const twin = await start(box, "work_lock", keywords);
    const watchdog = await watchWith("off");
    const reason = new RegExp(`${payloadsIn(box.tmp)[0]} may be`);
    await expectLeftAlone(
      watchdog,
      [hung, twin].map(({ pid }) => ({ pid, reason })),
    );
    release(twin.pid);
    await twin.run.succeeds();
    await expectCured(watchdog, hung.run, { module: hung.module });
  });

  it("is cured at once by its stack", async ({ box, watchWith }) => {
    const hung = await start(box, "hang_del");
    const twin = await start(box);
    const watchdog = await watchWith("on");
    await expectCured(watchdog, hung.run, { module: hung.module, record: { proof: "stack" } });
    await expectSpared(watchdog, twin.run, { pid: twin.pid, reason: /its stack shows/ });
  });

  it.for(STACKS)(
    "is cured with two others, with stacks %s: at once by its stack, or else once a fourth has ended",
    async (stacks, { box, watchWith }) => {
      const shared = { environment: { TMPDIR: box.tmp } };
      const three = await startAll(
        box,
        ["first", "second", "third"].map((name) => [name, "hang_after_work", {}, shared]),
      );
      const fourth = await start(box);
      const watchdog = await watchWith(stacks);
      const reason = { on: /its stack shows/, off: MAY_BE_OWN };
      await expectSeen(
        watchdog,
        [...three.cases, fourth].map(({ pid }) => ({ pid, reason })),
      );
      for (const { pid } of three.cases) release(pid);
      if (stacks === "on") await three.run.succeeds();
      else
        await expectLeftAlone(
          watchdog,
          three.cases.map(({ pid }) => ({ pid, reason })),
        );
      await expectSpared(watchdog, fourth.run, { pid: fourth.pid, reason });
      await expectCured(watchdog, three.run, three.cases);
    },
  );

  it("is cured without stacks once a twin outside --root-pid ends", async ({ box, watchWith }) => {
    const hung = await start(box, "hang_del");
    const twin = await start(box);
    const watchdog = await watchWith("off", ["--root-pid", String(hung.run.pid)]);
    await expectLeftAlone(watchdog, { pid: hung.pid, reason: MAY_BE_OWN });
    release(twin.pid);
    await twin.run.succeeds();
    await expectCured(watchdog, hung.run, { module: hung.module });
  });
});

describe.concurrent("a hung module beside another's directory", () => {
  it("needs a stack if that was leaked after the hang, and the watchdog came later", async ({ box, watchWith }) => {
    const { run, module, pid } = await start(box, "hang_del");
    const victim = await start(box);
    process.kill(victim.pid, "SIGKILL");
    expect(await victim.run.ended()).toBe(2);
    await expectLeftAlone(await watchWith("off"), { pid, reason: MAY_BE_OWN });
    await expectCured(await watchWith("on"), run, { module, record: { proof: "stack" } });
  });

  it("is cured without stacks, though pipelined, if that is an async wrapper's", async ({ box, watchWith }) => {
    const { run, module } = await start(box, "hang_del", PIPELINED);
    box.mkdir("tmp/ansible_ansible.legacy.async_wrapper_payload_x1");
    await expectCured(await watchWith("off"), run, { module });
  });

  it("is cured without stacks if that is for a module of another name", async ({ box, watchWith }) => {
    const { run, module } = await start(box, "hang_del");
    const other = await box.playbook([{ command: "sleep 3600" }]);
    await until("the other module's directory", () => payloadsIn(box.tmp).some((name) => name.includes("command")));
    await expectCured(await watchWith("off"), run, { module });
    expect(other.exit).toBeUndefined();
  });
});
