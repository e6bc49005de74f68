import { statSync } from "node:fs";
import { describe, expect } from "vitest";
import { it, severalGracePeriods } from "../support/fixtures.ts";
import { isRunning } from "../support/wait.ts";
import { GRACE_MS } from "../support/watchdog.ts";

/** The playbook checks that the module's own result arrived. */
async function expectCured(watchdog, run, module, expected = {}) {
  const pid = await module.pid();
  await run.succeeds();
  await watchdog.record("hang_outcome", (record) => record.outcome === "killed");
  expect(watchdog.events("hang")).toMatchObject([{ pid, action: "kill", ...expected }]);
  // The module leaves its mark just before it prints its result.
  expect(watchdog.events("hang")[0].time - statSync(`${module.mark}.pid`).mtimeMs).toBeGreaterThanOrEqual(GRACE_MS);
  expect(await watchdog.value("kills_total")).toBe(1);
}

const PYTHON = process.env.MODULE_PYTHON ?? "{{ ansible_playbook_python }}";

describe.concurrent("a module that hangs at exit", () => {
  it.for([
    ["in __del__ at finalization", "hang_del", "finalization"],
    ["joining a non-daemon thread", "hang_thread", "shutdown"],
    ["in an atexit handler", "hang_atexit", "shutdown"],
    ["with a leftover thread that only wakes and sleeps", "hang_waker", "shutdown"],
    ["after a result of 30 MB", "hang_big", "shutdown"],
    ["with a SIGTERM handler that prints", "hang_sigterm", "shutdown"],
  ])("is cured %s", async ([, mode, phase], { box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario(mode);
    await expectCured(watchdog, await box.playbook(module.tasks), module, { module: "scenario", phase });
    expect(await watchdog.value("hangs_total", { module: "scenario", phase })).toBe(1);
  });

  it("is cured under ansible-runner, with all the evidence in the record", async ({ box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("hang_thread");
    const run = await box.reconcile(module.tasks);
    await expectCured(watchdog, run, module, {
      launch: "plain",
      payloadDirectory: "gone",
      wchan: expect.stringContaining("futex"),
      threads: 2,
      cpuCores: expect.any(Number),
      resource: { group: "awx.ansible.com", version: "v1beta1", kind: "AWX", namespace: "prod", name: "demo" },
      job: run.job,
      task: { name: "Run hang_thread", action: "scenario", path: expect.stringMatching(/playbook-\d+\.yml:\d+$/) },
    });
    expect(watchdog.events("hang")[0].idleSeconds).toBeGreaterThanOrEqual(GRACE_MS / 1000);
    expect(watchdog.events("hang")[0].memoryBytes).toBeGreaterThan(5e6);
    expect(watchdog.records.map(({ event }) => event)).toEqual(["started", "hang", "hang_outcome"]);
    expect(await watchdog.value("hang_duration_seconds_count")).toBe(1);
    expect((await watchdog.status()).recentKills).toMatchObject([{ module: "scenario", outcome: "killed" }]);
  });

  it.for([
    ["pipelined", { vars: { ansible_pipelining: true } }, { module: "unknown", launch: "pipelined" }],
    [
      "pipelined, with an environment that needs quoting",
      { vars: { ansible_pipelining: true }, environment: { NOTE: `it's "a; b" | $c\n` } },
      { launch: "pipelined" },
    ],
    ["under bash, which leaves one shell", { vars: { ansible_shell_executable: "/bin/bash" } }, {}],
    ["async", { async: 120, poll: 1 }, { module: "scenario", launch: "async" }],
  ])("is cured %s", async ([, keywords, expected], { box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("hang_del", keywords);
    await expectCured(watchdog, await box.playbook(module.tasks), module, expected);
  });

  it.for(["plain", "pipelined"])("is cured %s, with interpreter options", async (launch, { box, watch }) => {
    const command = `${PYTHON} -u -W ignore`;
    // Newer versions of Ansible take the interpreter as one word, so its options need a script.
    const script = box.write("bin/python3", '#!/bin/sh\nexec $COMMAND "$@"\n', 0o755);
    const interpreter = `{% if ansible_version.minor <= 14 %}{{ command }}{% else %}${script}{% endif %}`;
    const module = box.scenario("hang_del", {
      vars: { command, ansible_python_interpreter: interpreter, ansible_pipelining: launch === "pipelined" },
      environment: { COMMAND: command },
    });
    const watchdog = await watch();
    await expectCured(watchdog, await box.playbook(module.tasks), module, { launch });
  });

  it("is cured async when its worker was never seen, and is tied to its reconcile", async ({ box, watch }) => {
    const module = box.scenario("hang_thread", { async: 120, poll: 0, register: "job" });
    const collect = { async_status: { jid: "{{ job.ansible_job_id }}" }, register: "out" };
    const started = box.scenario("ok");
    const run = await box.reconcile([
      module.task,
      started.task,
      { ...collect, until: "out.finished", retries: 60, delay: 1 },
      module.tasks[1],
    ]);
    await started.pid();
    await expectCured(await watch(), run, module, { launch: "async", resource: { name: "demo" } });
  });

  it("is cured for every item of a loop", async ({ box, watch }) => {
    const watchdog = await watch();
    const { task } = box.scenario("hang_thread", { token: "{{ item }}", loop: ["a", "b", "c"] });
    const check = { assert: { that: "out.results | map(attribute='token') | list == ['a', 'b', 'c']" } };
    await (await box.playbook([task, check])).succeeds();
    await watchdog.reaches("kills_total", {}, 3);
  });

  it("is cured after fail_json, and fails with its own message", async ({ box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("hang_failed", { ignore_errors: true });
    const check = { assert: { that: ["out is failed", "out.msg == 'failed on purpose kept'"] } };
    await expectCured(watchdog, await box.playbook([module.task, check]), module);
  });

  it("is cured when the task sets its own TMPDIR", async ({ box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("hang_del", { environment: { TMPDIR: box.mkdir("own tmp é") } });
    await expectCured(watchdog, await box.playbook(module.tasks), module);
  });

  it("is cured beside a directory that a killed module of the same name leaked", async ({ box, watch }) => {
    const victim = box.scenario("work_lock");
    const first = await box.playbook(victim.tasks);
    process.kill(await victim.pid(), "SIGKILL");
    expect(await first.ended()).toBe(2);
    const watchdog = await watch();
    const module = box.scenario("hang_del");
    await expectCured(watchdog, await box.playbook(module.tasks), module);
  });

  it("is cured while a younger module of the same name works on", async ({ box, watch }) => {
    const switchFile = box.write("dry-run", "true");
    const watchdog = await watch(["--dry-run-file", switchFile]);
    const [hung, younger] = [box.scenario("hang_del"), box.scenario("work_lock")];
    const run = await box.playbook(hung.tasks);
    await watchdog.record("hang");
    await box.playbook(younger.tasks);
    const pid = await younger.pid();
    box.write("dry-run", "false");
    await run.succeeds();
    expect(isRunning(pid)).toBe(true);
  });

  it("is cured when the hang began before the watchdog started, after a whole grace period", async ({ box, watch }) => {
    const module = box.scenario("hang_del");
    const run = await box.playbook(module.tasks);
    await module.pid();
    await severalGracePeriods();
    expect(run.exit).toBeUndefined();
    const watchdog = await watch();
    await expectCured(watchdog, run, module);
    expect(watchdog.events("hang")[0].time - watchdog.events("started")[0].time).toBeGreaterThanOrEqual(GRACE_MS);
  });

  it("is cured in a playbook that another playbook's module runs", async ({ box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("hang_thread");
    const run = await box.reconcile([{ command: `ansible-playbook ${box.writePlaybook(module.tasks)}` }]);
    await expectCured(watchdog, run, module, { resource: { name: "demo" } });
  });
});
