import { describe, expect } from "vitest";
import { it, release } from "../support/fixtures.ts";
import { named, startOperator } from "../support/operator.ts";
import { ask, command, STALLS, stalledAs } from "../support/stalls.ts";
import { isRunning, signal, until } from "../support/wait.ts";

// The commands and the sidecar share what they know.

const STALL = ["--stall-after", "1s"];
const FAILS = [{ name: "Fail", fail: {} }];

describe.concurrent("ps", () => {
  it("gives the sidecar's verdict and settings, and says when it has none to ask", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    const module = box.scenario("late_upload", { peer: await box.peer() });
    await box.reconcile(module.tasks);
    await stalledAs(watchdog, "exit_hang", ({ wait }) => wait.killPlan.plan === "at_work");
    const { stdout } = await ask(box, watchdog, "ps");
    expect(stdout).toMatch(/STALLED.*The sidecar never ends a module that may be at work/s);
    expect(stdout).not.toContain("No sidecar answered");
    expect((await command(box, "ps")).stdout).toContain("No sidecar answered");
  });

  it("shows the stack of a run that is not stalled, from the sidecar", async ({ box, watchWith }) => {
    const watchdog = await watchWith("on");
    const module = box.scenario("work_lock");
    await box.reconcile(module.tasks);
    await module.pid();
    await until("the stack", async () =>
      /stack of main/.test((await ask(box, watchdog, "ps", "AWX/prod/demo")).stdout),
    );
  });
});

describe.concurrent("a streak of failures", () => {
  it("is restored after a restart, logs no old run again, and goes on", async ({ box, watch }) => {
    for (const tasks of [FAILS, [{ debug: {} }]]) await (await box.reconcile(tasks, named("mended"))).ended();
    for (const tasks of [[{ debug: {} }], FAILS, FAILS]) await (await box.reconcile(tasks)).ended();
    const watchdog = await watch();
    await watchdog.reaches("reconcile_consecutive_failures", { resource_name: "demo" }, 2);
    expect(await watchdog.series("reconcile_consecutive_failures")).toHaveLength(1);
    await (await box.reconcile(FAILS)).ended();
    await watchdog.reaches("reconcile_consecutive_failures", {}, 3);
    await watchdog.scansFor(3000);
    expect(watchdog.events("run_failed")).toMatchObject([{ consecutiveFailures: 3 }]);
    expect(await watchdog.value("reconciles_total")).toBe(1);
  });

  it("counts an operator's runs that all fit between two scans", async ({ box, watch }) => {
    const watchdog = await watch(["--interval", "1s"]);
    await watchdog.scansFor(1000);
    signal(watchdog.child.pid, "SIGSTOP");
    const operator = await startOperator(box, [{ tasks: FAILS, times: 2 }]);
    const isOver = () => operator.output().split("PLAY RECAP").length > 2 && box.processes().length === 1;
    await until("both runs", isOver);
    signal(watchdog.child.pid, "SIGCONT");
    await watchdog.reaches("reconcile_consecutive_failures", {}, 2);
    expect(await watchdog.value("reconciles_total", { outcome: "failed" })).toBe(2);
  });

  it("counts each run that fits between two scans once, in its place", async ({ box, watch }) => {
    await startOperator(box, []);
    const watchdog = await watch(["--log-level", "debug"]);
    await watchdog.reaches("operator_up", {}, 1);
    const module = box.scenario("work_lock");
    signal(watchdog.child.pid, "SIGSTOP");
    for (const tasks of [FAILS, [{ debug: {} }], FAILS]) await (await box.reconcile(tasks)).ended();
    await box.reconcile([module.task, ...FAILS]);
    const pid = await module.pid();
    signal(watchdog.child.pid, "SIGCONT");
    await watchdog.record("run_started");
    release(pid);
    await watchdog.reaches("reconcile_consecutive_failures", {}, 2);
    await watchdog.scansFor(3000);
    expect(watchdog.events("run_failed").map((record) => record.consecutiveFailures)).toEqual([1, 1, 2]);
    expect(await watchdog.value("reconciles_total")).toBe(4);
  });
});

describe.concurrent("the sidecar records", () => {
  it("an abort by hand, which goes by the sidecar's --stall-after and dry run", async ({ box, watch }) => {
    const file = box.write("switch", "on");
    const watchdog = await watch([...STALL, "--dry-run-file", file]);
    const run = await STALLS.worker_lock(box);
    await stalledAs(watchdog, "worker_lock");
    expect(await ask(box, watchdog, "abort", "AWX/prod/demo")).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("dry run is on"),
    });
    expect(watchdog.events("abort")).toEqual([]);
    box.write("switch", "off");
    expect(await ask(box, watchdog, "abort", "AWX/prod/demo")).toMatchObject({ status: 0 });
    const failure = await watchdog.record("run_failed");
    expect([failure.outcome, failure.cause, failure.task.name]).toEqual(["aborted", undefined, "Deadlock"]);
    expect(watchdog.events("abort")).toMatchObject([{ by: "command", job: run.job, reason: "worker_lock" }]);
    expect(watchdog.events("abort_outcome")).toMatchObject([{ outcome: "aborted" }]);
    expect([
      await watchdog.value("aborts_total"),
      await watchdog.value("reconciles_total", { outcome: "aborted" }),
    ]).toEqual([1, 1]);
  });

  it("a cure by hand as one hang and one kill", async ({ box, watch }) => {
    const watchdog = await watch(["--exclude-module", "scenario"]);
    const run = await box.reconcile(box.scenario("hang_del").tasks);
    await watchdog.record("hang_outcome");
    expect(await ask(box, watchdog, "cure", "AWX/prod/demo")).toMatchObject({ status: 0 });
    await run.succeeds();
    await watchdog.reaches("kills_total", {}, 1);
    await watchdog.record("hang_outcome", ({ outcome }) => outcome === "killed");
    expect(watchdog.events("hang")).toMatchObject([
      { by: "sidecar", action: "excluded" },
      { by: "command", action: "kill", repeated: true, task: { name: "Run hang_del" } },
    ]);
    expect(watchdog.events("hang_outcome").map(({ outcome }) => outcome)).toEqual(["excluded", "killed"]);
    expect(await watchdog.value("hangs_total")).toBe(1);
  });

  it("a forced end of a working module, and does not count it as a cure", async ({ box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("work_lock");
    await box.reconcile(module.tasks);
    await module.pid();
    expect(await ask(box, watchdog, "cure", "AWX/prod/demo", "--force")).toMatchObject({ status: 0 });
    expect(await watchdog.record("hang_outcome")).toMatchObject({ by: "command", forced: true, outcome: "killed" });
    expect(watchdog.output).not.toMatch(/keeps its result|has written its result/);
    expect([await watchdog.value("kills_total"), await watchdog.value("hangs_total")]).toEqual([0, undefined]);
  });

  it("no announcement but a command's, and ends nothing for any", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    const module = box.scenario("work_lock");
    const run = await box.reconcile(module.tasks);
    await stalledAs(watchdog, "module_lock");
    const post = async (body) => {
      const options = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
      return (await fetch(`${watchdog.url}/announcements`, options)).status;
    };
    const abort = { command: "abort", runPid: run.pid };
    const ownPid = { command: "--listen", pid: watchdog.child.pid, modules: [{ pid: await module.pid() }] };
    for (const body of [null, [], abort, { ...abort, pid: process.pid }, ownPid]) {
      expect(await post(body)).toBe(403);
    }
    expect(watchdog.events("abort")).toEqual([]);

    // As if the command had been interrupted just after its announcement.
    const { pid } = await box.spawn([
      process.execPath,
      box.write("dist/cli.js", "setInterval(() => {}, 1000)"),
      "abort",
    ]);
    expect(await post({ ...abort, pid })).toBe(204);
    expect(await watchdog.record("abort_outcome")).toMatchObject({ outcome: "failed" });
    expect(isRunning(run.pid)).toBe(true);
    for (const pid of box.processes()) signal(pid, "SIGKILL");
    expect(await watchdog.record("run_failed")).toMatchObject({ outcome: "interrupted" });
  });
});

describe.concurrent("the end of a stall", () => {
  it.for([
    ["a failure", {}, true],
    ["an ignored failure", { ignore_errors: true }, undefined],
  ])("says whether it was %s, while the run goes on", async ([, keywords, taskFailed], { box, watch }) => {
    const watchdog = await watch(["--stall-after", "3s"]);
    const module = box.scenario("work_lock", { failed_when: true, ...keywords });
    await box.reconcile([{ block: [module.task], always: [{ debug: {} }, { pause: { seconds: 3600 } }] }]);
    const stall = await watchdog.record("stall", ({ reason }) => reason === "module_lock");
    release(await module.pid());
    const over = await watchdog.record("stall_over", ({ time }) => time > stall.time);
    expect([over.taskFailed, /progress again/.test(over.msg)]).toEqual([taskFailed, !taskFailed]);
  });
});
