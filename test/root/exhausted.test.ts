import { execFileSync } from "node:child_process";
import { rmSync, statfsSync } from "node:fs";
import { describe, expect } from "vitest";
import { Cgroup } from "../support/cgroup.ts";
import { it, release } from "../support/fixtures.ts";
import { startJob } from "../support/jobs.ts";

import { startOperator } from "../support/operator.ts";
import { command } from "../support/stalls.ts";
import { until } from "../support/wait.ts";

describe("the volume of the artifacts", () => {
  const itOnVolume = it.extend({
    /** `fill` leaves this many bytes free. */
    volume: async ({ box }, use) => {
      const dir = box.mkdir("tmp/ansible-operator");
      execFileSync("mount", ["-t", "tmpfs", "-o", "size=4m", "tmpfs", dir]);
      const filler = "tmp/ansible-operator/filler";
      const empty = () => rmSync(box.path(filler), { force: true });
      const fill = (leftBytes) => {
        const { bavail, bsize } = statfsSync(dir);
        box.write(filler, Buffer.alloc(bavail * bsize - leftBytes));
      };
      await use({ fill, empty });
      execFileSync("umount", ["--lazy", dir]);
    },
  });

  itOnVolume("is the cause when it fills up during a run, or is full at the start", async ({ box, volume, watch }) => {
    await startOperator(box, []);
    const watchdog = await watch();
    const first = box.scenario("work_lock");
    const run = await box.reconcile([first.task, { debug: { msg: "{{ 'x' * 100000 }}" } }, { pause: { seconds: 60 } }]);
    const pid = await first.pid();
    volume.fill(0);
    release(pid);
    await run.ended();
    await watchdog.record("run_failed");
    await (await box.reconcile([{ debug: {} }])).ended();
    await watchdog.reaches("reconciles_total", {}, 2);
    expect(watchdog.events("run_failed")).toMatchObject([{ cause: "disk_full" }, { cause: "disk_full" }]);
    volume.empty();
    expect((await command(box, "history")).stdout.match(/artifacts is full/g)).toHaveLength(2);
  });

  itOnVolume("is shown by doctor only when it is nearly full", async ({ box, volume }) => {
    const module = box.scenario("work_lock");
    await box.reconcile(module.tasks);
    await module.pid();
    expect((await command(box, "doctor")).stdout).toMatch(/^ok .*artifacts/m);
    volume.fill(200 * 1024);
    expect((await command(box, "doctor")).stdout).toMatch(/^note .*artifacts is nearly full/m);
  });
});

describe("a job's container", () => {
  const LIMIT = 400 * 2 ** 20;
  const itInContainer = it.extend({
    /** Starts a job under the memory limit. */
    startLimited: async ({ box }, use) => {
      const group = new Cgroup("memory");
      group.limitMemory(LIMIT);

      await use(async (watchdog) => {
        const module = box.scenario("work_hog");
        const job = await startJob(box, module.tasks, { enter: (argv) => group.enter(argv) });
        const pid = await module.pid();
        await watchdog.until("the job", async () => (await watchdog.modules()).length > 0);
        return { job, pid };
      });
      await until("the cgroup to empty", () => group.isEmpty());
      group.remove();
    },
  });

  itInContainer("is said to have run out of memory, though the pod ends at once", async ({ watch, startLimited }) => {
    const watchdog = await watch(["--interval", "1h"]);
    const { job, pid } = await startLimited(watchdog);
    release(pid);
    await job.ended();
    expect(await watchdog.stop("SIGTERM")).toBe(0);
    await watchdog.record("stopped");
    expect(watchdog.records.slice(1, -1)).toMatchObject([
      { event: "oom_kill", kills: 1, limitBytes: LIMIT, runs: [{ job: "77" }], msg: expect.stringContaining("job's") },
      { event: "run_failed", job: "77", cause: "oom_kill", msg: expect.stringContaining("limit 400 MiB") },
    ]);
  });

  itInContainer("is not blamed for a plain SIGKILL", async ({ watch, startLimited }) => {
    const watchdog = await watch();
    process.kill((await startLimited(watchdog)).pid, "SIGKILL");
    expect((await watchdog.record("run_failed")).cause).toBeUndefined();
    await watchdog.reaches("oom_kills_total", {}, 0);
  });
});
