import { expect } from "vitest";
import { expectLeftAlone, it, release } from "../support/fixtures.ts";
import { MAY_BE_OWN } from "../support/modules.ts";
import { startStandIns } from "../support/stand-ins.ts";
import { signal } from "../support/wait.ts";
import { parseMetrics } from "../support/watchdog.ts";

const WAVE = 500;

it("keeps to its cap on series while 2,000 resources come and go, and still cures", async ({ box, watch }) => {
  const watchdog = await watch(["--interval", "250ms"]);
  // Real runners would take hours: these are shells with a runner's argv, and the artifacts of one that failed.
  box.write("artifacts/job/status", "failed");
  const runner = box.write("ansible-runner", "kill -STOP $$");
  const sizes = [];
  for (let done = 0; done < 2000; done += WAVE) {
    const argv = `${runner} run /tmp/ansible-operator/runner/v1/Kind$i/name-$i --artifact-dir ${box.path("artifacts")} -i job`;
    const script = `for i in $(seq ${done + 1} ${done + WAVE}); do exec -a python3 sh ${argv} & done; exec sleep 3600`;
    const wave = await box.spawn(["bash", "-c", script]);
    const { runs } = await watchdog.until("the wave", async () => {
      const status = await watchdog.status();
      return status.runs.length === WAVE && status;
    });
    sizes.push(parseMetrics(await watchdog.get("/metrics")).length);
    for (const { pid } of [...runs, wave]) signal(pid, "SIGKILL");
    await watchdog.reaches("reconciles_total", { outcome: "failed" }, done + WAVE);
  }
  expect(Math.max(...sizes)).toBeLessThanOrEqual(1500);
  expect((await watchdog.status()).failing).toHaveLength(200);
  await (await box.reconcile(box.scenario("hang_del").tasks)).succeeds();
  await watchdog.reaches("kills_total", {}, 1);
}, 600_000);

it("tells the hung from the working when 300 twins end together", async ({ box, watchWith }) => {
  const runs = await startStandIns(box, 300);
  // With no stack, each module may own any of the 300 directories.
  const watchdog = await watchWith("off", ["--interval", "1s"]);
  const [working, ...others] = await watchdog.until("all to have unpacked", async () => {
    const pids = (await watchdog.modules()).filter(({ reason }) => MAY_BE_OWN.test(reason)).map(({ pid }) => pid);
    return pids.length === runs.length && pids;
  });
  const hung = others.splice(0, 3);
  for (const pid of hung) signal(pid, "SIGUSR2");
  for (const pid of others) release(pid);
  await watchdog.until("the others to end", () => runs.filter((run) => run.exit !== undefined).length >= others.length);
  await expectLeftAlone(watchdog, { pid: working, state: "working" });
  release(working);
  for (const run of runs) await run.succeeds();
  await watchdog.reaches("reconciles_total", { outcome: "successful" }, runs.length);
  expect(new Set(watchdog.events("hang").map(({ pid }) => pid))).toEqual(new Set(hung));
  expect(watchdog.events("scan_error")).toEqual([]);
}, 600_000);
