import { describe, expect } from "vitest";

import { it } from "../support/pod.ts";
import { readIfThere, until } from "../support/wait.ts";
import { execute } from "../support/watchdog.ts";

// The watchdog reads only what the kernel's pid cursor says may be new. None of these may hide a module from it.

const LAST_PID = "/proc/sys/kernel/ns_last_pid";
const sh = async (pod, script) => (await execute(pod.inside(["sh", "-c", script]))).stdout.trim();

/** Starts idle processes, and returns a watchdog that has filed them as of no interest. */
async function watchCrowd(pod) {
  const fill = 'for i in $(seq 600); do sleep 3600 & echo $! >>crowd; done; : >full; trap "" TERM; wait';
  await pod.box.spawn(["sh", "-c", fill]);
  await until("the crowd", () => readIfThere(pod.box.path("full")) !== undefined);
  const watchdog = await pod.watch();
  await watchdog.reaches("visible_processes", {}, 601);
  await watchdog.scansFor(500);
  return { watchdog, crowd: readIfThere(pod.box.path("crowd")).trim().split("\n").map(Number) };
}

/** Starts a hang while the watchdog is stopped, so that it sees only the state before and after. */
async function hangUnseen(pod, watchdog, before) {
  const pid = await sh(pod, "grep -l 'cli[.]js' /proc/[0-9]*/cmdline | cut -d/ -f3");
  await pod.kill(pid, "STOP");
  await sh(pod, before);
  const module = pod.box.scenario("hang_del");
  const run = await pod.box.reconcile(module.tasks);
  const modulePid = await module.pid();
  await sh(pod, `kill -CONT ${pid}`);
  await run.succeeds();
  expect(watchdog.events("hang")).toMatchObject([{ pid: modulePid, resource: { name: "demo" } }]);
  return modulePid;
}

describe.concurrent("a module is found", () => {
  it("when its whole run reuses the pids of processes that were of no interest", async ({ pod }) => {
    const { watchdog, crowd } = await watchCrowd(pod);
    const reaped = `while [ -n "$(cd /proc; ls -d ${crowd.join(" ")})" ]; do sleep 0.1; done`;
    const before = `kill ${crowd.join(" ")}; ${reaped}; echo ${crowd[0]} >${LAST_PID}`;
    expect(crowd).toContain(await hangUnseen(pod, watchdog, before));
  });

  it("when the pids wrap around in the middle of its run", async ({ pod }) => {
    const { watchdog } = await watchCrowd(pod);
    const max = Number(await sh(pod, "cat /proc/sys/kernel/pid_max"));
    await sh(pod, `echo ${max - 100} >${LAST_PID}`);
    await watchdog.scansFor(500);
    expect(await hangUnseen(pod, watchdog, `echo ${max - 6} >${LAST_PID}`)).toBeLessThan(1000);
  });
});

it("does not signal a pid that was reused between the decision and the signal", async ({ pod }) => {
  // The hang's record is written in just that gap.
  const swap = pod.box.write(
    "swap.mjs",
    `import { execFileSync } from "node:child_process";
    const write = process.stdout.write.bind(process.stdout);
    process.stdout.write = (line, done) => {
      const { event, pid } = JSON.parse(line);
      if (event === "hang") execFileSync("sh", ["${pod.box.path("swap.sh")}", pid], { stdio: "ignore" });
      return write(line, done);
    };`,
  );
  pod.box.write(
    "swap.sh",
    `parent=$(cut -d' ' -f4 /proc/$1/stat); worker=$(cut -d' ' -f4 /proc/$parent/stat)
    kill -STOP $worker; kill -KILL $1; while [ -e /proc/$1 ]; do :; done
    echo $(($1 - 1)) >${LAST_PID}; sleep 3600 & echo $! >innocent
    kill -CONT $worker`,
  );
  const watchdog = await pod.watch("0:0", [], pod.inside([pod.cli[0], "--import", swap, pod.cli[1]]));
  await (await pod.box.reconcile(pod.box.scenario("hang_del").tasks)).succeeds();
  const { pid, outcome } = await watchdog.record("hang_outcome");
  expect(Number(readIfThere(pod.box.path("innocent")))).toBe(pid);
  expect(await sh(pod, `cat /proc/${pid}/comm`)).toBe("sleep");
  expect(outcome).toBe("gone");
});
