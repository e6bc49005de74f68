import { describe, expect } from "vitest";
import { expectLeftAlone, it, release } from "../support/fixtures.ts";
import { GRACE_MS } from "../support/watchdog.ts";

const UNFINISHED = /^not proven finished: ansible_scenario_payload_\w+ may be/;
/** For work that cannot be ended by a signal. */
const SECONDS = (5 * GRACE_MS) / 1000;

describe.concurrent("a module that is still working", () => {
  it.for([
    ["on a lock", "work_lock", {}],
    ["on a lock, pipelined", "work_lock", { vars: { ansible_pipelining: true } }],
    ["on a lock, async", "work_lock", { async: 120, poll: 1 }],
    ["on a thread pool", "work_pool", {}],
    ["on a socket", "work_socket", {}],
    ["on a lock, having reset SIGINT", "work_sigint", {}],
    ["with its result printed but not flushed", "work_unflushed", {}],
  ])("is spared while it waits %s", async ([, mode, keywords], { box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario(mode, keywords);
    const run = await box.playbook(module.tasks);
    const pid = await module.pid();
    await watchdog.verdict(UNFINISHED);
    await expectLeftAlone(watchdog, pid);
    release(pid);
    await run.succeeds();
  });

  it("is spared while it waits for a child", async ({ box, watch }) => {
    const watchdog = await watch();
    const run = await box.playbook(box.scenario("work_child", { seconds: SECONDS }).tasks);
    await watchdog.verdict(UNFINISHED);
    await run.succeeds();
    expect(watchdog.events("hang")).toEqual([]);
  });
});

describe.concurrent("a module that works on after its result", () => {
  it.for([
    ["a thread writes", "late_write", /still reads or writes/],
    ["a thread sends", "late_send", /keeps waking while a socket is open/],
    ["a thread computes", "late_compute", /still uses CPU/],
    ["a child writes", "late_child", /still reads or writes/],
    ["a child is stopped", "late_stopped_child", /is stopped/],
    ["it blocks on something other than a futex", "late_sleep", /not on a futex/],
  ])("is spared while %s", async ([, mode, reason], { box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario(mode, { seconds: SECONDS });
    const run = await box.playbook(module.tasks);
    await watchdog.verdict(reason);
    await run.succeeds();
    expect(module.done()).toBe(true);
    expect(watchdog.events("hang")).toEqual([]);
  });
});
