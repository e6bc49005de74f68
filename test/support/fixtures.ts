import { expect, test } from "vitest";
import { Sandbox } from "./sandbox.ts";
import { isRunning, sleep } from "./wait.ts";
import { FAST, GRACE_MS, Watchdog } from "./watchdog.ts";

/** `box` is a fresh sandbox; `watch` starts a watchdog that can signal nothing outside it. */
export const it = test.extend({
  box: async ({ task: _ }, use) => {
    const box = new Sandbox();
    await use(box);
    await box.close();
  },
  watch: async ({ box }, use) => {
    const started = [];
    await use(async (args = [], options = {}) => {
      started.push(await Watchdog.start([...FAST, "--root-pid", String(box.operator.pid), ...args], options));
      return started.at(-1);
    });
    await Promise.all(started.map((watchdog) => watchdog.stop()));
  },
});

export const severalGracePeriods = () => sleep(3 * GRACE_MS);

export async function expectLeftAlone(watchdog, pid) {
  await severalGracePeriods();
  expect(watchdog.events("hang").filter((record) => record.pid === pid)).toEqual([]);
  expect(isRunning(pid)).toBe(true);
}

/** Ends the wait of the fixture module. */
export function release(pid) {
  process.kill(pid, "SIGUSR1");
}
