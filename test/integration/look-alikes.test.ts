import { describe, expect } from "vitest";
import { expectLeftAlone, it, release } from "../support/fixtures.ts";
import { impostor, LOOK_ALIKES, WRAPPER_HEADER } from "../support/look-alikes.ts";
import { readIfThere, until } from "../support/wait.ts";

describe.concurrent("what only looks like a hung module", () => {
  const start = async (box, launch) => {
    const mark = box.path("impostor.pid");
    const run = await launch((header) => impostor(mark, header));
    return { run, pid: Number(await until("the impostor", () => readIfThere(mark), { context: run.output })) };
  };

  it.for(Object.keys(LOOK_ALIKES))("is spared: %s", async (name, { box, watch }) => {
    const watchdog = await watch();
    const { run, pid } = await start(box, (code) => box.playbook([LOOK_ALIKES[name](box, code, "one")]));
    await watchdog.until("the watchdog to see it", async () =>
      (await watchdog.status()).runs[0]?.processes.some((process) => process.pid === pid),
    );
    await expectLeftAlone(watchdog, pid);
    release(pid);
    await run.succeeds();
    expect(watchdog.events("hang")).toEqual([]);
  });

  it("is spared: a wrapper that no worker started", async ({ box, watch }) => {
    const watchdog = await watch();
    const { pid } = await start(box, (code) =>
      box.spawn(["sh", "-c", `python3 ${box.write("AnsiballZ_kept.py", code(WRAPPER_HEADER))} && sleep 0`]),
    );
    await watchdog.verdict(/not started directly by an Ansible worker/);
    await expectLeftAlone(watchdog, pid);
  });

  it("is spared: a module's fork", async ({ box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("work_fork");
    const run = await box.playbook(module.tasks);
    const pid = await module.pid();
    await expectLeftAlone(watchdog, pid);
    expect(await watchdog.value("modules")).toBe(1);
    release(pid);
    await run.succeeds();
  });

  it("is spared: a deadlocked worker, and the playbook's helpers", async ({ box, watch }) => {
    const watchdog = await watch(["--stall-after", "1s"]);
    await box.reconcile([{ deadlock: {} }]);
    const { pid } = await watchdog.record("stall", (record) => record.reason === "worker_lock");
    const before = box.processes();
    await expectLeftAlone(watchdog, pid);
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
