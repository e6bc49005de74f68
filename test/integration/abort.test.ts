import { readdirSync } from "node:fs";
import { describe, expect } from "vitest";
import { it, pollAsByDefault, release } from "../support/fixtures.ts";
import { named } from "../support/operator.ts";
import { command, refusal, stalledAs } from "../support/stalls.ts";
import { isRunning, until } from "../support/wait.ts";

const STALL = ["--stall-after", "1s"];

/** From ansible-core 2.22 on, a playbook also has a directory for its socket. */
const PER_RUN = Number(process.env.MATRIX_ANSIBLE?.split(".")[1]) >= 22 ? 4 : 3;

const tempDirectories = (box) =>
  [box.env.ANSIBLE_LOCAL_TEMP, box.env.ANSIBLE_REMOTE_TEMP, box.tmp]
    .flatMap((parent) => readdirSync(parent))
    .filter((name) => /^(ansible(-local-|-tmp-|_.*_payload_)|pymp-)/.test(name))
    .sort();

describe.concurrent("--abort-after", () => {
  it("ends a deadlocked run's whole tree, and nothing of the operator or another run", async ({ box, watch }) => {
    pollAsByDefault(box);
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
    const watchdog = await watch(["--abort-after", "2s", "--abort-reason", "worker_lock"]);
    expect(await run.ended()).toBe("SIGKILL");
    await watchdog.record("abort_outcome", (record) => record.outcome === "aborted");
    expect(box.processes()).toEqual(before);
    expect(isRunning(box.operator.pid)).toBe(true);

    const expected = { job: run.job, reason: "worker_lock", task: { name: "Deadlock" }, dryRun: false, by: "sidecar" };
    expect(watchdog.events("abort")).toMatchObject([expected]);
    expect(watchdog.events("abort")[0].time - watchdog.events("started")[0].time).toBeGreaterThanOrEqual(2000);
    expect((await watchdog.status()).recentAborts).toMatchObject([expected]);
    await watchdog.reaches("aborts_total", { reason: "worker_lock" }, 1);
    await watchdog.reaches("reconciles_total", { outcome: "aborted" }, 1);
    await watchdog.reaches("reconciles_total", {}, 1);
    await watchdog.reaches("reconcile_consecutive_failures", {}, 1);
    // Only the neighbour's is left.
    await until("the temp directory to go", () => readdirSync(box.env.ANSIBLE_LOCAL_TEMP).length === 1);
    release(neighbourPid);
    await other.succeeds();
  });
});

describe.concurrent("the abort command", () => {
  it("ends one run with its temp directories, and leaves its twin's alone [versions]", async ({ box, watch }) => {
    const twin = box.scenario("work_lock");
    const other = await box.reconcile(twin.tasks, named("twin"));
    const twinPid = await twin.pid();
    const [processes, directories] = [box.processes(), tempDirectories(box)];
    expect(directories).toHaveLength(PER_RUN);
    const run = await box.reconcile(box.scenario("work_lock").tasks);
    const watchdog = await watch(STALL);
    const view = await stalledAs(watchdog, "module_lock", ({ job }) => job === run.job);
    expect(tempDirectories(box)).toHaveLength(2 * PER_RUN);

    for (const name of ["abort", "cure", "ps"]) {
      expect(await command(box, name, "AWX/prod/dem")).toEqual(refusal(/"AWX\/prod\/dem".*AWX\/prod\/demo/s));
    }
    expect(await command(box, "abort", "AWX/prod/demo")).toEqual(refusal(/not stalled.*--force/s));

    const { status, stdout } = await command(box, "abort", "awx/prod/demo", ...STALL);
    expect([status, box.processes(), tempDirectories(box)]).toEqual([0, processes, directories]);
    expect(stdout).toContain("AWX prod/demo");
    for (const wanted of ["runner", "playbook", "worker", "module"]) {
      expect(stdout).toContain(`${wanted} (pid ${view.processes.find(({ role }) => role === wanted).pid})`);
    }
    expect(isRunning(box.operator.pid)).toBe(true);
    release(twinPid);
    await other.succeeds();
    await watchdog.reaches("reconciles_total", {}, 2);
    expect(watchdog.events("run_failed")).toMatchObject([{ job: run.job }]);
  });
});
