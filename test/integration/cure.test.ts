import { describe, expect } from "vitest";
import {
  expectLeftAlone,
  expectSeen,
  itOnModules as it,
  release,
  STACKS,
  severalGracePeriods,
} from "../support/fixtures.ts";
import { PIPELINED, withLibraries } from "../support/keywords.ts";
import { expectCured, MAY_BE_OWN, start, startAll } from "../support/modules.ts";
import { isRunning } from "../support/wait.ts";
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
    expect(await watchdog.value("hangs_total", { module: "scenario", phase: "finalization" })).toBe(2);
    expect(await watchdog.value("hangs_total", { module: "scenario", phase: "shutdown" })).toBe(cases.length - 2);
  });

  it("is cured however it was launched [versions]", async ({ box, watchWith }) => {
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

  it("is cured whatever the size of its result", async ({ box, watchWith }) => {
    const watchdog = await watchWith(stacks);
    const [tiny, big] = [box.scenario("hang_tiny"), box.scenario("hang_big")];
    const run = await box.playbook([tiny.task, { assert: { that: "out is changed" } }, ...big.tasks]);
    const pid = await tiny.pid();
    await expectSeen(watchdog, { pid, reason: /its stack shows|may be its payload directory|written no result/ });
    release(pid);
    await expectCured(watchdog, run, [{ module: tiny }, { module: big }]);
  });

  it("is cured when the hang began before the watchdog started, after a whole grace period", async ({
    box,
    watchWith,
  }) => {
    const { run, cases } = await startAll(box, [
      ["plain", "hang_del", { record: { proof } }],
      ["pipelined", "hang_del", { record: { proof } }, PIPELINED],
    ]);
    await severalGracePeriods();
    expect(run.exit).toBeUndefined();
    const watchdog = await watchWith(stacks);
    await expectCured(watchdog, run, cases);
    expect(watchdog.events("hang")[0].time - watchdog.events("started")[0].time).toBeGreaterThanOrEqual(GRACE_MS);
  });

  it("is cured when it wrote a large result before the watchdog started, and hangs after a slow finally", async ({
    box,
    watchWith,
  }) => {
    const { run, cases } = await startAll(box, [
      ["buffered", "hang_slow_finally"],
      // With no stack, nothing that the watchdog sees of these shows a result.
      ...(stacks === "off"
        ? []
        : [
            ["flushed", "hang_flushed_finally"],
            ["unbuffered", "hang_slow_finally", {}, { environment: { PYTHONUNBUFFERED: "1" } }],
          ]),
    ]);
    const watchdog = await watchWith(stacks);
    const reason = { on: /its stack shows/, off: MAY_BE_OWN };
    await expectLeftAlone(
      watchdog,
      cases.map(({ pid }) => ({ pid, reason })),
    );
    for (const { pid } of cases) release(pid);
    await expectCured(watchdog, run, cases);
  });

  it("is cured beside a directory that a killed module of the same name leaked", async ({ box, watchWith }) => {
    const victim = await start(box);
    process.kill(victim.pid, "SIGKILL");
    expect(await victim.run.ended()).toBe(2);
    const watchdog = await watchWith(stacks);
    const { run, module } = await start(box, "hang_del");
    await expectCured(watchdog, run, { module });
  });
});

describe.concurrent("a module that hangs at exit", () => {
  it("is cured under ansible-runner, with all the evidence in the record", async ({ box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("hang_thread");
    const run = await box.reconcile(module.tasks);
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
      task: { name: "Run hang_thread", action: "scenario", path: expect.stringMatching(/playbook-\d+\.yml:\d+$/) },
    };
    await expectCured(watchdog, run, { module, record });
    expect(watchdog.events("hang")[0].idleSeconds).toBeGreaterThanOrEqual(GRACE_MS / 1000);
    expect(watchdog.events("hang")[0].memoryBytes).toBeGreaterThan(5e6);
    expect(watchdog.records.map(({ event }) => event)).toEqual(["started", "hang", "hang_outcome"]);
    expect(await watchdog.value("hang_duration_seconds_count")).toBe(1);
    expect((await watchdog.status()).recentKills).toMatchObject([{ module: "scenario", outcome: "killed" }]);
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
    await expectCured(await watch(), run, { module, record: { launch: "async", resource: { name: "demo" } } });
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
    await expectCured(watchdog, await box.playbook([module.task, check]), { module });
  });

  it("is cured without stacks while a younger module of the same name works on", async ({ box, watchWith }) => {
    const switchFile = box.write("dry-run", "true");
    const watchdog = await watchWith("off", ["--dry-run-file", switchFile]);
    const [hung, younger] = [box.scenario("hang_del"), box.scenario("work_lock")];
    const run = await box.playbook(hung.tasks);
    await watchdog.record("hang");
    await box.playbook(younger.tasks);
    const pid = await younger.pid();
    await expectSeen(watchdog, pid);
    box.write("dry-run", "false");
    await run.succeeds();
    expect(isRunning(pid)).toBe(true);
  });

  it("is cured in a playbook that another playbook's module runs", async ({ box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("hang_thread");
    const run = await box.reconcile([{ command: `ansible-playbook ${box.writePlaybook(module.tasks)}` }]);
    await expectCured(watchdog, run, { module, record: { resource: { name: "demo" } } });
  });
});
