import { statSync } from "node:fs";
import { describe, expect } from "vitest";
import { Cgroup } from "../support/cgroup.ts";
import { it, release, STACKS } from "../support/fixtures.ts";
import { startStandIns } from "../support/stand-ins.ts";
import { until } from "../support/wait.ts";
import { CLI } from "../support/watchdog.ts";

/** The defaults, and the chart's CPU request: all that a sidecar gets on a full node. */
const GRACE_SECONDS = 30;
const MILLICORES = 10;
/**
 * Each millisecond of CPU takes a tenth of a second, so the time of the cure follows the speed of the host.
 * This limit shows that the watchdog does not fall ever further behind. It does not show that a cure is prompt.
 */
const CURE_TIMEOUT_MS = 10 * GRACE_SECONDS * 1000;

/** Writes to two files in turn, since the kernel merges equal events that follow each other. */
const FLOOD = `
import itertools, os, sys
files = [os.open(os.path.join(sys.argv[1], name), os.O_WRONLY | os.O_CREAT) for name in "ab"]
for count in itertools.count():
    os.pwrite(files[count % 2], b"x", 0)
    if count == 100000:
        print("flooding")`;

function makeGroup(onTestFinished) {
  const group = new Cgroup("cpu");
  onTestFinished(async () => {
    group.limitCpu();
    await until("the cgroup to empty", () => group.isEmpty());
    group.remove();
  });
  return group;
}

describe.concurrent("held to its CPU request beside 30 busy reconciles", () => {
  it.for(STACKS)(
    "it cures within ten grace periods, and harms nothing, with stacks %s",
    { timeout: CURE_TIMEOUT_MS + 120_000 },
    async (stacks, { box, watchWith, onTestFinished }) => {
      const group = makeGroup(onTestFinished);
      const [hung, working] = ["hang_after_work", "work_lock"].map((mode) =>
        box.scenario(mode, { environment: { TMPDIR: box.mkdir(mode) } }),
      );
      const runs = [await box.reconcile(hung.tasks), await box.playbook(working.tasks)];
      const pids = [await hung.pid(), await working.pid()];
      const busy = await startStandIns(box, 30, { tasks: 1000, periodSeconds: 3 });
      const args = ["--grace-period", `${GRACE_SECONDS}s`, "--interval", "1s"];
      const watchdog = await watchWith(stacks, args, { command: group.enter([process.execPath, CLI]) });
      await watchdog.scansFor(3000);

      group.limitCpu(MILLICORES);
      release(pids[0]);
      // No request to the watchdog meanwhile: answering would use up its CPU.
      const options = { timeoutMs: CURE_TIMEOUT_MS, context: () => watchdog.output };
      await until("the cure", () => runs[0].exit !== undefined, options);
      expect(group.throttledSeconds()).toBeGreaterThan(GRACE_SECONDS / 2);
      group.limitCpu();

      const seconds = ((await watchdog.record("hang")).time - statSync(`${hung.mark}.pid`).mtimeMs) / 1000;
      expect(seconds).toBeGreaterThanOrEqual(GRACE_SECONDS);
      release(pids[1]);
      for (const run of runs) await run.succeeds();
      expect(busy.filter((run) => run.exit !== undefined)).toEqual([]);
      expect(watchdog.events("hang")).toMatchObject([{ pid: pids[0] }]);
    },
  );
});

it("held to its CPU request, it keeps scanning while files in /tmp are written without pause", async ({
  box,
  watch,
  onTestFinished,
}) => {
  const group = makeGroup(onTestFinished);
  const watchdog = await watch(["--interval", "1s"], { command: group.enter([process.execPath, CLI]) });
  await watchdog.scansFor(2000);
  group.limitCpu(MILLICORES);
  // The flood gets a head start that fills inotify's queue, as it does whenever the watchdog waits for a CPU.
  watchdog.child.kill("SIGSTOP");
  const flood = await box.spawn(["python3", "-uc", FLOOD, box.tmp]);
  await until("the flood", () => flood.output());
  watchdog.child.kill("SIGCONT");
  await fetch(`${watchdog.url}/healthz`, { signal: AbortSignal.timeout(120_000) });
  await watchdog.scansFor(3000);
  expect(group.throttledSeconds()).toBeGreaterThan(0);
});
