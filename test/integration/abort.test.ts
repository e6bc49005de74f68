import { readdirSync } from "node:fs";
import { describe, expect } from "vitest";
import { writeMany } from "../support/files.ts";
import { it, release } from "../support/fixtures.ts";
import { REPO } from "../support/sandbox.ts";
import { startServers } from "../support/servers.ts";
import { inLookup, LOOKUPS, lookup, onHosts, STALLS, stalledAs, startPeer } from "../support/stalls.ts";
import { isRunning, sleep, until } from "../support/wait.ts";

const ONLY_DEADLOCKS = ["--abort-reason", "worker_lock"];

describe.concurrent("--abort-after", () => {
  it("ends a deadlocked run's whole tree, and nothing of the operator or another run", async ({ box, watch }) => {
    const neighbour = box.scenario("work_lock");
    const other = await box.reconcile(neighbour.tasks);
    const neighbourPid = await neighbour.pid();
    const before = box.processes();
    const last = box.scenario("ok");
    const run = await box.reconcile([
      { shell: "setsid sleep 3600 >/dev/null 2>&1 &" },
      box.scenario("work_lock", { async: 600, poll: 0 }).task,
      last.task,
      { name: "Deadlock", deadlock: {} },
    ]);
    // Started late, so that it never saw the daemon or the async job inside the run's tree.
    await last.pid();
    const watchdog = await watch(["--abort-after", "2s", ...ONLY_DEADLOCKS]);
    expect(await run.ended()).toBe("SIGKILL");
    await watchdog.record("abort_outcome", (record) => record.outcome === "aborted");
    expect(box.processes()).toEqual(before);
    expect(isRunning(box.operator.pid)).toBe(true);

    const expected = { job: run.job, reason: "worker_lock", task: { name: "Deadlock" }, dryRun: false, by: "sidecar" };
    expect(watchdog.events("abort")).toMatchObject([expected]);
    expect(watchdog.events("abort")[0].time - watchdog.events("started")[0].time).toBeGreaterThanOrEqual(2000);
    expect((await watchdog.status()).recentAborts).toMatchObject([expected]);
    expect(await watchdog.value("aborts_total", { reason: "worker_lock" })).toBe(1);
    expect(await watchdog.value("reconciles_total", { outcome: "aborted" })).toBe(1);
    expect(await watchdog.value("reconciles_total")).toBe(1);
    expect(await watchdog.value("reconcile_consecutive_failures")).toBe(1);
    // Only the neighbour's is left.
    await until("the temp directory to go", () => readdirSync(box.env.ANSIBLE_LOCAL_TEMP).length === 1);
    release(neighbourPid);
    await other.succeeds();
  });

  it("names the task, however long that takes to find", async ({ box, watch }) => {
    const run = await box.reconcile([{ name: "Deadlock", deadlock: {} }]);
    const first = await watch(["--stall-after", "1s"]);
    await first.record("stall", (record) => record.reason === "worker_lock");
    await writeMany(50_000, (index) => `${run.artifacts}/job_events/${1000 + index}-verbose.json`, "{}");
    const watchdog = await watch(["--abort-after", "1s", ...ONLY_DEADLOCKS]);
    expect((await watchdog.record("abort")).task).toMatchObject({ name: "Deadlock" });
    expect((await watchdog.record("run_failed")).task).toMatchObject({ name: "Deadlock" });
  });

  it("ends a run with no worker by default, for the Kinds that it is set for", async ({ box, watch }) => {
    const watchdog = await watch(["--abort-after", "AWX=2s"]);
    const backup = await STALLS.no_worker(box, { resource: "awx.ansible.com/v1beta1/AWXBackup/prod/nightly" });
    const run = await STALLS.no_worker(box);
    expect(await run.ended()).toBe("SIGKILL");
    const spared = (run) =>
      run.resource.kind === "AWXBackup" && run.wait.reason === "no_worker" && run.quietSeconds > 3;
    await watchdog.until("the backup to be overdue", async () => (await watchdog.status()).runs.some(spared));
    expect(watchdog.events("abort")).toMatchObject([{ reason: "no_worker", resource: { kind: "AWX" } }]);
    expect(backup.exit).toBeUndefined();
  });

  it("obeys dry run, and acts when that is switched off", async ({ box, watch }) => {
    const watchdog = await watch([
      "--abort-after",
      "1s",
      "--dry-run-file",
      box.write("switch", "on"),
      ...ONLY_DEADLOCKS,
    ]);
    const run = await STALLS.worker_lock(box);
    await watchdog.record("abort");
    await sleep(2000);
    expect(run.exit).toBeUndefined();
    expect(watchdog.events("abort")).toMatchObject([{ dryRun: true }]);
    box.write("switch", "off");
    await until("nothing to be left", () => box.processes().length === 0);
    expect(await watchdog.value("aborts_total")).toBe(1);
  });

  it("counts from when the reason began, not from the last progress", async ({ box, watch }) => {
    const watchdog = await watch(["--abort-after", "2s", ...ONLY_DEADLOCKS]);
    await box.reconcile([{ deadlock: { after: 3 } }]);
    expect((await watchdog.record("abort")).quietSeconds).toBeGreaterThanOrEqual(4.5);
  });
});

// The test of every stall reason holds the plainer ones.
describe.concurrent("a healthy run that looks dead", () => {
  const SOON = ["--abort-after", "2s", "--stall-after", "1500ms"];

  async function expectKept(watchdog, run) {
    await sleep(3000);
    expect(watchdog.events("abort")).toEqual([]);
    expect(run.exit).toBeUndefined();
  }

  it("is not aborted: a lookup that downloads in a pool", async ({ box, watch }) => {
    const watchdog = await watch(SOON);
    const run = await inLookup(box, ["in_pool", "download", await startPeer(box, "talks")]);
    await stalledAs(watchdog, "worker_network", ({ wait }) => wait.connection === "moving");
    await expectKept(watchdog, run);
  });

  it("is not aborted: a pause beside a worker that lingers", async ({ box, watch }) => {
    const watchdog = await watch(SOON);
    const tasks = [
      { linger: {}, run_once: true },
      { name: "Pause", pause: { seconds: 3600 } },
    ];
    const run = await onHosts(box, ["a", "b"], tasks);
    const { processes } = await stalledAs(watchdog, "other", ({ task }) => task.name === "Pause");
    expect(processes.filter(({ role }) => role === "worker")).toHaveLength(2);
    await expectKept(watchdog, run);
  });

  it("is not aborted: one host's worker is deadlocked while another's module works", async ({ box, watch }) => {
    const watchdog = await watch(SOON);
    const seconds = `{{ 3600 if inventory_hostname == 'a' else lookup('waits', 'deadlock') }}`;
    const run = await onHosts(box, ["a", "b"], [{ command: `sleep ${seconds}` }], { env: LOOKUPS });
    await stalledAs(watchdog, "module_child", ({ wait }) => wait.hosts?.length === 2);
    await expectKept(watchdog, run);
  });

  it("is not aborted: a playbook that computes, with no worker", async ({ box, watch }) => {
    const watchdog = await watch(SOON);
    // The playbook itself renders a task's name.
    const run = await box.reconcile([{ name: lookup("compute", 3600, 0), debug: {} }], { env: LOOKUPS });
    await watchdog.until("the line that computes", async () =>
      (await watchdog.status()).runs[0]?.wait.where?.startsWith("compute "),
    );
    await expectKept(watchdog, run);
  });

  it.for([
    ["fetches pages over one connection", (port) => ["fetch_pages", port], "playbook_network"],
    ["awaits a slow answer", (port) => ["await_answer", port], "playbook_network"],
    ["makes a brief connection for each page", (port) => ["fetch_pages", port, false], "playbook_polls"],
  ])("is not aborted: a playbook whose import_tasks lookup %s", async ([, terms, detail], { box, watch }) => {
    const path = `${lookup(...terms(Number(await box.peer())))}.yml`;
    const run = await box.reconcile([{ import_tasks: path }], { env: LOOKUPS });
    const watchdog = await watch(SOON);
    const isExplained = async () =>
      (await watchdog.status()).runs.some(({ stalled, wait }) => stalled && wait.detail === detail);
    await watchdog.until(detail, async () => run.exit !== undefined || (await isExplained()));
    await expectKept(watchdog, run);
  });

  it("is not aborted: a playbook with no runner that polls after its first task", async ({ box, watch }) => {
    const tasks = [{ command: "sleep 1" }, { name: lookup("fetch_pages", Number(await box.peer()), false), debug: {} }];
    const watchdog = await watch(SOON);
    const run = await box.playbook(tasks, { env: LOOKUPS });
    await watchdog.until(
      "the poll",
      async () => run.exit !== undefined || (await watchdog.status()).runs[0]?.wait.detail === "playbook_polls",
    );
    await expectKept(watchdog, run);
  });

  it("is not aborted: a playbook whose inventory plugin fetches pages", async ({ box, watch }) => {
    const env = {
      ANSIBLE_INVENTORY: box.write("pages.yml", "plugin: paged\n"),
      ANSIBLE_INVENTORY_ENABLED: "paged",
      ANSIBLE_INVENTORY_PLUGINS: `${REPO}test/fixtures/inventory_plugins`,
      PAGED_PORT: String((await startServers(box)).ports.http),
    };
    const run = await box.reconcile([{ debug: {} }], { env });
    const watchdog = await watch(SOON);
    const isExplained = ({ detail, connection }) => detail === "playbook_network" && connection === "moving";
    await watchdog.until(
      "the connection",
      async () => run.exit !== undefined || (await watchdog.status()).runs.some(({ wait }) => isExplained(wait)),
    );
    await expectKept(watchdog, run);
  });

  it("is not aborted: a playbook whose inventory script computes", async ({ box, watch }) => {
    const watchdog = await watch(SOON);
    const inventory = box.write("busy-inventory", "#!/bin/sh\nwhile :; do :; done\n", 0o755);
    const run = await box.reconcile([{ debug: {} }], { env: { ANSIBLE_INVENTORY: inventory } });
    await watchdog.until("the script", async () =>
      (await watchdog.status()).runs[0]?.processes.some(({ name }) => name === "busy-inventory"),
    );
    await expectKept(watchdog, run);
  });
});
