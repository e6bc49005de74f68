import { describe, expect } from "vitest";
import { it } from "../support/fixtures.ts";
import { signal } from "../support/wait.ts";

describe.concurrent("a failure loop", () => {
  it("counts a task that fails at once on every retry, until a run succeeds", async ({ box, watch }) => {
    const watchdog = await watch();
    const tasks = [
      { name: "May fail", fail: {}, ignore_errors: true },
      { block: [{ name: "Read the admin secret", fail: {} }], always: [{ name: "Clean up", debug: {} }] },
    ];
    for (const failures of [1, 2, 3]) {
      await (await box.reconcile(tasks)).ended();
      await watchdog.reaches("reconcile_consecutive_failures", { kind: "AWX", resource_name: "demo" }, failures);
    }
    const expected = {
      resource: { name: "demo" },
      consecutiveFailures: 3,
      task: { name: "Read the admin secret", action: "fail" },
      runSeconds: expect.any(Number),
    };
    expect(await watchdog.record("run_failed", (record) => record.consecutiveFailures === 3)).toMatchObject(expected);
    expect((await watchdog.status()).failing).toMatchObject([expected]);
    expect(await watchdog.value("reconciles_total", { outcome: "failed" })).toBe(3);

    await (await box.reconcile([{ debug: {} }])).succeeds();
    await watchdog.reaches("reconcile_consecutive_failures", {}, undefined);
    expect((await watchdog.status()).failing).toEqual([]);
  });

  it("shows a backup whose connection is cut after the same quiet time, every time", async ({ box, watch }) => {
    const watchdog = await watch();
    const { task } = box.scenario("work_cut", { name: "Write pg_dump to backup", seconds: 3 });
    for (const failures of [1, 2]) {
      await (await box.reconcile([task], { resource: "awx.ansible.com/v1beta1/AWXBackup/prod/nightly" })).ended();
      const record = await watchdog.record("run_failed", (record) => record.consecutiveFailures === failures);
      expect(record).toMatchObject({ resource: { kind: "AWXBackup" }, task: { name: "Write pg_dump to backup" } });
      expect(record.taskSeconds).toBeGreaterThanOrEqual(3);
      expect(record.runSeconds).toBeGreaterThan(record.taskSeconds);
    }
  });

  it.for([
    ["playbook", "failed"],
    ["runner", "unknown"],
  ])("takes a run whose %s was killed as %s", async ([role, outcome], { box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("work_lock");
    await box.reconcile(module.tasks);
    await module.pid();
    await watchdog.reaches("modules", { state: "working" }, 1);
    signal((await watchdog.status()).runs[0].processes.find((process) => process.role === role).pid, "SIGKILL");
    await watchdog.reaches("reconciles_total", { kind: "AWX", outcome }, 1);
  });
});

describe.concurrent("leftover processes", () => {
  it("counts zombies until they are reaped", async ({ box, watch }) => {
    const watchdog = await watch();
    const script = "import os, time\nfor _ in range(3):\n  if os.fork() == 0: os._exit(0)\ntime.sleep(3600)";
    const parent = await box.spawn(["python3", "-c", script]);
    await watchdog.reaches("zombie_processes", {}, 3);
    signal(parent.pid, "SIGKILL");
    await watchdog.reaches("zombie_processes", {}, 0);
  });

  it("counts what outlives its worker as an orphan, but not an async job", async ({ box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("work_lock");
    const run = await box.playbook([box.scenario("work_lock", { async: 120, poll: 0 }).task, module.task]);
    await module.pid();
    await watchdog.reaches("modules", { state: "working" }, 2);
    expect(await watchdog.value("orphan_processes")).toBe(0);
    signal((await watchdog.status()).runs[0].processes.find((process) => process.role === "worker").pid, "SIGKILL");
    await run.ended();
    await watchdog.reaches("orphan_processes", {}, 1);
  });
});
