import { describe, expect } from "vitest";
import { expectLeftAlone, it } from "../support/fixtures.ts";
import { impostor, LOOK_ALIKES, WRAPPER_HEADER } from "../support/look-alikes.ts";
import { expectSpared, start } from "../support/modules.ts";
import { readIfThere, until } from "../support/wait.ts";

const pidIn = async (mark, run) => Number(await until(mark, () => readIfThere(mark), { context: run.output }));

describe.concurrent("what only looks like a hung module", () => {
  it("is spared: any Python but a module that a task starts [versions]", async ({ box, watchBoth }) => {
    const watchdogs = await watchBoth();
    const names = Object.keys(LOOK_ALIKES);
    const markOf = (index) => box.path(`impostor-${index}`);
    const run = await box.sideBySide(
      names.map((name, index) => [
        { name, ...LOOK_ALIKES[name](box, (header) => impostor(markOf(index), header), `case${index}`) },
      ]),
    );
    const cases = names.map(async (name, index) => ({ name, pid: await pidIn(markOf(index), run), isModule: false }));
    await expectSpared(watchdogs, run, await Promise.all(cases));
    expect(watchdogs.flatMap((watchdog) => watchdog.events("hang"))).toEqual([]);
  });

  it("is spared: a wrapper that no worker started", async ({ box, watchBoth }) => {
    const watchdogs = await watchBoth();
    const mark = box.path("impostor");
    const script = box.write("AnsiballZ_kept.py", impostor(mark, WRAPPER_HEADER));
    const pid = await pidIn(mark, await box.spawn(["sh", "-c", `python3 ${script} && sleep 0`]));
    await expectLeftAlone(watchdogs, { pid, reason: /not started directly by an Ansible worker/ });
  });

  it("is spared: a module's fork", async ({ box, watchBoth }) => {
    const watchdogs = await watchBoth();
    const { run, pid } = await start(box, "work_fork");
    for (const watchdog of watchdogs) await watchdog.reaches("modules", {}, 1);
    await expectSpared(watchdogs, run, { pid, isModule: false });
  });

  it("is spared: a deadlocked worker, and the playbook's helpers", async ({ box, watch }) => {
    const watchdog = await watch(["--stall-after", "1s"]);
    await box.reconcile([{ deadlock: {} }]);
    const { pid } = await watchdog.record("stall", (record) => record.reason === "worker_lock");
    const before = box.processes();
    await expectLeftAlone(watchdog, { pid, isModule: false });
    expect(box.processes()).toEqual(before);
    expect(await watchdog.value("modules")).toBe(0);
  });

  it("counts one module, not its shells and wrappers", async ({ box, watch }) => {
    const watchdog = await watch();
    const [background, plain] = [box.scenario("work_lock", { async: 120, poll: 0 }), box.scenario("work_lock")];
    await box.playbook([background.task, plain.task]);
    await Promise.all([background.pid(), plain.pid()]);
    await watchdog.reaches("modules", { state: "working" }, 2);
  });
});
