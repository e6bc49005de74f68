import { readdirSync, statSync } from "node:fs";
import { memoryMiB, startShipped } from "../support/shipped.ts";
import { startStandIns } from "../support/stand-ins.ts";
import { isRunning, signal, until } from "../support/wait.ts";

const HANGS = 300;
const GRACE_SECONDS = 30;
const CURED_WITHIN_SECONDS = 45;

/** All modules hang in the same moment. */
export async function measureCrowd(box) {
  const runs = await startStandIns(box, HANGS);
  const watchdog = await startShipped(["--grace-period", `${GRACE_SECONDS}s`]);
  const countPayloads = () => readdirSync(box.tmp).filter((name) => name.includes("_payload_")).length;
  await until("all to have unpacked", () => countPayloads() === HANGS);
  await watchdog.reaches("modules", {}, HANGS);
  const modules = await watchdog.modules();

  const hungAt = Date.now();
  for (const { pid } of modules) signal(pid, "SIGUSR2");
  const context = () => `${watchdog.events("hang").length} were cured`;
  await until("the cures", () => runs.every(({ exit }) => exit !== undefined), { timeoutMs: 300_000, context });
  const lateSeconds = (Math.max(...watchdog.events("hang").map(({ time }) => time)) - hungAt) / 1000 - GRACE_SECONDS;
  const cured = runs.filter(({ exit }) => exit === 0).length;
  const peakMiB = memoryMiB(watchdog.child.pid, "VmHWM");
  await watchdog.stop();
  return {
    result: `${cured} of ${HANGS} cured, the last ${lateSeconds.toFixed(1)} s after its grace period; peak RSS ${peakMiB.toFixed(1)} MiB`,
    targets: [[`all within ${CURED_WITHIN_SECONDS} s`, cured === HANGS && lateSeconds <= CURED_WITHIN_SECONDS]],
  };
}

/** From the end of grace, counted from just before the module prints its result, until its process is gone. */
export async function measureDelay(box) {
  const graceMs = 3000;
  const watchdog = await startShipped(["--grace-period", `${graceMs}ms`]);
  const lanes = Array.from({ length: 4 }, async (_, lane) => {
    const environment = { TMPDIR: box.mkdir(`lane-${lane}`) };
    // Work of uneven length, or each hang would begin in step with the pass that cured the last.
    const hang = (index) => box.scenario("hang_after_work", { seconds: (index * 0.37 + lane * 0.25) % 1, environment });
    const modules = Array.from({ length: 5 }, (_, index) => hang(index));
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
  const [best, median, worst] = [delays[0], delays[delays.length >> 1], delays.at(-1)].map(Math.round);
  return {
    result: `${delays.length} hangs: best ${best} ms, median ${median} ms, worst ${worst} ms`,
    targets: [["0 to 2 intervals", best >= 0 && worst <= 2000]],
  };
}
