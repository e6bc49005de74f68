import { expect } from "vitest";
import { it } from "../support/fixtures.ts";
import { signal } from "../support/wait.ts";
import { parseMetrics } from "../support/watchdog.ts";

const WAVE = 500;

it("keeps to its cap on series while 10,000 resources come and go, and still cures", async ({ box, watch }) => {
  const watchdog = await watch(["--interval", "250ms"]);
  // Real runners would take hours: these are shells with a runner's argv, and the artifacts of one that failed.
  box.write("artifacts/job/status", "failed");
  const runner = box.write("ansible-runner", "kill -STOP $$");
  const sizes = [];
  for (let done = 0; done < 10_000; done += WAVE) {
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
