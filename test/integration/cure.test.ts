import { statSync } from "node:fs";
import { describe, expect } from "vitest";
import { it as base, expectSeen, release, STACKS } from "../support/fixtures.ts";
import { startJob } from "../support/jobs.ts";
import { PIPELINED, withLibraries } from "../support/keywords.ts";
import { expectCured, startAll, untilHung } from "../support/modules.ts";
import { waitingLine } from "../support/stalls.ts";
import { readIfThere } from "../support/wait.ts";
import { FEWER_SCANS, GRACE_MS } from "../support/watchdog.ts";

const PYTHON = process.env.MODULE_PYTHON ?? "{{ ansible_playbook_python }}";

/** Ansible up to 2.14 splits the interpreter into words. Newer versions need a script for its options. */
function withOptions(box, vars = {}) {
  const command = `${PYTHON} -u -W ignore`;
  const script = box.write("bin/python3", '#!/bin/sh\nexec $COMMAND "$@"\n', 0o755);
  const interpreter = `{% if ansible_version.minor <= 14 %}{{ command }}{% else %}${script}{% endif %}`;
  return { vars: { command, ansible_python_interpreter: interpreter, ...vars }, environment: { COMMAND: command } };
}

const RESTLESS_MS = 4 * GRACE_MS;

const it = base.extend({
  /** Starts one watchdog with stacks and one without. They begin in dry run, so that both can judge one playbook. */
  watchDry: async ({ box, watchWith }, use) => {
    const args = (stacks) => ["--restless-grace-period", `${RESTLESS_MS}ms`, "--dry-run-file", box.write(stacks, "on")];
    await use(() => Promise.all(STACKS.map((stacks) => watchWith(stacks, [...FEWER_SCANS, ...args(stacks)]))));
  },
});

/**
 * Each watchdog calls each case hung, with the fields that the case has under `record`, and under `on` or `off`.
 * Then the watchdog whose --stacks is `curing` leaves dry run, and records each kill with the fields under `kill`.
 * The playbook checks that each module's own result arrived.
 */
async function expectCuredAfterBoth(box, watchdogs, curing, { run, cases }) {
  for (const watchdog of watchdogs) {
    const proof = watchdog.stacks === "on" ? "stack" : "directory";
    for (const { name, module, pid, record, [watchdog.stacks]: own } of cases) {
      const hang = await watchdog.record("hang", (hang) => hang.pid === pid);
      expect(hang, `${name}, with stacks ${watchdog.stacks}`).toMatchObject({ proof, ...record, ...own });
      // The module leaves its mark just before it prints its result.
      const idleMs = hang.time - Math.max(statSync(`${module.mark}.pid`).mtimeMs, watchdog.events("started")[0].time);
      expect(idleMs, name).toBeGreaterThanOrEqual(hang.kind === "restless" ? RESTLESS_MS : GRACE_MS);
    }
  }
  box.write(curing, "off");
  await run.succeeds();
  const watchdog = watchdogs[STACKS.indexOf(curing)];
  await watchdog.reaches("kills_total", {}, cases.length);
  for (const { name, pid, kill = {} } of cases) {
    expect(await watchdog.record("hang", (hang) => hang.pid === pid && hang.action === "kill"), name).toMatchObject(
      kill,
    );
  }
  expect(watchdogs.flatMap((watchdog) => watchdog.events("scan_error"))).toEqual([]);
}

describe.concurrent("with stacks on and off, a module that hangs at exit", () => {
  it("is cured wherever it hangs [versions]", async ({ box, watchDry }) => {
    const watchdogs = await watchDry();
    const still = (fields) => ({ record: { module: "scenario", kind: "still", phase: "shutdown", ...fields } });
    const anyProof = expect.stringMatching(/^(stack|directory)$/);
    const started = await startAll(box, [
      ["in __del__ at finalization", "hang_del", still({ phase: "finalization" })],
      ["joining a non-daemon thread", "hang_thread", still()],
      ["joining a thread pool", "hang_pool", still()],
      ["in an atexit handler", "hang_atexit", still()],
      ["in an atexit handler with no frames", "hang_builtin", still({ proof: anyProof }), { held: true }],
      ["in a C exit handler", "hang_c_exit", still({ phase: "finalization", proof: "directory" })],
      ["with greenlet loaded", "hang_greenlet", still({ proof: "directory" }), { ...withLibraries(), held: true }],
      ["with an idle connection", "hang_connected", still(), { peer: await box.peer() }],
      ["with a SIGTERM handler that prints", "hang_sigterm", still()],
    ]);
    // These two have no stack that proves anything, so their writes must be seen, in directories that nothing watches yet.
    const held = started.cases.filter(({ module }) => module.task.scenario.held).map(({ pid }) => pid);
    await expectSeen(watchdogs, held);
    held.forEach(release);
    await expectCuredAfterBoth(box, watchdogs, "on", started);
    for (const watchdog of watchdogs) {
      await watchdog.reaches("hangs_total", { module: "scenario", phase: "finalization" }, 2);
      await watchdog.reaches("hangs_total", { module: "scenario", phase: "shutdown" }, 7);
    }
  });

  it("is cured however it was launched [versions, launch]", async ({ box, watchDry }) => {
    const watchdogs = await watchDry();
    const quoting = { environment: { NOTE: `it's "a; b" | $c\n` } };
    const bash = { ansible_shell_executable: "/bin/bash" };
    const launches = [
      ["plain", "plain", {}],
      ["under bash, which leaves out a shell", "plain", { vars: bash }],
      ["with interpreter options", "plain", withOptions(box)],
      ["with a TMPDIR of its own", "plain", { environment: { TMPDIR: box.mkdir("own tmp é") } }],
      ["pipelined", "pipelined", PIPELINED],
      ["pipelined, with an environment that needs quoting", "pipelined", { ...PIPELINED, ...quoting }],
      ["pipelined, with interpreter options", "pipelined", withOptions(box, PIPELINED.vars)],
      ["async", "async", { async: 120, poll: 1 }],
    ];
    const started = await startAll(
      box,
      launches.map(([name, launch, keywords]) => [name, "hang_after_work", { record: { launch } }, keywords]),
    );
    // Where no shell betrays it, a bare Python is known for a module only by what it shows while it works.
    await expectSeen(watchdogs, started.cases);
    for (const { pid } of started.cases) release(pid);
    await expectCuredAfterBoth(box, watchdogs, "off", started);
  });

  it("is cured after the restless grace period if it wakes or has something pending [versions]", async ({
    box,
    watchDry,
  }) => {
    const watchdogs = await watchDry();
    const restless = (fields) => ({ record: { kind: "restless", ...fields } });
    const peer = { peer: await box.peer() };
    const started = await startAll(box, [
      ["its idle fork holds its output", "hang_forks", { ...restless({ pending: "forks" }), kill: { forks: 1 } }],
      ["its fork has made itself a daemon", "hang_beside_daemon", { ...restless(), kill: { forks: 0 } }],
      ["a thread only wakes and sleeps", "hang_waker", restless()],
      ["a thread serves a port that nobody calls", "hang_listener", restless()],
      ["a thread wakes beside an idle connection", "hang_keepalive", restless(), peer],
      ["an event loop ticks beside its self-pipe", "hang_self_pipe", restless()],
      ["its main thread sleeps, and not on a futex", "hang_sleep", restless()],
      ["no answer comes", "hang_unanswered", restless({ pending: "answer" }), peer],
      ["its timer is for tomorrow", "hang_timer", { on: { kind: "restless", pending: "timer" } }],
      ["it ran a program", "hang_after_child", { off: { kind: "restless", pending: "had_child" } }],
    ]);
    await expectCuredAfterBoth(box, watchdogs, "on", started);
    // Of the two forks, only the daemon outlives its module.
    const commandLines = box.processes().map((pid) => readIfThere(`/proc/${pid}/cmdline`) ?? "");
    expect(commandLines.filter((line) => line.includes("AnsiballZ_scenario"))).toHaveLength(1);
  });

  it("is cured when the hang began before the watchdog started, after a whole grace period", async ({
    box,
    watchDry,
  }) => {
    const started = await startAll(box, [
      ["plain", "hang_del"],
      ["pipelined", "hang_del", {}, PIPELINED],
    ]);
    for (const [index, { pid }] of started.cases.entries()) await untilHung(pid, box.path(`tmp-${index}`));
    await expectCuredAfterBoth(box, await watchDry(), "off", started);
  });
});

describe.concurrent("a module that hangs at exit", () => {
  it("is cured under ansible-runner, with all the evidence in the record", async ({ box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("hang_after_work");
    const run = await box.reconcile(module.tasks);
    const pid = await module.pid();
    const isKnown = (view) => view.task && view.cpuCores !== undefined && view.modules.length > 0;
    await watchdog.until("the task", async () => (await watchdog.status()).runs.some(isKnown));
    release(pid);
    const record = {
      launch: "plain",
      by: "sidecar",
      resultWritten: true,
      payloadDirectory: "gone",
      wchan: expect.stringContaining("futex"),
      threads: 2,
      cpuCores: expect.any(Number),
      resource: { group: "awx.ansible.com", version: "v1beta1", kind: "AWX", namespace: "prod", name: "demo" },
      job: run.job,
      task: { name: "Run hang_after_work", action: "scenario", path: expect.stringMatching(/playbook-\d+\.yml:\d+$/) },
    };
    await expectCured(watchdog, run, { module, record });
    expect(watchdog.events("hang")[0].idleSeconds).toBeGreaterThanOrEqual(GRACE_MS / 1000);
    expect(watchdog.events("hang")[0].memoryBytes).toBeGreaterThan(5e6);
    expect(watchdog.records.map(({ event }) => event)).toEqual(["started", "hang", "hang_outcome"]);
    await watchdog.reaches("hang_duration_seconds_count", {}, 1);
    expect((await watchdog.status()).recentKills).toMatchObject([{ module: "scenario", outcome: "killed" }]);
  });

  it("has the line that waits in its record [versions]", async ({ box, watch }) => {
    const watchdog = await watch();
    const culprits = { finalizer: "__del__", thread: "watch_pods", handler: "flush_reports" };
    await (await box.playbook(Object.keys(culprits).map((mode) => ({ culprit: { mode } })))).succeeds();
    await watchdog.until("three hangs", () => watchdog.events("hang").length === 3);
    for (const [index, name] of Object.values(culprits).entries()) {
      const { where, stack, proof } = watchdog.events("hang")[index];
      const line = waitingLine("library/culprit.py", name);
      // Which package holds a `library/` module depends on Ansible's version.
      expect([where.replace("/legacy/", "/modules/"), proof]).toEqual([
        `${name} (ansible/modules/culprit.py:${line})`,
        "stack",
      ]);
      const frame = { function: name, file: expect.stringMatching(/culprit\.py$/), line };
      expect(stack.flatMap(({ frames }) => frames)).toContainEqual(frame);
      expect(JSON.stringify(stack)).not.toContain("_payload");
    }
  });

  it("is cured in a job pod, under its job id", async ({ box, watch }) => {
    const watchdog = await watch();
    const job = await startJob(box, box.scenario("hang_after_work", { seconds: 2 }).tasks);
    await job.succeeds();
    expect(job.output()).toContain('"status": "successful"');
    expect(await watchdog.record("hang")).toMatchObject({ job: "77", module: "scenario" });
    await watchdog.reaches("reconciles_total", { outcome: "successful" }, 1);
    await watchdog.reaches("reconciles_total", {}, 1);
  });
});
