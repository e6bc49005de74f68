import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import { payloadsIn } from "../support/modules.ts";
import { sleep, until } from "../support/wait.ts";
import { execute } from "../support/watchdog.ts";
import { GRACE_SECONDS, it, USER } from "./machine.ts";

/** What the kernel has logged about tracing since the last call. */
function takeKernelLog() {
  const lines = execFileSync("dmesg", ["--read-clear"], { encoding: "utf8" }).split("\n");
  return lines.filter((line) => /ptrace|py-spy|AnsiballZ|cli\.js/.test(line));
}

function setScope(scope) {
  writeFileSync("/proc/sys/kernel/yama/ptrace_scope", String(scope));
  takeKernelLog();
}

/** One run: a module that works for several grace periods, then one that hangs. `whileWorking` gets the first's pid. */
async function spareThenCure(pod, whileWorking = async () => {}) {
  await pod.startOperator();
  const watchdog = await pod.startSidecar(["--stall-after", `${GRACE_SECONDS}s`]);
  const [working, hung] = [pod.box.scenario("work_lock"), pod.box.scenario("hang_thread")];
  const run = pod.reconcile([...working.tasks, ...hung.tasks]);

  const pid = await working.pid();
  const stall = await watchdog.record("stall", (record) => record.reason === "module_lock");
  await sleep(3 * GRACE_SECONDS * 1000);
  const [doctor, ps] = [await pod.exec(USER, ["doctor"]), await pod.exec(USER, ["ps", "AWX/prod/demo"])];
  expect(doctor.status, doctor.stdout).toBe(0);
  expect(ps.status, ps.stderr).toBe(0);
  await whileWorking(pid);
  expect(watchdog.events("hang")).toEqual([]);
  expect(await pod.kill(pid, "USR1")).toBe(true);

  expect(await run.ended(), run.output()).toBe(0);
  await watchdog.reaches("kills_total", {}, 1);
  expect(watchdog.events("hang")).toMatchObject([{ pid: await hung.pid(), action: "kill", job: run.job }]);
  return { watchdog, stall, hang: watchdog.events("hang")[0], doctor: doctor.stdout };
}

it("with ptrace_scope 0, spares a working module and cures a hung one on its stack", async ({ pod }) => {
  setScope(0);
  const { watchdog, stall, hang, doctor } = await spareThenCure(pod);
  expect(hang).toMatchObject({ proof: "stack", where: expect.stringMatching(/^forever \(.*scenario\.py:\d+\)$/) });
  expect(stall.where).toMatch(/scenario\.py:\d+\)$/);
  expect(await watchdog.value("can_read_stacks")).toBe(1);
  expect(doctor).not.toContain("ptrace_scope");
});

it("with ptrace_scope 1, does both on the directory, says why, and leaves the kernel's log alone", async ({ pod }) => {
  setScope(1);
  const { watchdog, stall, hang, doctor } = await spareThenCure(pod, async (pid) => {
    expect(takeKernelLog()).toEqual([]);
    // An attempt would have shown.
    const attempt = await execute(pod.container(USER, ["py-spy", "dump", "--nonblocking", "--pid", String(pid)]));
    expect(attempt.status).toBe(1);
    expect(takeKernelLog().join()).toMatch(/ptrace attach of .*AnsiballZ_scenario/);
  });
  expect(takeKernelLog()).toEqual([]);
  expect(hang.proof).toBe("directory");
  expect([hang.where, stall.where]).toEqual([undefined, undefined]);
  expect(await watchdog.value("can_read_stacks")).toBe(0);
  expect(doctor).toContain("ptrace_scope");
});

it("with ptrace_scope 1, cures a hang that is older than the watchdog, and 20 quick ones out of 20", async ({
  pod,
}) => {
  setScope(1);
  await pod.startOperator();
  const [older, quick] = [
    pod.box.scenario("hang_thread"),
    pod.box.scenario("hang_thread", { loop: [...Array(20).keys()] }),
  ];
  const check = { assert: { that: "out.results | selectattr('token', '==', 'kept') | list | length == 20" } };
  const run = pod.reconcile([...older.tasks, quick.task, check]);
  const pid = await older.pid();
  await until("the hang", () => payloadsIn(pod.box.tmp).length === 0);
  const watchdog = await pod.startSidecar(["--interval", "1s", "--grace-period", "200ms"]);
  for (const kills of [1, 6, 11, 16, 21])
    await watchdog.until(`${kills} cures`, () => watchdog.events("hang_outcome").length >= kills);
  expect(await run.ended(), run.output()).toBe(0);
  // This kernel moves a pipe's mtime, which is all that shows the first module's result.
  expect(watchdog.events("hang")).toMatchObject([
    { pid, proof: "directory", resultWritten: false },
    ...Array(20).fill({ proof: "directory", resultWritten: true }),
  ]);
});

it("says why it cannot see results when the node is out of inotify instances", async ({ pod }) => {
  const limit = "/proc/sys/fs/inotify/max_user_instances";
  const before = readFileSync(limit);
  writeFileSync(limit, "0");
  try {
    await pod.startOperator();
    await (await pod.startSidecar()).reaches("can_see_results", {}, 0);
    expect((await pod.exec(USER, ["doctor"])).stdout).toMatch(/^note .*EMFILE.*max_user_instances/m);
  } finally {
    writeFileSync(limit, before);
  }
});
