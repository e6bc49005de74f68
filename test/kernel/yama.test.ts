import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import { payloadsIn } from "../support/modules.ts";
import { until } from "../support/wait.ts";
import { execute } from "../support/watchdog.ts";
import { GRACE_MS, it, USER } from "./machine.ts";

/** What the kernel has logged about tracing since the last call. */
function takeKernelLog() {
  const lines = execFileSync("dmesg", ["--read-clear"], { encoding: "utf8" }).split("\n");
  return lines.filter((line) => /ptrace|py-spy|AnsiballZ|cli\.js/.test(line));
}

function setScope(scope) {
  writeFileSync("/proc/sys/kernel/yama/ptrace_scope", String(scope));
  takeKernelLog();
}

it("with ptrace_scope 1, spares and cures with no stack, says why, and leaves the kernel's log alone", async ({
  pod,
}) => {
  setScope(1);
  const [older, working] = [pod.box.scenario("hang_thread"), pod.box.scenario("work_lock")];
  const quick = pod.box.scenario("hang_thread", { loop: [1, 2, 3] });
  const check = { assert: { that: "out.results | selectattr('token', '==', 'kept') | list | length == 3" } };
  const operator = await pod.startOperator([...older.tasks, ...working.tasks, quick.task, check]);
  const olderPid = await older.pid();
  await until("the hang", () => payloadsIn(pod.box.tmp).length === 0);
  const watchdog = await pod.startSidecar(["--interval", "1s", "--stall-after", `${GRACE_MS}ms`]);

  const pid = await working.pid();
  const stall = await watchdog.record("stall", (record) => record.reason === "module_lock" && record.pid === pid);
  await watchdog.scansFor(3 * GRACE_MS);
  expect(await pod.exec(USER, ["doctor"])).toMatchObject({
    status: 0,
    stdout: expect.stringContaining("ptrace_scope"),
  });
  expect(await pod.exec(USER, ["ps", "AWX/prod/demo"])).toMatchObject({ status: 0 });
  expect(takeKernelLog()).toEqual([]);
  // An attempt would have shown.
  const attempt = await execute(pod.container(USER, ["py-spy", "dump", "--nonblocking", "--pid", String(pid)]));
  expect(attempt.status).toBe(1);
  expect(takeKernelLog().join()).toMatch(/ptrace attach of .*AnsiballZ_scenario/);
  expect(await pod.kill(pid, "USR1")).toBe(true);

  await watchdog.reaches("kills_total", {}, 4);
  await until("the run to end", () => operator.output().includes("PLAY RECAP"), { context: operator.output });
  await watchdog.reaches("reconciles_total", { outcome: "successful" }, 1);
  // This kernel moves a pipe's mtime, which is all that shows the first module's result.
  expect(watchdog.events("hang")).toMatchObject([
    { pid: olderPid, proof: "directory", resultWritten: false },
    ...Array(3).fill({ proof: "directory", resultWritten: true }),
  ]);
  expect([stall, ...watchdog.events("hang")].filter(({ where }) => where)).toEqual([]);
  await watchdog.reaches("can_read_stacks", {}, 0);
  expect(takeKernelLog()).toEqual([]);
});

it("says why it cannot see results when the node is out of inotify instances", async ({ pod }) => {
  const limit = "/proc/sys/fs/inotify/max_user_instances";
  const before = readFileSync(limit);
  writeFileSync(limit, "0");
  try {
    await pod.startOperator([], 0);
    await (await pod.startSidecar()).reaches("can_see_results", {}, 0);
    expect((await pod.exec(USER, ["doctor"])).stdout).toMatch(/^note .*EMFILE.*max_user_instances/m);
  } finally {
    writeFileSync(limit, before);
  }
});
