import { readFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { writeMany } from "../support/files.ts";
import { it, release } from "../support/fixtures.ts";
import { LONG_LOOP, STALLS, stalledAs } from "../support/stalls.ts";
import { sleep, until } from "../support/wait.ts";

const STALL = ["--stall-after", "1500ms"];
const DEMO = {
  group: "awx.ansible.com",
  version: "v1beta1",
  kind: "AWX",
  resource_namespace: "prod",
  resource_name: "demo",
};

function memoryBytes(pid, field) {
  const rollup = readFileSync(`/proc/${pid}/smaps_rollup`, "utf8");
  return 1024 * Number(new RegExp(`^${field}: +(\\d+)`, "m").exec(rollup)[1]);
}

const SLEEP = { name: "sleep", pid: expect.any(Number) };
const LOOPBACK = expect.arrayContaining([expect.stringMatching(/^127\.0\.0\.1:\d+$/)]);
const DETAILS = {
  exit_hang: { module: "scenario" },
  module_child: { module: "scenario", program: SLEEP },
  module_busy: { module: "scenario" },
  module_lock: { module: "scenario" },
  module_network: { peers: LOOPBACK, connection: "silent" },
  pipe_held: { program: SLEEP },
  worker_child: { program: SLEEP },
  worker_network: { peers: LOOPBACK, connection: "silent" },
};
const ABORTED_BY_DEFAULT = ["worker_lock", "no_worker"];

describe.concurrent("a stalled reconcile", () => {
  it.for(Object.keys(STALLS))("is named as %s, and aborted only if it is dead", async (reason, { box, watch }) => {
    const watchdog = await watch([...STALL, "--dry-run", "--abort-after", "2s"]);
    const run = await STALLS[reason](box);
    // A slow start is a stall too, in which a request may have only just been sent.
    const stalled = await stalledAs(watchdog, reason, ({ wait }) => !["moving", "open"].includes(wait.connection));
    expect(stalled).toMatchObject({ job: run.job, wait: DETAILS[reason] ?? {} });
    const hasTask = !["no_worker", "starting"].includes(reason);
    if (hasTask) expect(stalled.task.path).toContain(run.playbook);
    const role = reason.replace("exit", "module").split("_")[0];
    if (role === "module" || role === "worker") {
      expect(stalled.processes.find(({ pid }) => pid === stalled.wait.pid)).toMatchObject({ role });
    }
    await watchdog.record("stall", (record) => record.reason === reason && record.resource.name === "demo");

    await sleep(2500);
    const dead = ABORTED_BY_DEFAULT.includes(reason);
    if (dead) await watchdog.record("abort");
    expect(watchdog.events("abort")).toMatchObject(dead ? [{ reason }] : []);
    await watchdog.reaches("reconcile_stalled", { ...DEMO, reason }, 1);
    expect(await watchdog.series("reconcile_stalled")).toHaveLength(1);
    const paths = (await watchdog.series("reconcile_task_info", DEMO)).map(({ labels }) => labels.task_path);
    expect(paths).toEqual(hasTask ? [stalled.task.path] : []);
    const thisStall = watchdog.records.slice(watchdog.records.findLastIndex(({ event }) => event === "stall_over") + 1);
    expect(thisStall.filter((record) => record.event === "stall" && record.reason === reason)).toHaveLength(1);
  });

  it("keeps its reason while its module works in bursts", async ({ box, watch }) => {
    await box.reconcile([{ culprit: { mode: "bursts" } }]);
    const watchdog = await watch(["--stall-after", "4s"]);
    await stalledAs(watchdog, "module_busy");
    for (let look = 0; look < 20; look++) {
      expect(await watchdog.series("reconcile_stalled")).toMatchObject([{ labels: { reason: "module_busy" } }]);
      await sleep(100);
    }
  });

  it("is logged before its end is, however long its task takes to find", async ({ box, watch }) => {
    const module = box.scenario("work_lock");
    const run = await box.reconcile(module.tasks);
    const pid = await module.pid();
    await writeMany(50_000, (index) => `${run.artifacts}/job_events/${1000 + index}-verbose.json`, "{}");
    // A stall that ends while its stack is being read is not told at all.
    const watchdog = await watch(["--stall-after", "1s", "--stacks", "off"]);
    await until("the stall", () => watchdog.value("reconcile_stalled"), { everyMs: 5 });
    release(pid);
    await watchdog.record("stall_over");
    // The released module may show a second reason before the run moves on.
    const first = watchdog.records.find(({ event }) => event.startsWith("stall"));
    expect(first).toMatchObject({ event: "stall", reason: "module_lock", task: { name: "Run work_lock" } });
  });

  it.for([
    ["v1/ConfigMap/prod/demo", { group: "", version: "v1", kind: "ConfigMap", resource_namespace: "prod" }],
    ["acme.io/v1/Fleet/demo", { group: "acme.io", version: "v1", kind: "Fleet", resource_namespace: "" }],
    ["v1/Namespace/demo", { group: "", version: "v1", kind: "Namespace", resource_namespace: "" }],
  ])("has the labels of %s", async ([resource, labels], { box, watch }) => {
    const watchdog = await watch(STALL);
    const { job } = await box.reconcile(box.scenario("work_lock").tasks, { resource });
    await watchdog.reaches("reconcile_stalled", { ...labels, resource_name: "demo", reason: "module_lock" }, 1);
    expect((await watchdog.status()).runs).toMatchObject([{ job, task: { name: "Run work_lock" } }]);
  });

  it("is watched without labels when no runner is above it", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    await box.playbook(box.scenario("work_lock").tasks);
    await watchdog.reaches("reconcile_stalled", { kind: "", resource_name: "", reason: "module_lock" }, 1);
  });

  it("is named at once if it stalled before the watchdog started", async ({ box, watch }) => {
    const module = box.scenario("work_lock");
    await box.reconcile(module.tasks);
    await module.pid();
    await sleep(4000);
    const watchdog = await watch(["--stall-after", "4s"]);
    const first = await watchdog.until("the first scan", async () => (await watchdog.status()).runs[0]);
    expect(first.quietSeconds).toBeGreaterThanOrEqual(4);
    await watchdog.reaches("reconcile_stalled", DEMO, 1);
  });

  it("follows its Kind's threshold", async ({ box, watch }) => {
    const watchdog = await watch(["--stall-after", "1s,AWXBackup=2h"]);
    const backup = box.scenario("work_lock");
    await box.reconcile(backup.tasks, { resource: "awx.ansible.com/v1beta1/AWXBackup/prod/nightly" });
    await backup.pid();
    await box.reconcile(box.scenario("work_lock").tasks);
    await watchdog.reaches("reconcile_stalled", { kind: "AWX", reason: "module_lock" }, 1);
    expect(await watchdog.series("reconcile_stalled")).toHaveLength(1);
    expect(await watchdog.series("reconcile_start_timestamp_seconds")).toHaveLength(2);
  });

  it("shares its series with a second run of the resource, and they go when the runs do", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    const modules = [box.scenario("work_lock"), box.scenario("work_socket")];
    const before = Date.now() / 1000;
    const runs = await Promise.all(modules.map((module) => box.reconcile(module.tasks)));
    const pids = await Promise.all(modules.map((module) => module.pid()));
    await watchdog.until(
      "two stalls",
      async () => (await watchdog.status()).runs.filter((run) => run.stalled).length === 2,
    );
    for (const name of ["stalled", "memory_bytes", "cpu_cores", "last_progress_timestamp_seconds"]) {
      expect(await watchdog.series(`reconcile_${name}`), name).toMatchObject([{ labels: DEMO }]);
    }
    // Each worker shares most of its pages with its playbook.
    const members = (await watchdog.status()).runs.flatMap((run) => run.processes);
    const total = (field) => members.reduce((sum, { pid }) => sum + memoryBytes(pid, field), 0);
    await watchdog.until("the memory to be read", async () => {
      const bytes = await watchdog.value("reconcile_memory_bytes");
      return bytes >= total("Pss_Anon") * 0.9 && bytes < total("Rss") * 0.8;
    });
    expect(await watchdog.value("reconcile_start_timestamp_seconds")).toBeGreaterThan(before - 1);
    expect(await watchdog.value("reconcile_start_timestamp_seconds")).toBeLessThan(Date.now() / 1000 - 1);

    pids.forEach(release);
    await Promise.all(runs.map((run) => run.succeeds()));
    await watchdog.reaches("reconciles_total", { kind: "AWX", outcome: "successful" }, 2);
    expect(await watchdog.value("reconcile_duration_seconds_count", { kind: "AWX" })).toBe(2);
    expect(await watchdog.get("/metrics")).not.toContain("resource_name=");
  });

  it("blames the deadlocked worker, not an async job that the run left behind", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    await box.reconcile([box.scenario("work_child", { async: 120, poll: 0 }).task, { deadlock: {} }]);
    await watchdog.reaches("reconcile_stalled", { reason: "worker_lock" }, 1);
  });
});

describe.concurrent("a long run that keeps making progress", () => {
  it.for(["reconcile", "playbook"])("is not stalled: %s", async (kind, { box, watch }) => {
    const first = box.scenario("ok");
    const { task } = box.scenario("work_lock", { seconds: 2, loop: LONG_LOOP.items.slice(9) });
    const run = await box[kind]([first.task, task]);
    await first.pid();
    const watchdog = await watch(LONG_LOOP.args);
    await run.succeeds();
    await watchdog.reaches("reconciles_total", { outcome: kind === "reconcile" ? "successful" : "unknown" }, 1);
    expect(watchdog.records.map(({ event }) => event)).toEqual(["started"]);
  });
});
