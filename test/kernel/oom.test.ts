import { expect } from "vitest";
import { sleep } from "../support/wait.ts";
import { it } from "./machine.ts";

const LIMIT = 320 * 2 ** 20;
const hit = (run) => [{ job: run.job, resource: { name: "demo" }, task: { name: "Take memory" } }];

it("ties an OOM kill to the run and task that it hit", async ({ pod }) => {
  await pod.startOperator({ "memory.max": LIMIT });
  const watchdog = await pod.startSidecar();
  const run = await pod.startHog(watchdog);
  await pod.kill(run.pid, "USR1");
  expect(await run.ended()).toBe(2);
  expect(pod.oomKills("operator")).toBeGreaterThan(0);

  expect(await watchdog.record("run_failed")).toMatchObject({ job: run.job, cause: "oom_kill" });
  expect(watchdog.events("oom_kill")).toMatchObject([{ runs: hit(run), limitBytes: LIMIT }]);
  expect(await watchdog.value("oom_kills_total")).toBe(pod.oomKills("operator"));
  expect(watchdog.events("operator_died")).toEqual([]);
});

it("does not blame memory for a plain SIGKILL, though another container ran out just then", async ({ pod }) => {
  await pod.startOperator({ "memory.max": LIMIT });
  const watchdog = await pod.startSidecar();
  const run = await pod.startHog(watchdog);
  const neighbour = await pod.box.spawn(pod.limited("neighbour", ["tail", "/dev/zero"], { "memory.max": 2 ** 24 }));
  await neighbour.ended();
  await pod.kill(run.pid, "KILL");
  expect(await run.ended()).toBe(2);
  expect([pod.oomKills("neighbour") > 0, pod.oomKills("operator")]).toEqual([true, 0]);

  expect((await watchdog.record("run_failed")).cause).not.toBe("oom_kill");
  await sleep(2000);
  expect(watchdog.records.map(({ event }) => event)).toEqual(["started", "run_failed"]);
  expect(await watchdog.value("oom_kills_total")).toBe(0);
});

it("says once which run was cut off when the kernel kills the operator's whole container", async ({ pod }) => {
  const operator = await pod.startOperator({ "memory.max": LIMIT, "memory.oom.group": 1 });
  const watchdog = await pod.startSidecar();
  const run = await pod.startHog(watchdog);
  await pod.kill(run.pid, "USR1");
  await operator.ended();
  expect(pod.oomKills("operator")).toBeGreaterThan(1);

  await watchdog.record("operator_died");
  await watchdog.reaches("reconciles_total", { outcome: "interrupted" }, 1);
  await sleep(2000);
  expect(watchdog.events("operator_died")).toMatchObject([{ runs: hit(run), limitBytes: LIMIT }]);
  expect(watchdog.events("blind")).toEqual([]);
  expect(await watchdog.get("/healthz")).toBe("ok");
});
