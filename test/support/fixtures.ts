import { inspect } from "node:util";
import { expect, test } from "vitest";
import { Sandbox } from "./sandbox.ts";
import { isRunning, until } from "./wait.ts";
import { FAST, FEWER_SCANS, GRACE_MS, Watchdog } from "./watchdog.ts";

export const STACKS = ["on", "off"];

async function expectStacks(watchdog) {
  await watchdog.until("the first scan", () => watchdog.value("scan_duration_seconds_count"));
  const canRead = async () => (await watchdog.value("can_read_stacks")) === 1;
  const context = () => "This test needs py-spy on PATH, which `npm test` fetches, and kernel.yama.ptrace_scope=0.";
  await until("stacks to be readable", canRead, { timeoutMs: 15_000, context });
}

/** `box` is a fresh sandbox; `watch` starts a watchdog that can signal nothing outside it. */
export const it = test.extend({
  box: async ({ task: _ }, use) => {
    const box = new Sandbox();
    Object.assign(box.env, box.slowPolling());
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
  /** `stacks` is "on" or "off". Unlike `watch`, it fails where stacks cannot be read. */
  watchWith: async ({ watch }, use) => {
    await use(async (stacks, args = [], options = {}) => {
      const watchdog = Object.assign(await watch(["--stacks", stacks, ...args], options), { stacks });
      if (stacks === "on") await expectStacks(watchdog);
      return watchdog;
    });
  },
  /** One with stacks and one without. What both must spare then takes one playbook. */
  watchBoth: async ({ watchWith }, use) => {
    await use((args = []) => Promise.all(STACKS.map((stacks) => watchWith(stacks, [...FEWER_SCANS, ...args]))));
  },
});

/** A playbook that polls at Ansible's default rate takes a tenth of a core, so only the tests that judge it have that. */
export function pollAsByDefault(box) {
  delete box.env.ANSIBLE_CONFIG;
}

/**
 * Waits until each watchdog shows each subject, and fails as soon as one calls it hung. A subject is the pid of a
 * module, or `{ pid, name, state, reason }`. A reason can be `{ on, off }`, by the watchdog's `--stacks`.
 * With `isModule: false` it need only be among the processes of a run.
 */
export async function expectSeen(watchdogs, subjects) {
  const all = [subjects].flat().map((subject) => {
    const { module: _, ...expected } = typeof subject === "number" ? { pid: subject } : subject;
    return expected;
  });
  const look = async (watchdog) => {
    let unseen = all;
    const seeAll = async () => {
      const { runs, otherModules } = await watchdog.status();
      const hangs = watchdog.events("hang").flatMap((hang) => all.filter(({ pid }) => pid === hang.pid));
      expect(hangs, `called hung, with stacks ${watchdog.stacks ?? "as by default"}\n${watchdog.output}`).toEqual([]);
      const modules = [...runs.flatMap((run) => run.modules), ...otherModules];
      const processes = runs.flatMap((run) => run.processes);
      unseen = unseen.filter(({ pid, state, reason = /./, isModule = true }) => {
        const view = (isModule ? modules : processes).find((view) => view.pid === pid);
        if (!view || !isModule) return !view;
        return !(reason[watchdog.stacks] ?? reason).test(view.reason) || (state ?? view.state) !== view.state;
      });
      return unseen.length === 0;
    };
    const context = async () => `${inspect(unseen)}\nstacks ${watchdog.stacks}: ${inspect(await watchdog.modules())}`;
    await until("the watchdog to show these", seeAll, { everyMs: 500, context });
  };
  await Promise.all([watchdogs].flat().map(look));
  return all;
}

/** The watchdogs see the subjects before and after several grace periods of scans, and end none. */
export async function expectLeftAlone(watchdogs, subjects) {
  await expectSeen(watchdogs, subjects);
  await Promise.all([watchdogs].flat().map((watchdog) => watchdog.scansFor(3 * GRACE_MS)));
  const all = await expectSeen(watchdogs, subjects);
  expect(all.filter(({ pid }) => !isRunning(pid))).toEqual([]);
}

/** Ends the wait of the fixture module. */
export function release(pid) {
  process.kill(pid, "SIGUSR1");
}
