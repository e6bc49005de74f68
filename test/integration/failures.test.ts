import { describe, expect } from "vitest";
import { it } from "../support/fixtures.ts";
import { about, named } from "../support/operator.ts";
import { command, onHosts, stalledAs } from "../support/stalls.ts";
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
      outcome: "failed",
    };
    expect(await watchdog.record("run_failed", (record) => record.consecutiveFailures === 3)).toMatchObject(expected);
    expect((await watchdog.status()).failing).toMatchObject([expected]);
    expect(await watchdog.value("reconciles_total", { outcome: "failed" })).toBe(3);
    const [{ task, cause }] = (await watchdog.status()).failing;
    expect(cause).toBeUndefined();
    expect(await watchdog.value("reconcile_task_info", { resource_name: "demo", task_path: task.path })).toBe(1);
    // Between its runs, ps has only the artifacts to go by.
    expect(JSON.parse((await command(box, "ps", "--json")).stdout).failing).toMatchObject([expected]);
    expect((await command(box, "ps")).stdout).toMatch(/AWX prod\/demo: FAILING.* 3 [\s\S]*Read the admin secret/);

    await (await box.reconcile([{ debug: {} }])).succeeds();
    await watchdog.reaches("reconcile_consecutive_failures", {}, undefined);
    expect((await watchdog.status()).failing).toEqual([]);
    expect(await watchdog.series("reconcile_task_info")).toEqual([]);
    expect(JSON.parse((await command(box, "ps", "--json")).stdout).failing).toEqual([]);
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

  it("says when the failing run is a finalizer's", async ({ box, watch }) => {
    const watchdog = await watch();
    const TIME = "2026-01-01T00:00:00Z";
    // With markUnsafe, the operator wraps each string in an object.
    const resources = { kept: undefined, deleted: TIME, wrapped: { __ansible_unsafe: TIME } };
    for (const [name, deletionTimestamp] of Object.entries(resources)) {
      const options = named(name);
      const spec = { metadata: { deletionTimestamp: TIME } };
      const extravars = { _awx_ansible_com_awx: { metadata: { name, deletionTimestamp }, spec } };
      box.write(`tmp/ansible-operator/runner/${options.resource}/env/extravars`, JSON.stringify(extravars));
      await box.reconcile([{ fail: {} }], options);
    }
    expect((await watchdog.record("run_failed", about("kept"))).finalizer).toBeFalsy();
    for (const name of ["deleted", "wrapped"]) {
      const msg = expect.stringMatching(/delet/);
      expect(await watchdog.record("run_failed", about(name))).toMatchObject({ finalizer: true, msg });
    }
    const { stdout } = await command(box, "ps", "AWX/prod/deleted");
    expect(stdout).toMatch(/finalizer/);
  });
});

describe.concurrent("a run's outcome", () => {
  const RESCUED = [{ block: [{ name: "Try the upgrade", fail: {} }], rescue: [{ name: "Roll back", debug: {} }] }];

  it("is a failure after a rescue, as it is to the operator", async ({ box, watch }) => {
    const watchdog = await watch();
    const run = await box.reconcile(RESCUED);
    await run.succeeds();
    expect(await watchdog.record("run_failed")).toMatchObject({
      outcome: "failed",
      cause: "rescued",
      task: { name: "Try the upgrade" },
      consecutiveFailures: 1,
      msg: expect.stringMatching(/operator ignores .?rescue/),
    });
    expect(await watchdog.value("reconciles_total", { outcome: "successful" })).toBeFalsy();
  });

  it("is a success after a rescue where no operator runs it", async ({ box, watch }) => {
    const watchdog = await watch();
    await box.spawn(["ansible-runner", "run", box.mkdir("plain"), "-p", box.writePlaybook(RESCUED), "-i", "1"]);
    await watchdog.reaches("reconciles_total", { outcome: "successful" }, 1);
    expect(watchdog.events("run_failed")).toEqual([]);
  });

  it("is a success after ignored failures, and with one host of two unreachable, which history names", async ({
    box,
    watch,
  }) => {
    const watchdog = await watch();
    const ssh = box.write("ssh", "#!/bin/sh\nexit 255\n", 0o755);
    const tasks = [{ fail: {}, ignore_errors: true }, { fail: {}, loop: [1, 2], ignore_errors: true }, { raw: "true" }];
    const run = await onHosts(box, ["here", `gone ansible_connection=ssh ansible_ssh_executable=${ssh}`], tasks);
    expect(await run.ended()).not.toBe(0);
    expect(run.output()).toContain("unreachable=1");
    await watchdog.reaches("reconciles_total", { outcome: "successful" }, 1);
    expect(watchdog.events("run_failed")).toEqual([]);
    expect((await command(box, "history")).stdout).toMatch(/successful +unreachable: gone$/m);
  });

  it.for([
    ["module", "failed", "process_killed"],
    ["worker", "failed", "worker_killed"],
    ["playbook", "failed", "playbook_killed"],
    ["runner", "interrupted", "runner_killed"],
  ])("after its %s is killed is %s, with the cause %s", async ([role, outcome, cause], { box, watch }) => {
    const watchdog = await watch(["--stall-after", "1s"]);
    await box.reconcile(box.scenario("work_lock").tasks);
    const { processes } = await stalledAs(watchdog, "module_lock");
    signal(processes.find((process) => process.role === role).pid, "SIGKILL");
    const record = await watchdog.record("run_failed");
    expect(record).toMatchObject({ outcome, cause, task: { name: "Run work_lock" }, consecutiveFailures: 1 });
    expect(record.peakMemoryBytes).toBeGreaterThan(30e6);
    expect(record.peakMemoryBytes).toBeLessThan(400e6);
    expect(await watchdog.value("reconciles_total", { kind: "AWX", outcome })).toBe(1);
    // Nothing here says that memory ran out.
    expect(watchdog.output).not.toMatch(/oom_kill|\bOOM\b|out of memory/i);
    expect(await watchdog.value("oom_kills_total")).toBe(0);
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
