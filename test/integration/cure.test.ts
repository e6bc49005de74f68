import { describe, expect } from "vitest";
import { expectSeen, it, release, STACKS } from "../support/fixtures.ts";
import { startJob } from "../support/jobs.ts";
import { PIPELINED, withLibraries } from "../support/keywords.ts";
import { expectCured, startAll, untilHung } from "../support/modules.ts";
import { waitingLine } from "../support/stalls.ts";
import { readIfThere } from "../support/wait.ts";
import { GRACE_MS } from "../support/watchdog.ts";

const PYTHON = process.env.MODULE_PYTHON ?? "{{ ansible_playbook_python }}";

/** Ansible up to 2.14 splits the interpreter into words. Newer versions need a script for its options. */
function withOptions(box, vars = {}) {
  const command = `${PYTHON} -u -W ignore`;
  const script = box.write("bin/python3", '#!/bin/sh\nexec $COMMAND "$@"\n', 0o755);
  const interpreter = `{% if ansible_version.minor <= 14 %}{{ command }}{% else %}${script}{% endif %}`;
  return { vars: { command, ansible_python_interpreter: interpreter, ...vars }, environment: { COMMAND: command } };
}

describe.concurrent.for(STACKS)("with stacks %s, a module that hangs at exit", (stacks) => {
  const proof = stacks === "on" ? "stack" : "directory";

  it("is cured wherever it hangs [versions]", async ({ box, watchWith }) => {
    const watchdog = await watchWith(stacks);
    const still = (fields) => ({ record: { module: "scenario", kind: "still", phase: "shutdown", proof, ...fields } });
    const anyProof = expect.stringMatching(/^(stack|directory)$/);
    const { run, cases } = await startAll(box, [
      ["in __del__ at finalization", "hang_del", still({ phase: "finalization" })],
      ["joining a non-daemon thread", "hang_thread", still()],
      ["joining a thread pool", "hang_pool", still()],
      ["in an atexit handler", "hang_atexit", still()],
      ["in weakref.finalize", "hang_finalize", still()],
      ["in an atexit handler with no frames", "hang_builtin", still({ proof: anyProof })],
      ["in a C exit handler", "hang_c_exit", still({ phase: "finalization", proof: "directory" })],
      ["with greenlet loaded", "hang_greenlet", still({ proof: "directory" }), withLibraries()],
      ["with an idle connection", "hang_connected", still(), { peer: await box.peer() }],
      ["with a SIGTERM handler that prints", "hang_sigterm", still()],
    ]);
    await expectCured(watchdog, run, cases);
    await watchdog.reaches("hangs_total", { module: "scenario", phase: "finalization" }, 2);
    await watchdog.reaches("hangs_total", { module: "scenario", phase: "shutdown" }, 8);
  });

  it("is cured however it was launched [versions, launch]", async ({ box, watchWith }) => {
    const watchdog = await watchWith(stacks);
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
    const { run, cases } = await startAll(
      box,
      launches.map(([name, launch, keywords]) => [name, "hang_after_work", { record: { launch, proof } }, keywords]),
    );
    // Where no shell betrays it, a bare Python is known for a module only by what it shows while it works.
    await expectSeen(watchdog, cases);
    for (const { pid } of cases) release(pid);
    await expectCured(watchdog, run, cases);
    expect(watchdog.events("scan_error")).toEqual([]);
  });

  it("is cured after the restless grace period if it wakes or has something pending [versions]", async ({
    box,
    watchWith,
  }) => {
    const restlessMs = 4 * GRACE_MS;
    const watchdog = await watchWith(stacks, ["--restless-grace-period", `${restlessMs}ms`]);
    const restless = (fields) => ({ record: { kind: "restless", proof, ...fields } });
    const peer = { peer: await box.peer() };
    const { run, cases } = await startAll(box, [
      ["its idle fork holds its output", "hang_forks", restless({ pending: "forks", forks: 1 })],
      ["its fork has made itself a daemon", "hang_beside_daemon", { record: { forks: 0 } }],
      ["a thread only wakes and sleeps", "hang_waker", restless()],
      ["a thread serves a port that nobody calls", "hang_listener", restless()],
      ["a thread wakes beside an idle connection", "hang_keepalive", restless(), peer],
      ["an event loop ticks beside its self-pipe", "hang_self_pipe", restless()],
      ["a thread wakes beside a self-pipe whose ends are numbered apart", "hang_pipe_apart", restless()],
      ["its main thread sleeps, and not on a futex", "hang_sleep", restless()],
      ["no answer comes", "hang_unanswered", restless({ pending: "answer" }), peer],
      stacks === "on"
        ? ["its timer is for tomorrow", "hang_timer", restless({ pending: "timer" })]
        : ["it ran a program", "hang_after_child", restless({ pending: "had_child" })],
    ]);
    await expectCured(watchdog, run, cases, restlessMs);
    // Of the two forks, only the daemon outlives its module.
    const commandLines = box.processes().map((pid) => readIfThere(`/proc/${pid}/cmdline`) ?? "");
    expect(commandLines.filter((line) => line.includes("AnsiballZ_scenario"))).toHaveLength(1);
  });

  it("is cured when the hang began before the watchdog started, after a whole grace period", async ({
    box,
    watchWith,
  }) => {
    const { run, cases } = await startAll(box, [
      ["plain", "hang_del", { record: { proof } }],
      ["pipelined", "hang_del", { record: { proof } }, PIPELINED],
    ]);
    for (const [index, { pid }] of cases.entries()) await untilHung(pid, box.path(`tmp-${index}`));
    const watchdog = await watchWith(stacks);
    await expectCured(watchdog, run, cases);
    expect(watchdog.events("hang")[0].time - watchdog.events("started")[0].time).toBeGreaterThanOrEqual(GRACE_MS);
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

  it("is cured after fail_json, and fails with its own message", async ({ box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("hang_failed", { ignore_errors: true });
    const check = { assert: { that: ["out is failed", "out.msg == 'failed on purpose kept'"] } };
    await expectCured(watchdog, await box.playbook([module.task, check]), { module });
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

  // A payload directory does not say whose it is, and modules of one name often share a TMPDIR.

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
