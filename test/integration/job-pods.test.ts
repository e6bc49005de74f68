import { describe, expect } from "vitest";
import { it, release } from "../support/fixtures.ts";
import { command, LONG_LOOP } from "../support/stalls.ts";
import { sleep } from "../support/wait.ts";

/** Sends the tasks to `ansible-runner worker`, as AWX does to a job pod. The job arrives once `before` has ended. */
async function startJob(box, tasks, { before = "true" } = {}) {
  box.mkdir("job/project");
  box.writePlaybook(tasks, {}, "job/project/job.yml");
  const transmit = `ansible-runner transmit ${box.path("job")} -p job.yml -i 77`;
  const script = `exec ansible-runner worker --private-data-dir=${box.path("runner")} < <(${before}; ${transmit})`;
  const plugins = { ANSIBLE_LIBRARY: box.path("library"), ANSIBLE_ACTION_PLUGINS: box.path("action_plugins") };
  return box.spawn(["bash", "-c", script], plugins);
}

describe.concurrent("ansible-runner worker", () => {
  it("has its hang cured, under its job id", async ({ box, watch }) => {
    const watchdog = await watch();
    const job = await startJob(box, box.scenario("hang_del").tasks);
    await job.succeeds();
    expect(job.output()).toContain('"status": "successful"');
    expect(watchdog.events("hang")).toMatchObject([{ job: "77", module: "scenario" }]);
    await watchdog.reaches("reconciles_total", { outcome: "successful" }, 1);
    expect(await watchdog.value("reconciles_total")).toBe(1);
  });

  it("makes progress with its events, stalls without them, and fails", async ({ box, watch }) => {
    const first = box.scenario("ok");
    const last = box.scenario("work_cut");
    const steps = { debug: {}, loop: LONG_LOOP.items, loop_control: { pause: 1 } };
    const job = await startJob(box, [first.task, steps, last.task]);
    await first.pid();
    const watchdog = await watch(LONG_LOOP.args);
    await watchdog.until("the last task", () => job.output().includes("TASK [Run work_cut]"));
    expect(watchdog.events("stall")).toEqual([]);
    const pid = await last.pid();
    const stall = await watchdog.record("stall", ({ reason }) => reason === "module_network");
    expect(stall).toMatchObject({ job: "77", pid });
    expect((await watchdog.status()).runs).toMatchObject([{ job: "77", pid: job.pid }]);
    expect((await command(box, "ps", "77", "--stall-after", "1s")).stdout).toMatch(/^Job 77: STALLED/);
    release(pid);
    expect(await watchdog.record("run_failed")).toMatchObject({ job: "77", outcome: "failed" });
  });

  it("is neither stalled nor aborted while it waits for its job, but is aborted in a deadlock", async ({
    box,
    watch,
  }) => {
    const watchdog = await watch(["--stall-after", "1s", "--abort-after", "2s"]);
    const job = await startJob(box, [{ deadlock: {} }], {
      before: `until [ -e ${box.path("go")} ]; do sleep 0.2; done`,
    });
    await sleep(4500);
    expect(watchdog.records.map(({ event }) => event)).toEqual(["started"]);
    box.write("go", "");
    expect(await job.ended()).toBe("SIGKILL");
    expect(await watchdog.record("abort")).toMatchObject({ job: "77", reason: "worker_lock" });
  });
});
