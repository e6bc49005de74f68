import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import { it } from "./machine.ts";

const LIMIT = 320 * 2 ** 20;
const hit = ({ job }) => ({ job, resource: { name: "demo" }, task: { name: "Take memory" } });

// One test with three runs, since each start of a sidecar is slow in an emulated machine.
it("tells a plain SIGKILL, an OOM kill of a module and one of the whole container apart", async ({ pod }) => {
  const module = pod.box.scenario("work_hog", { name: "Take memory" });
  const operator = await pod.startOperator([module.task], 3, { "memory.max": LIMIT });
  const watchdog = await pod.startSidecar();
  const oomKills = (name) =>
    Number(/^oom_kill (\d+)/m.exec(readFileSync(pod.cgroup(`${name}/memory.events`), "utf8"))[1]);
  const nextRun = async () => {
    const pid = await module.pid();
    rmSync(`${module.mark}.pid`);
    const isKnown = ({ task, modules }) => task?.name === "Take memory" && modules[0]?.pid === pid;
    const { job } = await watchdog.until("the task", async () => (await watchdog.status()).runs.find(isKnown));
    return { job, pid, failure: () => watchdog.record("run_failed", (record) => record.job === job) };
  };

  // Another container runs out of memory just then.
  const killed = await nextRun();
  await (await pod.spawnIn("neighbour", ["tail", "/dev/zero"], { "memory.max": 2 ** 24 })).ended();
  await pod.kill(killed.pid, "KILL");
  expect((await killed.failure()).cause).not.toBe("oom_kill");
  expect([oomKills("neighbour") > 0, oomKills("operator")]).toEqual([true, 0]);

  const greedy = await nextRun();
  await pod.kill(greedy.pid, "USR1");
  expect(await greedy.failure()).toMatchObject({ ...hit(greedy), cause: "oom_kill" });
  await watchdog.reaches("oom_kills_total", {}, oomKills("operator"));
  expect(watchdog.events("oom_kill")).toMatchObject([{ limitBytes: LIMIT }]);

  const cutOff = await nextRun();
  writeFileSync(pod.cgroup("operator/memory.oom.group"), "1");
  await pod.kill(cutOff.pid, "USR1");
  await operator.ended();
  await watchdog.record("operator_died");
  await watchdog.reaches("reconciles_total", { outcome: "interrupted" }, 1);
  await watchdog.scansFor(2000);
  expect(watchdog.events("operator_died")).toMatchObject([{ runs: [hit(cutOff)], limitBytes: LIMIT }]);
  expect(watchdog.events("blind")).toEqual([]);
  expect(await watchdog.get("/healthz")).toBe("ok");
});
