import { describe, expect } from "vitest";
import { LOST_WITHOUT } from "../../src/report/messages/abilities.ts";
import { WITH_FAULTS, watchWithFaults } from "../support/faults.ts";
import { expectLeftAlone, itOnModules as it } from "../support/fixtures.ts";
import { expectCured, start, startAll } from "../support/modules.ts";
import { STALLS, stalledAs } from "../support/stalls.ts";
import { signal, until } from "../support/wait.ts";
import { cli, execute, GRACE_MS } from "../support/watchdog.ts";

// Each missing ability must show in doctor and in its gauge, and cost just what LOST_WITHOUT says.

const RESTLESS_MS = 4 * GRACE_MS;
const RESTLESS = ["--restless-grace-period", `${RESTLESS_MS}ms`];

const doctorArgs = (box) => ["doctor", "--root-pid", String(box.operator.pid)];
const doctorWithFaults = (box) => execute([...WITH_FAULTS, ...doctorArgs(box)], { FAULTS: box.path("faults.json") });
const pathWith = (box, program, script) => {
  box.write(`bin/${program}`, `#!/bin/sh\n${script}\n`, 0o755);
  return { PATH: `${box.path("bin")}:${process.env.PATH}` };
};
const notesOf = ({ stdout }) => stdout.split("\n").filter((line) => line.startsWith("note "));

describe.concurrent("the trials of doctor and the sidecar", () => {
  it("pass on a platform that has every ability", async ({ box, watch }) => {
    const watchdog = await watch();
    const answer = await cli(doctorArgs(box));
    expect([answer.status, notesOf(answer)]).toEqual([0, []]);
    await watchdog.scansFor(3000);
    for (const gauge of ["can_inspect", ...Object.keys(LOST_WITHOUT)])
      expect(await watchdog.value(gauge), gauge).toBe(1);
    expect(watchdog.records.map(({ event }) => event)).toEqual(["started"]);
  });

  it("find an ss that exits 0 with no counters, which leaves a restless hang with a connection", async ({
    box,
    watch,
  }) => {
    const env = pathWith(box, "ss", "exit 0");
    const watchdog = await watch(RESTLESS, { env });
    await watchdog.reaches("can_measure_traffic", {}, 0);
    expect(notesOf(await cli(doctorArgs(box), env))).toEqual([
      expect.stringContaining(LOST_WITHOUT.can_measure_traffic),
    ]);
    const { cases } = await startAll(box, [
      ["still", "hang_del"],
      ["awake", "late_upload", { state: "finished", reason: /cannot be measured/ }, { peer: await box.peer() }],
    ]);
    await watchdog.record("hang", ({ pid }) => pid === cases[0].pid);
    await expectLeftAlone(watchdog, cases[1]);
  });

  it.for([
    ["no wait", "."],
    ["every wait but that on a lock", "futex"],
  ])("find a kernel that names %s, which cures late and names no deadlock", async ([, wchan], { box, watch }) => {
    const args = [...RESTLESS, "--stall-after", "1s", "--abort-after", "1s"];
    const { watchdog } = await watchWithFaults(box, watch, { wchan }, args);
    await watchdog.reaches("can_see_lock_waits", {}, 0);
    expect(await watchdog.value("can_inspect")).toBe(1);
    expect(notesOf(await doctorWithFaults(box))).toEqual([expect.stringContaining(LOST_WITHOUT.can_see_lock_waits)]);
    const stuck = [await STALLS.worker_lock(box), await STALLS.no_worker(box)];
    const { run, module } = await start(box, "hang_del");
    await expectCured(watchdog, run, { module, record: { kind: "restless" } }, RESTLESS_MS);
    await stalledAs(watchdog, "other", ({ task }) => task.name === "Deadlock");
    await stalledAs(watchdog, "no_worker", ({ job, quietSeconds }) => job === stuck[1].job && quietSeconds > 5);
    expect(watchdog.events("abort")).toEqual([]);
  });

  it("find watches that report nothing, which leaves the cure to the stack", async ({ box, watch }) => {
    const sidecars = [];
    for (const stacks of ["off", "on"]) {
      const { watchdog } = await watchWithFaults(box, watch, { watch: "silent" }, ["--dry-run", "--stacks", stacks]);
      await watchdog.reaches("can_see_results", {}, 0);
      sidecars.push(watchdog);
    }
    expect(notesOf(await doctorWithFaults(box))).toEqual([expect.stringContaining(LOST_WITHOUT.can_see_results)]);
    const { pid } = await start(box, "hang_thread");
    expect(await sidecars[1].record("hang")).toMatchObject({ pid, proof: "stack" });
    await expectLeftAlone(sidecars[0], pid);
  });

  it.for(["EPERM", "ignored"])("find a SIGKILL that is %s, though signal 0 passes", async (kill, { box, watch }) => {
    const { watchdog } = await watchWithFaults(box, watch, { kill });
    expect(await watchdog.record("blind")).toMatchObject({ problem: "no_signal" });
    expect(await watchdog.value("can_inspect")).toBe(0);
    const stdout = expect.stringContaining("FAIL  their processes can be signalled");
    expect(await doctorWithFaults(box)).toMatchObject({ status: 1, stdout });
  });

  it.for([
    ["is refused", "Permission denied (os error 13)", /seccomp/],
    // As py-spy 0.4.2 says it of Python 3.15.
    ["does not know the Python", "Unsupported version of Python: 3.15.1", /^(?!.*seccomp).*version of Python/],
  ])("find a py-spy that %s before any hang, which leaves the cure to the directory", async (row, { box, watch }) => {
    const [, error, advice] = row;
    const env = pathWith(box, "py-spy", `echo 'Error: ${error}' >&2; exit 1`);
    const watchdog = await watch([], { env });
    await watchdog.reaches("can_read_stacks", {}, 0);
    const notes = notesOf(await cli(doctorArgs(box), env));
    expect(notes).toEqual([expect.stringContaining(LOST_WITHOUT.can_read_stacks)]);
    expect(notes[0]).toMatch(advice);
    const { run, module } = await start(box, "hang_del");
    await expectCured(watchdog, run, { module, record: { proof: "directory" } });
    expect(watchdog.events("hang")[0].where).toBeUndefined();
  });

  it("try the stack of the first run where the watchdog has no Python, and claim nothing before", async ({
    box,
    watch,
  }) => {
    pathWith(box, "py-spy", "exit 1");
    const env = { PATH: box.path("bin") };
    const watchdog = await watch([], { env });
    expect(notesOf(await cli(doctorArgs(box), env))[0]).toMatch(/stacks were not tried/);
    await box.reconcile([{ pause: { seconds: 3600 } }]);
    await watchdog.reaches("can_read_stacks", {}, 0);
    expect(notesOf(await cli(doctorArgs(box), env))[0]).toMatch(/stacks cannot be read/);
    await until("the run to go", () => box.processes().map((pid) => signal(pid, "SIGKILL")).length === 0);
    const beside = await cli([...doctorArgs(box), "--listen", new URL(watchdog.url).host], env);
    expect(notesOf(beside)[0]).toMatch(/stacks cannot be read/);
  });
});
