import { describe, expect, it } from "vitest";
import { findCgroupPath } from "../../../src/linux/cgroup.ts";
import { toKubeEvents } from "../../../src/report/kubernetes/kube-events.ts";
import { MAX_STREAKS } from "../../../src/report/snapshot.ts";
import { MINUTE, SECOND, SimPod } from "../../sim/pod.ts";

// What is told of a resource across its runs, and of the operator, on the simulated host.

async function reconcile(pod, result, restMs = 200) {
  const run = pod.operator.reconcile();
  run.startTask("Restart it");
  await pod.pass(2500);
  run.end(result);
  await pod.pass(restMs);
}

const failures = async (pod) => (await pod.status()).failing.map((one) => one.consecutiveFailures);

describe("a resource that fails", () => {
  it("is counted as the operator counts it, until a run succeeds", async () => {
    const pod = new SimPod().watch();
    for (const result of ["failed", "rescued", "changed", "failed"]) await reconcile(pod, result, 2 * SECOND);
    await pod.status();
    expect(pod.told("run_failed")).toMatchObject([
      { consecutiveFailures: 1, task: { name: "Restart it" } },
      { consecutiveFailures: 2, cause: "rescued", task: { name: "Restart it" } },
      { consecutiveFailures: 1 },
    ]);
  });

  it("is shown when it is asked for, though more resources fail than the full list holds", async () => {
    const pod = new SimPod();
    for (let index = 0; index <= MAX_STREAKS; index++) pod.operator.reconcile(`r${index}`).end("failed");
    const { failing } = await pod.watch().status();
    expect(failing).toHaveLength(MAX_STREAKS);
    expect((await pod.status(`AWX/prod/r${MAX_STREAKS}`)).failing).toHaveLength(1);
  });

  it("starts from nothing when it is created again under the same name", async () => {
    const pod = new SimPod().watch();
    for (const uid of ["old", "old", "new"]) {
      pod.operator.handOver({ uid });
      await reconcile(pod, "failed", 20 * SECOND);
    }
    expect(pod.told("run_failed").map(({ consecutiveFailures }) => consecutiveFailures)).toEqual([1, 2, 1]);
  });

  it.each([
    ["is deleted during a run that then fails", 0, undefined],
    ["is deleted during a long run that then fails", MINUTE, false],
  ])("and %s has only the next run called its finalizer", async (_, runMs, finalizer) => {
    const pod = new SimPod().watch();
    await reconcile(pod, "changed", 13 * SECOND);
    pod.operator.handOver({ uid: "a" });
    const run = pod.operator.reconcile();
    await pod.pass(runMs + SECOND);
    run.startTask();
    run.end("failed");
    pod.operator.handOver({ uid: "a", deletionTimestamp: "now" });
    await reconcile(pod, "failed", 20 * SECOND);
    expect(pod.told("run_failed").map((one) => one.finalizer)).toEqual([finalizer, true]);
  });

  it("is counted from its artifacts by a watchdog that starts late, which logs none of those runs", async () => {
    const pod = new SimPod();
    for (let run = 0; run < 3; run++) await reconcile(pod, "failed");
    expect([await failures(pod.watch()), pod.events]).toEqual([[3], []]);
  });

  it("is no longer reported once its retry is clearly overdue", async () => {
    const pod = new SimPod().watch();
    for (let run = 0; run < 3; run++) await reconcile(pod, "failed");
    await pod.pass(50 * SECOND);
    expect(await failures(pod)).toEqual([3]);
    await pod.pass(20 * SECOND);
    expect(await failures(pod)).toEqual([]);
    // The operator's two cgroups, and its artifacts.
    expect(pod.host.held.size).toBe(3);
  });

  it("is kept while every slot is taken", async () => {
    const pod = new SimPod({ env: { MAX_CONCURRENT_RECONCILES_AWX_G_IO: "1" } }).watch();
    for (let run = 0; run < 3; run++) await reconcile(pod, "failed");
    pod.operator.reconcile("other").deadlock();
    await pod.pass(4 * MINUTE);
    expect(await failures(pod)).toEqual([3]);
    expect((await pod.snapshot()).slots).toMatchObject([{ group: "g.io", version: "v1", kind: "AWX", slots: 1 }]);
  });

  it("is kept through the longest backoff by a watchdog that started late", async () => {
    const pod = new SimPod().watch();
    for (let run = 0; run < 3; run++) await reconcile(pod, "failed", 1000 * SECOND);
    expect(await failures(pod)).toEqual([3]);
  });
});

describe("a run's end is logged once", () => {
  const ends = (pod) => pod.events.flatMap(({ event, outcome }) => (/^run_(ended|failed)/.test(event) ? outcome : []));

  it.each([
    ["it ends", "failed", () => {}, (run) => run.end("failed")],
    ["its playbook follows its runner", "interrupted", (run) => run.machine.exit(run.runner), (run) => run.die()],
  ])("at whichever read of its first inspection %s", async (_, outcome, prepare, end) => {
    for (let endsAt = 1; ; endsAt++) {
      const pod = new SimPod().watch();
      pod.operator.reconcile().end();
      await pod.pass(100);
      const run = pod.operator.reconcile();
      prepare(run);
      let reads = 0;
      pod.host.beforeRead = () => void (++reads === endsAt && end(run));
      await pod.status();
      if (reads < endsAt) return expect(endsAt).toBeGreaterThan(20);
      await pod.pass(20 * SECOND);
      expect(ends(pod), `read ${endsAt}`).toEqual(["successful", outcome]);
    }
  });

  it.each([
    ["list", "/artifacts"],
    ["withFile", "/status"],
  ])("though the watchdog is out of descriptors for one call of %s on %s", async (call, name) => {
    const pod = new SimPod().watch();
    await reconcile(pod, "changed");
    const run = pod.operator.reconcile();
    await pod.status();
    run.end("failed");
    const real = pod.host[call];
    pod.host[call] = (path, use) => {
      if (!path.endsWith(name)) return real.call(pod.host, path, use);
      pod.host[call] = real;
      throw { code: "EMFILE" };
    };
    await pod.pass(20 * SECOND);
    await reconcile(pod, "changed", 20 * SECOND);
    expect([pod.host[call], ends(pod)]).toEqual([real, ["successful", "failed", "successful"]]);
  });

  it("though it begins and writes its status during one slow inspection, and its runner is slow to exit", async () => {
    const pod = new SimPod().watch({ "stall-after": "20s" }, (host) => (host.programs["py-spy"] = "hangs"));
    pod.operator.reconcile("stuck").deadlock();
    while (pod.host.helperRuns.length === 0) await pod.pass(100);
    await pod.pass(100);
    const run = pod.operator.reconcile();
    const { runner } = run;
    Object.assign(run, { runner: undefined }).end("failed");
    await pod.status();
    pod.machine.exit(runner);
    await pod.pass(30 * SECOND);
    expect(ends(pod)).toEqual(["failed"]);
  });
});

describe("a resource that succeeds", () => {
  it("is looping at ten runs back to back, which is told once, until it rests", async () => {
    const pod = new SimPod().watch();
    for (let run = 0; run < 9; run++) await reconcile(pod, "changed");
    expect((await pod.status()).looping).toEqual([]);
    await reconcile(pod, "changed");
    await pod.status();
    for (let run = 0; run < 8; run++) await reconcile(pod, "changed");
    expect(pod.told("looping")).toMatchObject([{ runs: 10, changedTasks: [{ name: "Restart it" }] }]);
    expect((await pod.snapshot()).looping).toHaveLength(1);
    await pod.pass(25 * SECOND);
    expect(await pod.snapshot()).toMatchObject({ looping: [], backToBack: [] });
  });

  it.each([
    ["before the watchdog started", false, 10],
    ["between two inspections", true, 10],
  ])("is looping though its tenth run came %s, and the next runner was slow to start", async (_, isWatched, runs) => {
    const pod = new SimPod();
    if (isWatched) pod.watch();
    for (let run = 0; run < 9; run++) await reconcile(pod, "changed");
    const tenth = pod.operator.reconcile();
    tenth.startTask("Restart it");
    tenth.end();
    pod.machine.write("/tmp/ansible-operator/runner/g.io/v1/AWX/prod/demo/env/extravars", "{}");
    await pod.pass(1500);
    const next = pod.operator.reconcile();
    if (!isWatched) pod.watch();
    await pod.pass(20 * SECOND);
    next.end();
    await pod.pass(5 * SECOND);
    expect(pod.told("looping")).toMatchObject([{ runs }]);
  });

  it("is not looping with a reconcilePeriod", async () => {
    const pod = new SimPod().watch();
    for (let run = 0; run < 14; run++) await reconcile(pod, "changed", 3 * SECOND);
    await pod.status();
    expect([pod.told("run_ended").length, pod.told("looping")]).toEqual([14, []]);
  });
});

describe("when the operator dies", () => {
  async function dying(operator = {}) {
    const pod = new SimPod(operator).watch({ "stall-after": "5s" });
    const runs = ["a", "b"].map((name) => pod.operator.reconcile(name));
    for (const run of runs) run.deadlock();
    await pod.pass(10 * SECOND);
    pod.events.length = 0;
    const die = () => [pod.machine.exit(pod.operator.process), ...runs.map((run) => run.die())];
    return { pod, runs, die };
  }

  it.each([
    ["an OOM kill", true, "oom_kill"],
    ["no evidence", false, undefined],
  ])("after %s, that is told once, and not as blindness or a stall's end", async (_, oom, cause) => {
    const { pod, die } = await dying();
    if (oom) pod.operator.countOomKill();
    die();
    await pod.pass(2 * MINUTE);
    const runs = ["a", "b"].map((name) => ({
      resource: { name },
      task: { name: "Look it up" },
      memoryBytes: 60 * 2 ** 20,
    }));
    const interrupted = { event: "run_failed", outcome: "interrupted", cause: cause ?? "operator_died" };
    expect(pod.events).toMatchObject([
      ...(oom ? [{ event: "oom_kill", kills: 1, runs }] : []),
      { event: "operator_died", cause, runs, limitBytes: 2 ** 30 },
      interrupted,
      interrupted,
    ]);
    expect(pod.host.held.size).toBe(0);
  });

  it.each([
    [-4, "operator_died"],
    [4, "operator_died"],
    [-8, "runner_killed"],
    [8, "runner_killed"],
  ])("a run that ends with no status %i s from that exit has the cause %s", async (seconds, cause) => {
    const pod = new SimPod().watch();
    const run = pod.operator.reconcile();
    run.startTask();
    pod.clock.after(MINUTE, () => pod.machine.exit(pod.operator.process));
    pod.clock.after(MINUTE + seconds * SECOND, () => run.die());
    await pod.pass(3 * MINUTE);
    expect(pod.told("run_failed")).toMatchObject([{ cause }]);
  });

  it("a run that no inspection had seen is cut off too", async () => {
    const pod = new SimPod().watch();
    await reconcile(pod, "changed", 13 * SECOND);
    const run = pod.operator.reconcile();
    run.startTask();
    await pod.pass(7 * SECOND);
    run.die();
    pod.machine.exit(pod.operator.process);
    // With the container gone, no process leads to its files.
    pod.host.beforeRead = (path) => /^\/proc\/\d+\/root\//.test(path) && "ENOENT";
    await pod.pass(MINUTE);
    expect(pod.told("operator_died")).toMatchObject([{ runs: [{ job: run.job }] }]);
  });

  it("no stall is told as over though the playbooks outlive their runners for a moment", async () => {
    const { pod, runs, die } = await dying();
    for (const { runner } of runs) pod.machine.exit(runner);
    pod.machine.exit(pod.operator.process);
    await pod.pass(SECOND);
    die();
    await pod.pass(MINUTE);
    expect(pod.events.map(({ event }) => event)).toEqual(["operator_died", "run_failed", "run_failed"]);
  });

  it("a run has the memory that it had before its processes began to die", async () => {
    const { pod, runs, die } = await dying();
    for (const { runner, playbook, worker } of runs)
      for (const one of [runner, playbook, worker]) one.residentBytes = 0;
    await pod.pass(5 * SECOND);
    die();
    await pod.pass(MINUTE);
    expect(pod.told("operator_died")[0].runs.map(({ memoryBytes }) => memoryBytes / 2 ** 20)).toEqual([60, 60]);
  });

  it("as the pod shuts down, nothing is told", async () => {
    const { pod, die } = await dying();
    die();
    await pod.pass(2 * SECOND);
    pod.stop();
    await pod.pass(MINUTE);
    expect(pod.events).toEqual([]);
  });

  it("a script that ends with its runs was no operator", async () => {
    const { pod, runs } = await dying({ argv: ["sh", "run-all"] });
    for (const run of runs) run.end();
    pod.machine.exit(pod.operator.process);
    await pod.pass(MINUTE);
    expect([pod.told("run_ended").length, pod.told("operator_died")]).toEqual([2, []]);
  });

  it("one OOM kill is blamed on the run that it hit, and not on one that is killed just after", async () => {
    const { pod, runs } = await dying();
    pod.operator.countOomKill();
    runs[0].die();
    await pod.pass(2 * SECOND);
    runs[1].die();
    await pod.pass(MINUTE);
    expect(pod.told("run_failed").map(({ cause }) => cause)).toEqual(["oom_kill", "runner_killed"]);
  });

  it.each([1, 60])("a run that ends %i s after its module's OOM kill gets one OutOfMemory Event", async (seconds) => {
    const pod = new SimPod().watch();
    const run = pod.operator.reconcile();
    run.startTask();
    await pod.pass(20 * SECOND);
    pod.operator.countOomKill();
    run.event("runner_on_failed", { host: "localhost", res: { rc: 137 }, ignore_errors: null });
    // An `always` block or a lack of CPU can hold up the end.
    await pod.pass(seconds * SECOND);
    run.finish("failed");
    await pod.pass(MINUTE);
    expect(pod.events.flatMap(toKubeEvents)).toMatchObject([
      { reason: "OutOfMemory", message: expect.stringMatching(/limit 1024 MiB.*raise .*limit.*play\.yml:1/) },
    ]);
  });

  it("a run that outlived an OOM kill is not blamed on it when its runner is killed later", async () => {
    const { pod, runs } = await dying();
    pod.operator.countOomKill();
    pod.machine.exit(runs[0].worker);
    await pod.pass(MINUTE);
    runs[0].die();
    await pod.pass(MINUTE);
    expect(pod.told("run_failed")).toMatchObject([{ cause: "runner_killed" }]);
  });

  it("an OOM kill of no run's process is blamed on none", async () => {
    const { pod, runs } = await dying();
    pod.operator.countOomKill();
    runs[0].end("failed");
    await pod.pass(MINUTE);
    expect(pod.told("oom_kill")).toMatchObject([{ kills: 1, runs: [] }]);
    expect(pod.told("run_failed")).toMatchObject([{ cause: undefined }]);
  });
});

it.each([
  [
    "v2, in a namespace of its own",
    "0::/../op",
    "1 0 0:1 /../op /sys/fs/cgroup rw - cgroup2 cgroup2 rw",
    "/sys/fs/cgroup",
  ],
  [
    "v2, on a host",
    "0::/pods/op",
    "1 0 0:1 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
    "/sys/fs/cgroup/pods/op",
  ],
  [
    "v1",
    "4:memory:/pods/op\n0::/",
    "1 0 0:1 /pods/op /cg/memory ro - cgroup cgroup rw,memory\n2 0 0:2 / /cg/unified rw - cgroup2 cgroup2 rw",
    "/cg/memory",
  ],
  ["another's mount", "0::/../op", "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw", undefined],
])("finds the memory cgroup on %s", (_, cgroups, mountinfo, expected) => {
  expect(findCgroupPath(cgroups, mountinfo, "memory")).toBe(expected);
});
