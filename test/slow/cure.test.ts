import { execFileSync } from "node:child_process";
import { cpSync, readFileSync, realpathSync, renameSync, symlinkSync } from "node:fs";
import { describe, expect } from "vitest";
import { expectLeftAlone, expectSeen, it, release, STACKS } from "../support/fixtures.ts";
import { PIPELINED } from "../support/keywords.ts";
import { expectCured, start, startAll, untilHung } from "../support/modules.ts";
import { command } from "../support/stalls.ts";
import { signal } from "../support/wait.ts";

const [PYTHON, PREFIX] = execFileSync(
  process.env.MODULE_PYTHON ?? "python3",
  ["-c", "import sys; print(sys.executable, sys.base_prefix)"],
  { encoding: "utf8" },
)
  .trim()
  .split(" ");

const using = (interpreter, { vars, ...keywords } = {}) => ({
  ...keywords,
  vars: { ...vars, ansible_python_interpreter: interpreter },
});

const shim = (box, name, script) => box.write(`bin/${name}`, `#!/bin/sh\n${script}\n`, 0o755);

describe.concurrent.for(STACKS)("with stacks %s, a module that hangs at exit", (stacks) => {
  it("is cured whatever its interpreter is called, and behind shims [versions, launch]", async ({ box, watchWith }) => {
    const watchdog = await watchWith(stacks);
    const link = `${box.mkdir("bin")}/automation`;
    symlinkSync(PYTHON, link);
    const inner = shim(box, "with-proxy", `${PYTHON} "$@"\nexit $?`);
    const outer = shim(box, "python3", `${inner} "$@"\nexit $?`);
    const launches = { plain: {}, pipelined: PIPELINED, async: { async: 120, poll: 1 } };
    const table = Object.entries({ "a link": link, "two shims": outer }).flatMap(([name, interpreter]) =>
      Object.entries(launches).map(([launch, keywords]) => [
        `${name}, ${launch}`,
        "hang_after_work",
        { record: { launch } },
        { ...using(interpreter, keywords), seconds: 1 },
      ]),
    );
    const copy = box.path("bin/runtime");
    cpSync(realpathSync(PYTHON), copy);
    const environment = { PYTHONHOME: PREFIX, LD_LIBRARY_PATH: `${PREFIX}/lib` };
    const { run, cases } = await startAll(box, [
      ...table,
      ["a copy under another name", "hang_after_work", {}, using(copy, { environment, seconds: 1 })],
    ]);
    await expectCured(watchdog, run, cases);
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
});

describe.concurrent("a module that hangs at exit", () => {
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

  it("is cured for every item of a loop, in a playbook that another playbook's module runs", async ({ box, watch }) => {
    const watchdog = await watch();
    const { task } = box.scenario("hang_thread", { token: "{{ item }}", loop: ["a", "b"] });
    const check = { assert: { that: "out.results | map(attribute='token') | list == ['a', 'b']" } };
    await (await box.reconcile([{ command: `ansible-playbook ${box.writePlaybook([task, check])}` }])).succeeds();
    await watchdog.reaches("kills_total", {}, 2);
    expect(watchdog.events("hang")).toMatchObject(Array(2).fill({ resource: { name: "demo" } }));
  });

  it("has its series at 0 when its own grace period begins", async ({ box, watch }) => {
    const watchdog = await watch(["--grace-period", "Acme.Tools.Scenario=1h"]);
    const { pid } = await start(box, "hang_thread");
    await expectLeftAlone(watchdog, { pid, state: "exiting" });
    await watchdog.reaches("modules", { state: "exiting" }, 1);
    await watchdog.reaches("hangs_total", { module: "scenario", phase: "shutdown" }, 0);
  });
});

describe.concurrent("a hung module beside another's payload directory", () => {
  it("is cured without stacks if that was leaked before it started", async ({ box, watchWith }) => {
    const victim = await start(box);
    process.kill(victim.pid, "SIGKILL");
    expect(await victim.run.ended()).toBe(2);
    const watchdog = await watchWith("off");
    const { run, module } = await start(box, "hang_del");
    await expectCured(watchdog, run, { module });
  });

  it("is cured without stacks, though pipelined, if that is an async wrapper's", async ({ box, watchWith }) => {
    const { run, module } = await start(box, "hang_del", PIPELINED);
    box.mkdir("tmp/ansible_ansible.legacy.async_wrapper_payload_x1");
    await expectCured(await watchWith("off"), run, { module });
  });
});

// Without a stack, a module that joins a thread at exit is cured only if it was seen to write its result.
describe.concurrent("without stacks, the write of a result", () => {
  const UNWATCHED = /its stdout cannot be watched/;

  const doctor = (box, watchdog) => command(box, "doctor", "--listen", new URL(watchdog.url).host);

  it("is seen at the default interval, however quick the module [versions]", async ({ box, watchWith }) => {
    const watchdog = await watchWith("off", ["--interval", "1s", "--grace-period", "100ms"]);
    const launches = [{}, PIPELINED, { async: 120, poll: 1 }];
    const modules = [...launches, ...launches].map((keywords, index) =>
      // The second half each unpack into a directory that no module has used before.
      box.scenario("hang_thread", {
        ...keywords,
        environment: index < launches.length ? {} : { TMPDIR: box.mkdir(`tmp-${index}`) },
      }),
    );
    const run = await box.reconcile(modules.flatMap(({ tasks }) => tasks));
    await watchdog.reaches("kills_total", {}, launches.length);
    await expectCured(
      watchdog,
      run,
      modules.map((module) => ({ module })),
      100,
    );
    await watchdog.reaches("can_see_results", {}, 1);
    expect((await doctor(box, watchdog)).stdout).toMatch(/^ok +a module's write/m);
  });

  it("is missing if the queue overflows, for the modules that ran then and no others", async ({ box, watchWith }) => {
    const watchdog = await watchWith("off");
    const { run, pid } = await start(box, "hang_after_work");
    await expectSeen(watchdog, pid);
    signal(watchdog.child.pid, "SIGSTOP");
    const names = [box.write("tmp/a", ""), box.path("tmp/b")];
    const queueLength = Number(readFileSync("/proc/sys/fs/inotify/max_queued_events", "utf8"));
    // Each rename is two events.
    for (let count = 0; count <= queueLength / 2; count++) renameSync(names[count % 2], names[1 - (count % 2)]);
    release(pid);
    await untilHung(pid, box.tmp);
    signal(watchdog.child.pid, "SIGCONT");

    await expectLeftAlone(watchdog, { pid, state: "working", reason: UNWATCHED });
    await watchdog.reaches("can_see_results", {}, 0);
    expect((await doctor(box, watchdog)).stdout).toMatch(/^note .*queue overflowed/m);
    signal(pid, "SIGKILL");
    await run.succeeds();
    await watchdog.reaches("can_see_results", {}, 1);
    const next = await start(box, "hang_thread");
    await expectCured(watchdog, next.run, { module: next.module });
  });
});
