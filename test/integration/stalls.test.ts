import { describe, expect } from "vitest";
import { it } from "../support/fixtures.ts";
import {
  command,
  expectAbortsOnly,
  expectStalls,
  inLookup,
  STALLS,
  stalledAs,
  waitingLine,
} from "../support/stalls.ts";
import { FEWER_SCANS } from "../support/watchdog.ts";

const SLEEP = { name: "sleep", pid: expect.any(Number) };
const LOOPBACK = expect.arrayContaining([expect.stringMatching(/^127\.0\.0\.1:\d+$/)]);

const DETAILS = {
  exit_hang: { module: "scenario" },
  module_child: { module: "scenario", program: SLEEP },
  module_busy: { module: "scenario" },
  module_lock: { module: "scenario" },
  module_network: { peers: LOOPBACK, connection: "silent" },
  no_worker: {
    where: expect.stringMatching(/^\w+ \(ansible\/plugins\/inventory\/script\.py:\d+\)$/),
    nextStep: expect.stringMatching(/inventory/),
  },
  starting: {
    where: expect.stringMatching(/^compute \(.*sitecustomize/),
    summary: expect.stringMatching(/no playbook is running.* uses CPU/),
  },
  pipe_held: { program: SLEEP },
  worker_child: { program: SLEEP },
  worker_network: { peers: LOOPBACK, connection: "silent" },
};
const ABORTED_BY_DEFAULT = ["worker_lock", "no_worker"];

describe.concurrent("a stalled reconcile", () => {
  const reasons = Object.keys(STALLS);

  // In groups, since each run that waits costs CPU until the last of its group has started.
  it.for([
    ["a module", reasons.filter((reason) => /^(module|exit|pipe)_/.test(reason))],
    ["anything else", reasons.filter((reason) => !/^(module|exit|pipe)_/.test(reason))],
  ])(
    "that waits for %s is named with its reason, and aborted only if it is dead",
    async ([, group], { box, watch }) => {
      const watchdog = await watch([...FEWER_SCANS, "--stall-after", "1500ms", "--dry-run", "--abort-after", "2s"]);
      const table = group.map((reason) => [reason, STALLS[reason], { reason, ...DETAILS[reason] }]);
      const cases = await expectStalls(box, watchdog, table);
      const dead = cases.filter(({ name }) => ABORTED_BY_DEFAULT.includes(name));
      await expectAbortsOnly(box, watchdog, dead);

      for (const { name: reason, run, view } of cases) {
        const hasTask = !["no_worker", "starting"].includes(reason);
        if (hasTask) expect(view.task.path, reason).toContain(run.playbook);
        const role = reason.replace("exit", "module").split("_")[0];
        if (role === "module" || role === "worker") {
          expect(
            view.processes.find(({ pid }) => pid === view.wait.pid),
            reason,
          ).toMatchObject({ role });
        }
        const labels = {
          group: "awx.ansible.com",
          version: "v1beta1",
          kind: "AWX",
          resource_namespace: "prod",
          resource_name: view.resource.name,
        };
        await watchdog.reaches("reconcile_stalled", { ...labels, reason }, 1);
        await watchdog.reaches("reconcile_stalled", labels, 1);
        await watchdog.reaches(
          "reconcile_task_info",
          { ...labels, ...(hasTask && { task_path: view.task.path }) },
          hasTask ? 1 : undefined,
        );
        // A slow start is a stall too, and has its own end.
        const records = watchdog.records.filter(({ job }) => job === run.job);
        const thisStall = records.slice(records.findLastIndex(({ event }) => event === "stall_over") + 1);
        expect(
          thisStall.filter((record) => record.event === "stall" && record.reason === reason),
          reason,
        ).toHaveLength(1);
      }
      const hung = cases.filter(({ name }) => name === "exit_hang");
      expect(watchdog.events("hang").map(({ job }) => job)).toEqual(hung.map(({ run }) => run.job));
    },
  );

  it("has the line of its deadlocked lookup in the record, /status and ps [versions]", async ({ box, watch }) => {
    const STALL = ["--stall-after", "1s"];
    const where = `deadlock (${box.path("lookup_plugins/waits.py")}:${waitingLine("lookup_plugins/waits.py", "deadlock")})`;
    const watchdog = await watch(STALL);
    await inLookup(box, ["deadlock"]);
    const stall = await watchdog.record("stall", (record) => record.reason === "worker_lock");
    expect(stall.where).toBe(where);
    const functions = stall.stack[0].frames.map((frame) => frame.function);
    expect(functions.slice(0, 2)).toEqual(["deadlock", "run"]);
    expect((await stalledAs(watchdog, "worker_lock")).wait).toMatchObject({ where, stack: stall.stack });
    expect((await command(box, "ps", ...STALL)).stdout).toContain(where);
  });
});
