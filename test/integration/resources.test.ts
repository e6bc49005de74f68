import { readFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { it, release } from "../support/fixtures.ts";
import { about, named, startOperator } from "../support/operator.ts";
import { command, LONG_LOOP, STALLS, stalledAs } from "../support/stalls.ts";
import { signal, sleep, until } from "../support/wait.ts";

const STALL = ["--stall-after", "1500ms"];

import { isWarning } from "../support/watchdog.ts";

const psJson = async (box) => JSON.parse((await command(box, "ps", "--json")).stdout);

describe.concurrent("a resource", () => {
  // First, since it mostly waits.
  it("stops failing when its retry is overdue though a slot is free", { timeout: 400_000 }, async ({ box, watch }) => {
    const watchdog = await watch(["--interval", "500ms"]);
    const failing = (options) => ({ tasks: [{ fail: {} }], times: 2, ...options });
    const blocker = { tasks: box.scenario("work_lock").tasks, ...named("blocker", "AWXBackup") };
    await startOperator(box, [failing(named("queued", "AWXBackup")), blocker], {
      env: { WORKER_AWXBACKUP_AWX_ANSIBLE_COM: "1" },
    });
    await watchdog.reaches("reconcile_consecutive_failures", { resource_name: "queued" }, 2);
    await startOperator(box, [failing(named("deleted"))]);
    await watchdog.reaches("reconcile_consecutive_failures", { resource_name: "deleted" }, 2);
    await sleep(50_000);
    expect(await watchdog.series("reconcile_consecutive_failures")).toHaveLength(2);
    await watchdog.reaches("reconcile_consecutive_failures", { resource_name: "deleted" }, undefined);
    expect(await watchdog.value("reconcile_consecutive_failures", { resource_name: "queued" })).toBe(2);
  });

  it("is looping after ten runs back to back, but not with a period between them", { timeout: 400_000 }, async ({
    box,
    watch,
  }) => {
    const watchdog = await watch();
    const tasks = [
      { name: "Stays as it is", debug: {} },
      { name: "Stamp the time", debug: {}, changed_when: true },
      { name: "Changes once", debug: {}, changed_when: "lookup('env', 'AWX_ISOLATED_DATA_DIR') is search('3$')" },
    ];
    const last = box.scenario("work_lock", { when: "lookup('env', 'AWX_ISOLATED_DATA_DIR') is search('10$')" });
    const resources = [
      { tasks: [...tasks, last.task], times: 11 },
      { tasks, times: 3, pause: 4, ...named("periodic") },
    ];
    // Outside a pod Linux may share the CPU by session, and ps takes a runner to be about as slow as its playbook.
    await startOperator(box, resources, { prefix: ["setsid"] });
    const backToBack = () => watchdog.value("reconcile_back_to_back_runs", { resource_name: "demo" });
    for (const runs of [2, 4]) await watchdog.until(`${runs} runs`, async () => (await backToBack()) >= runs);
    expect([watchdog.events("looping"), (await psJson(box)).looping]).toEqual([[], []]);
    // The eleventh run waits.
    const pid = await last.pid(300_000);
    await watchdog.record("looping");
    expect(await backToBack()).toBe(10);
    const expected = { resource: { name: "demo" }, changedTasks: [{ name: "Stamp the time", action: "debug" }] };
    expect(watchdog.events("looping")).toMatchObject([{ ...expected, runs: 10 }]);
    const [{ path }] = watchdog.events("looping")[0].changedTasks;
    expect(await watchdog.series("reconcile_task_info")).toMatchObject([{ labels: { task_path: path } }]);
    expect((await watchdog.value("reconcile_back_to_back_runs", { resource_name: "periodic" })) ?? 0).toBeLessThan(2);

    expect((await psJson(box)).looping).toMatchObject([{ ...expected, runs: 10 }]);
    expect((await command(box, "ps")).stdout).toMatch(/AWX prod\/demo: LOOPING[\s\S]*Stamp the time/);

    // No run follows: it has converged.
    release(pid);
    await watchdog.reaches("reconcile_back_to_back_runs", { resource_name: "demo" }, undefined);
    expect(await watchdog.series("reconcile_task_info")).toEqual([]);
    expect(watchdog.events("looping")).toHaveLength(1);
  });
});

describe.concurrent("a task that repeats", () => {
  it("under until is stalled with its attempts so far, until it passes", async ({ box, watch }) => {
    const watchdog = await watch(["--stall-after", "3s"]);
    const run = await STALLS.retrying(box);
    const stall = await watchdog.record("stall", (record) => record.reason === "retrying");
    const retries = () => run.output().split("FAILED - RETRYING").length - 1;
    expect(stall.attempts).toBeGreaterThanOrEqual(1);
    expect(stall.taskTotalSeconds).toBeGreaterThanOrEqual(3);
    const before = retries();
    const view = await stalledAs(watchdog, "retrying", ({ wait }) => wait.attempts > before + 1);
    await until("the runner's own count", () => retries() >= view.wait.attempts, { timeoutMs: 900 });
    expect(view.quietSeconds).toBeGreaterThan(view.wait.attempts - 1);
    expect(view.wait.summary).toContain(String(view.wait.attempts));
    expect((await command(box, "ps", "--stall-after", "3s")).stdout).toMatch(/STALLED.*\(retrying\)/);
    expect(watchdog.events("stall_over").filter(({ time }) => time > stall.time)).toEqual([]);

    box.write("restored", "");
    await run.succeeds();
    await watchdog.reaches("reconciles_total", { outcome: "successful" }, 1);
  });

  it("gives the time of its last attempt and of all, when it fails", async ({ box, watch }) => {
    const watchdog = await watch();
    await box.reconcile([{ debug: {}, until: false, retries: 3, delay: 1 }]);
    const { taskSeconds, taskTotalSeconds, runSeconds } = await watchdog.record("run_failed");
    expect(taskTotalSeconds).toBeGreaterThanOrEqual(2.9);
    expect(taskTotalSeconds).toBeLessThan(runSeconds);
    expect(taskSeconds).toBeLessThan(taskTotalSeconds - 1.5);
  });

  it("as an async poll makes no progress", async ({ box, watch }) => {
    const watchdog = await watch(["--stall-after", "4s"]);
    const module = box.scenario("work_lock", { async: 600, poll: 1 });
    const run = await box.reconcile(module.tasks);
    const pid = await module.pid();
    await until("three polls", () => run.output().split("ASYNC POLL").length > 3);
    const view = await stalledAs(watchdog, "module_lock", ({ wait }) => wait.pid === pid);
    expect([view.task.name, view.wait.attempts ?? 0]).toEqual(["Run work_lock", 0]);
    release(pid);
    await run.succeeds();
  });

  it("makes progress with each loop item, though every item is retried", async ({ box, watch }) => {
    const first = box.scenario("ok");
    const retried = {
      debug: {},
      until: false,
      retries: 1,
      delay: 1,
      ignore_errors: true,
      loop: LONG_LOOP.items,
    };
    const run = await box.reconcile([first.task, retried]);
    await first.pid();
    const watchdog = await watch(LONG_LOOP.args);
    await run.succeeds();
    await watchdog.reaches("reconciles_total", { outcome: "successful" }, 1);
    expect(run.output().match(/FAILED - RETRYING/g)).toHaveLength(LONG_LOOP.items.length);
    expect(watchdog.records.map(({ event }) => event)).toEqual(["started"]);
  });
});

describe.concurrent("the operator", () => {
  const paused = (options) => ({ tasks: [{ name: "Pause", pause: { seconds: 3600 } }], ...options });

  it("has the slots that its variables, its flag or its CPUs give each Kind", async ({ box, watch }) => {
    const watchdog = await watch();
    const env = { MAX_CONCURRENT_RECONCILES_AWX_AWX_ANSIBLE_COM: "7", WORKER_AWXBACKUP_AWX_ANSIBLE_COM: "3" };
    const kinds = ["AWX", "AWXBackup", "AWXRestore"].map((kind) => paused(named("demo", kind)));
    await startOperator(box, kinds, { env, args: ["--max-concurrent-reconciles=5"] });
    const [, cpu] = /^Cpus_allowed_list:\s+(\d+)/m.exec(readFileSync("/proc/self/status", "utf8"));
    await startOperator(box, [paused(named("demo", "Pinned"))], { prefix: ["taskset", "-c", cpu] });
    for (const [kind, slots] of Object.entries({ AWX: 7, AWXBackup: 3, AWXRestore: 5, Pinned: 1 })) {
      await watchdog.reaches("reconcile_slots", { group: "awx.ansible.com", kind }, slots);
    }
  });

  /** As when its container dies, everything in it ends together. */
  async function killContainer(box, watch) {
    const watchdog = await watch(STALL);
    const operator = await startOperator(box, [paused(), paused(named("second"))]);
    for (const name of ["demo", "second"]) await watchdog.record("stall", (stall) => about(name)(stall) && stall.task);
    for (const pid of [operator.pid, ...box.processes()]) signal(pid, "SIGKILL");
    return { watchdog, operator };
  }

  it("is reported once when it dies, with the runs that were cut off", async ({ box, watch }) => {
    const { watchdog, operator } = await killContainer(box, watch);
    const died = await watchdog.record("operator_died");
    expect([died.pid, died.cause]).toEqual([operator.pid, undefined]);
    expect(died.runs.map(({ resource }) => resource.name).sort()).toEqual(["demo", "second"]);
    for (const run of died.runs) {
      expect(run.task.name).toBe("Pause");
      expect(run.memoryBytes).toBeGreaterThan(30e6);
    }
    await sleep(1000);
    expect(await watchdog.value("reconciles_total", { outcome: "interrupted" })).toBe(2);
    expect(await watchdog.value("reconciles_total")).toBe(2);
    expect(watchdog.events("operator_died")).toHaveLength(1);
    expect(watchdog.output).not.toMatch(/"blind"|shareProcessNamespace|oom_kill|\bOOM\b|out of memory/i);
    const lastStall = watchdog.records.findLastIndex(({ event }) => event === "stall");
    expect(watchdog.records.slice(lastStall).filter(({ event }) => event === "stall_over")).toEqual([]);
  });

  it("raises no alarm when the whole pod shuts down", async ({ box, watch }) => {
    const { watchdog } = await killContainer(box, watch);
    const before = watchdog.records.length;
    await sleep(500);
    expect(await watchdog.stop("SIGTERM")).toBe(0);
    expect(watchdog.records.slice(before).filter(isWarning)).toEqual([]);
  });

  it("has its turbo servers and ssh masters counted, and shown with their memory", async ({ box, watch }) => {
    const watchdog = await watch();
    const idle = "import time; time.sleep(3600)";
    const server = box.write("cloud/common/plugins/module_utils/turbo/server.py", `pages = b"x" * 50 * 2**20\n${idle}`);
    const helpers = [
      await box.spawn(["python3", server, "--fork"]),
      await box.spawn(["python3", server, "--fork"]),
      await box.spawn(["bash", "-c", 'exec -a "ssh: /tmp/socket [mux]" sleep 3600']),
    ];
    // Neither a playbook's resource tracker nor any other server piles up.
    await box.spawn(["python3", "-c", `from multiprocessing.resource_tracker import main;${idle}`]);
    await box.spawn(["python3", box.write("server.py", idle)]);
    await watchdog.reaches("helper_processes", {}, 3);
    await until("ps to show them", async () =>
      /2 turbo servers.* 1[0-3]\d MiB/.test((await command(box, "ps")).stdout),
    );
    expect(await watchdog.value("helper_processes")).toBe(3);
    for (const { pid } of helpers) signal(pid, "SIGKILL");
    await watchdog.reaches("helper_processes", {}, 0);
  });
});
