import { readFileSync, renameSync } from "node:fs";
import { describe, expect } from "vitest";
import { watchWithFaults } from "../support/faults.ts";
import { expectLeftAlone, expectSeen, itOnModules as it, release } from "../support/fixtures.ts";
import { PIPELINED } from "../support/keywords.ts";
import { expectCured, NOT_SEEN, payloadsIn, start } from "../support/modules.ts";
import { command } from "../support/stalls.ts";
import { signal, until } from "../support/wait.ts";

// Without a stack, a module that joins a thread at exit is cured only if it was seen to write its result.

const UNWATCHED = /its stdout cannot be watched/;
const doctor = (box, watchdog) => command(box, "doctor", "--listen", new URL(watchdog.url).host);

describe.concurrent("without stacks, the write of a result", () => {
  it("is seen at the default interval, however quick the module [versions]", async ({ box, watchWith }) => {
    const watchdog = await watchWith("off", ["--interval", "1s", "--grace-period", "100ms"]);
    const launches = [{}, PIPELINED, { async: 120, poll: 1 }, {}, PIPELINED];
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
    expect(await watchdog.value("can_see_results")).toBe(1);
    expect((await doctor(box, watchdog)).stdout).toMatch(/^ok +a module's write/m);
  });

  it("is not taken for granted if it came before the watchdog, and the stall says what to do", async ({
    box,
    watchWith,
  }) => {
    const module = box.scenario("hang_thread");
    await box.reconcile(module.tasks);
    const pid = await module.pid();
    await until("the module to finish", () => payloadsIn(box.tmp).length === 0);
    // Only a write after the watch begins is seen, and on some kernels the pipe's mtime shows an earlier one.
    const watchdog = await watchWith("off", ["--stall-after", "1s", "--dry-run"]);
    const { stdout } = await watchdog.verdict(/not seen to write|finished/);
    if (stdout === "unknown") await expectLeftAlone(watchdog, { pid, reason: NOT_SEEN });
    const stall = await watchdog.record("stall");
    expect([stdout, stall.reason]).toBeOneOf([
      ["unknown", "module_lock"],
      ["written_earlier", "exit_hang"],
    ]);
    expect(stall.nextStep).toContain("ansible-watchdog cure AWX/prod/demo");
  });

  it("is missing if the watch is refused: no kill, and the gauge, the log and doctor say why", async ({
    box,
    watch,
    watchWith,
  }) => {
    const { watchdog } = await watchWithFaults(box, watch, { watch: "ENOSPC" }, ["--stacks", "off"]);
    await watchdog.reaches("can_see_results", {}, 0);
    const { run, module, pid } = await start(box, "hang_del");
    await expectLeftAlone(watchdog, { pid, state: "working", reason: UNWATCHED });
    expect(watchdog.events("cannot_see_results")).toMatchObject([{ problem: "refused", error: "ENOSPC" }]);
    expect(await doctor(box, watchdog)).toMatchObject({
      status: 0,
      stdout: expect.stringMatching(/^note .*refused \(ENOSPC\).*fs\.inotify\.max_user_watches/m),
    });
    const withStacks = await watchWithFaults(box, (args, options) => watchWith("on", args, options), {
      watch: "ENOSPC",
    });
    await expectCured(withStacks.watchdog, run, { module, record: { proof: "stack", resultWritten: false } });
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
    await until(
      "the module to finish",
      () => payloadsIn(box.tmp).length === 0 && /futex/.test(readFileSync(`/proc/${pid}/wchan`, "utf8")),
    );
    signal(watchdog.child.pid, "SIGCONT");

    await expectLeftAlone(watchdog, { pid, state: "working", reason: UNWATCHED });
    expect(await watchdog.value("can_see_results")).toBe(0);
    expect((await doctor(box, watchdog)).stdout).toMatch(/^note .*queue overflowed/m);
    signal(pid, "SIGKILL");
    await run.succeeds();
    await watchdog.reaches("can_see_results", {}, 1);
    const next = await start(box, "hang_thread");
    await expectCured(watchdog, next.run, { module: next.module });
  });
});
