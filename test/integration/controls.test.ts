import { execFileSync } from "node:child_process";
import { cpSync, rmSync } from "node:fs";
import { describe, expect } from "vitest";
import { expectLeftAlone, expectSeen, itOnModules as it } from "../support/fixtures.ts";
import { isRunning } from "../support/wait.ts";
import { GRACE_MS, LONG_GRACE_MS } from "../support/watchdog.ts";

async function hang(box, keywords = {}) {
  const module = box.scenario("hang_thread", keywords);
  const run = await box.reconcile(module.tasks);
  return { run, pid: await module.pid() };
}

describe.concurrent("the user's controls", () => {
  it("decides, logs and counts once in dry run, and sends no signal", async ({ box, watch }) => {
    const watchdog = await watch([], { env: { ANSIBLE_WATCHDOG_DRY_RUN: "Yes" } });
    const { run, pid } = await hang(box);
    await watchdog.record("hang_outcome");
    await watchdog.scansFor(3 * GRACE_MS);
    expect(isRunning(pid)).toBe(true);
    expect(watchdog.records.slice(1)).toMatchObject([
      { event: "hang", pid, action: "dry_run" },
      { event: "hang_outcome", outcome: "dry_run" },
    ]);
    expect(await watchdog.value("hangs_total")).toBe(1);
    expect(await watchdog.value("modules", { state: "hung" })).toBe(1);
    expect(await watchdog.value("dry_run")).toBe(1);

    process.kill(pid, "SIGKILL");
    await run.succeeds();
    await watchdog.record("hang_outcome", (record) => record.outcome === "gone");
    expect(await watchdog.value("kills_total")).toBe(0);
    expect(await watchdog.value("hang_duration_seconds_count")).toBe(1);
  });

  it("creates the hang's series at 0 when grace begins", async ({ box, watch }) => {
    const watchdog = await watch(["--grace-period", "1h"]);
    await hang(box);
    await watchdog.reaches("modules", { state: "exiting" }, 1);
    expect(await watchdog.value("hangs_total", { module: "scenario", phase: "shutdown" })).toBe(0);
  });

  it("gives each module its own grace period", async ({ box, watch }) => {
    for (const name of ["patient", "unnamed"]) cpSync(box.path("library/scenario.py"), box.path(`library/${name}.py`));
    const watchdog = await watch([
      "--grace-period",
      `${LONG_GRACE_MS}ms`,
      "--grace-period",
      `Acme.Tools.Scenario=${GRACE_MS}ms,patient=1h`,
    ]);
    const modules = Object.fromEntries(
      ["scenario", "unnamed", "patient"].map((name) => [name, box.scenario("hang_del")]),
    );
    await box.sideBySide(Object.entries(modules).map(([name, { task }]) => [{ [name]: task.scenario }]));
    const patient = { pid: await modules.patient.pid(), state: "exiting" };
    await expectSeen(watchdog, patient);
    const idleSeconds = async (name) => (await watchdog.record("hang", ({ module }) => module === name)).idleSeconds;
    expect(await idleSeconds("scenario")).toBeGreaterThanOrEqual(GRACE_MS / 1000);
    expect(await idleSeconds("scenario")).toBeLessThan(LONG_GRACE_MS / 1000);
    expect(await idleSeconds("unnamed")).toBeGreaterThanOrEqual(LONG_GRACE_MS / 1000);
    await expectLeftAlone(watchdog, patient);
    await watchdog.reaches("kills_total", {}, 2);
  });

  it("follows --dry-run-file, and takes what it cannot understand as dry run", async ({ box, watch }) => {
    const file = box.write("switch", "");
    const watchdog = await watch(["--dry-run-file", file]);
    await watchdog.reaches("dry_run", {}, 0);
    box.write("switch", '\uFEFF"True"\r\n');
    await watchdog.reaches("dry_run", {}, 1);
    const { run, pid } = await hang(box);
    await watchdog.record("hang");

    box.write("switch.new", "ture");
    execFileSync("mv", [`${file}.new`, file]);
    await watchdog.record("dry_run", (record) => /holds none of/.test(record.msg));
    execFileSync("sh", ["-c", 'mkfifo "$0.new" && mv "$0.new" "$0"', file]);
    await watchdog.record("dry_run", (record) => /cannot be read/.test(record.msg));
    await watchdog.scansFor(2 * GRACE_MS);
    expect(isRunning(pid)).toBe(true);

    rmSync(file);
    await run.succeeds();
    await watchdog.reaches("kills_total", {}, 1);
    expect(await watchdog.value("hangs_total")).toBe(1);
    // The signal has a record of its own.
    expect(watchdog.events("hang")).toMatchObject([
      { action: "dry_run", repeated: false },
      { action: "kill", repeated: true },
    ]);
  });

  it.for([
    ["an excluded module", "k8s, Acme.Tools.Scenario", {}],
    ["a pipelined module when any module is excluded", "k8s", { vars: { ansible_pipelining: true } }],
  ])("spares %s", async ([, names, keywords], { box, watch }) => {
    const watchdog = await watch(["--exclude-module", names]);
    const { pid } = await hang(box, keywords);
    await watchdog.record("hang_outcome", (record) => record.outcome === "excluded");
    await watchdog.scansFor(3 * GRACE_MS);
    expect(isRunning(pid)).toBe(true);
  });

  it("cures a module that is not excluded", async ({ box, watch }) => {
    const watchdog = await watch(["--exclude-module", "k8s", "--exclude-module", "scenario_two"]);
    await (await hang(box)).run.succeeds();
    await watchdog.reaches("kills_total", {}, 1);
  });

  it("leaves alone what is outside --root-pid, async modules too", async ({ box, watch }) => {
    const bystander = await box.spawn(["sleep", "3600"]);
    const watchdog = await watch(["--root-pid", String(bystander.pid)]);
    const [plain, detached] = await Promise.all([hang(box), hang(box, { async: 120, poll: 5 })]);
    await watchdog.scansFor(3 * GRACE_MS);
    expect(await watchdog.status()).toMatchObject({ runs: [], otherModules: [] });
    expect([plain.pid, detached.pid].filter(isRunning)).toHaveLength(2);
    // Nothing else kept them: one that has them in its scope ends both.
    await (await watch()).reaches("kills_total", {}, 2);
  });
});
