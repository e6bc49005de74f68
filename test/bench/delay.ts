import { statSync } from "node:fs";
import { startShipped } from "../support/shipped.ts";
import { isRunning } from "../support/wait.ts";

/** From the end of grace, counted from just before the module prints its result, until its process is gone. */
export async function measureDelay(box) {
  const graceMs = 3000;
  const watchdog = await startShipped(["--grace-period", `${graceMs}ms`]);
  const lanes = Array.from({ length: 4 }, async (_, lane) => {
    const environment = { TMPDIR: box.mkdir(`lane-${lane}`) };
    // Work of uneven length, or each hang would begin in step with the scan that cured the last.
    const hang = (index) => box.scenario("hang_after_work", { seconds: (index * 0.37 + lane * 0.25) % 1, environment });
    const modules = Array.from({ length: 10 }, (_, index) => hang(index));
    const run = await box.reconcile(modules.flatMap(({ tasks }) => tasks));
    const delays = [];
    for (const module of modules) {
      const pid = await module.pid();
      await watchdog.until(`the cure of ${pid}`, () => !isRunning(pid), { everyMs: 5 });
      delays.push(Date.now() - statSync(`${module.mark}.pid`).mtimeMs - graceMs);
    }
    await run.succeeds();
    return delays;
  });
  const delays = (await Promise.all(lanes)).flat().sort((a, b) => a - b);
  await watchdog.stop();
  const figures = [delays[0], delays[delays.length >> 1], delays.at(-1)].map((ms) => `${Math.round(ms)} ms`);
  return [delays.length, ...figures, "0 to 2 intervals", delays[0] >= 0 && delays.at(-1) <= 2000 ? "yes" : "NO"];
}
