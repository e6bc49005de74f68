import { describe, expect, it } from "vitest";
import { snapshotOf } from "../../../src/report/snapshot/snapshot.ts";
import { MINUTE, SECOND, SimPod } from "../../sim/pod.ts";

// What a scan may leave unread, and what it must not miss for that.

const MIB = 2 ** 20;
const RUNNER = ["python3", "/bin/ansible-runner", "run", "/tmp/ansible-operator/runner/v1/Pod/late", "-i", "9"];

function countReads(pod, pattern) {
  const reads = [];
  pod.host.beforeRead = (path) => void (pattern.test(path) && reads.push(path));
  return reads;
}

describe("a scan", () => {
  it.for([
    ["a CPU before its exec", "R", ["ansible-operator"], true],
    ["a disk before its exec", "D", ["ansible-operator"], true],
    ["a CPU in the middle of its exec", "R", [], false],
    ["a disk in the middle of its exec", "D", [], false],
  ])("finds a runner that waited long for %s", async ([, state, argv, forked]) => {
    const pod = new SimPod().watch();
    const fork = pod.machine.spawn(pod.operator.process, argv, { forked });
    fork.threads[0].state = state;
    await pod.pass(5 * SECOND);
    Object.assign(fork, { argv: RUNNER, forked: false });
    await pod.pass(SECOND);
    expect(pod.told("run_started")).toMatchObject([{ job: "9" }]);
  });

  it.for([
    ["module_lock", (module) => module.unpack()],
    ["exit_hang", (module) => module.unpack().hang()],
  ])("tells %s for a module whose shell became it between two reads", async ([reason, goOn]) => {
    const pod = new SimPod().watch({ "dry-run": "true" });
    const module = pod.operator.reconcile().startModule({ shell: "none" });
    const { pid, argv } = module.process;
    module.process.argv = ["/bin/sh", "-c", argv.join(" ")];
    pod.host.beforeRead = (path) => void (path === `/proc/${pid}/cmdline` && Object.assign(module.process, { argv }));
    await pod.pass(3 * SECOND);
    goOn(module);
    await pod.pass(10 * MINUTE);
    const where = expect.stringContaining("modules/k8s.py");
    expect(pod.told("stall")).toMatchObject([{ reason, module: "k8s", pid, where }]);
  });

  it("finds within five minutes an old process that has become a runner, among a thousand", async () => {
    const pod = new SimPod();
    const crowd = Array.from({ length: 1000 }, () => pod.machine.spawn(pod.operator.process, ["sleep"]));
    await pod.watch().pass(5 * SECOND);
    crowd.at(-1).argv = RUNNER;
    await pod.pass(5 * MINUTE);
    expect(pod.told("run_started")).toMatchObject([{ job: "9" }]);
  });

  it("follows a slow first look at the processes, with no process to prompt it", async () => {
    const pod = new SimPod();
    pod.watch({ "dry-run-file": "/home" }, (host) => {
      host.beforeRead = (path) => void (path === "/proc/1/stat" && pod.clock.slip(200));
    });
    expect(pod.events).toEqual([]);
    await pod.pass(100);
    expect(pod.told("dry_run")).toHaveLength(1);
  });

  it("takes its first looks at a crowd in turns, and checks its access to each runner once", async () => {
    const pod = new SimPod();
    const runs = Array.from({ length: 60 }, (_, index) => pod.operator.reconcile(`run-${index}`));
    const [last, looks] = [runs.at(-1).runner.pid, []];
    pod.watch({}, (host) => {
      host.beforeRead = (path) => {
        if (path === `/proc/${last}/cmdline` || path === `/proc/${last}/io`) looks.push(path.split("/").at(-1));
        if (path === `/proc/${last}/cmdline` || path.endsWith("/artifacts")) pod.clock.slip(200);
      };
    });
    await pod.pass(10);
    expect(looks).toEqual(["cmdline"]);
    await pod.pass(30 * SECOND);
    runs[0].startModule();
    await pod.pass(5 * SECOND);
    expect(looks).toEqual(["cmdline", "io"]);
    expect(pod.told("run_started")).toHaveLength(60);
  });

  it("says that it is alone after ten seconds, with no process to prompt it", async () => {
    const pod = new SimPod();
    pod.machine.exit(pod.operator.process);
    await pod.watch().pass(9 * SECOND);
    expect(pod.events).toEqual([]);
    await pod.pass(2 * SECOND);
    expect(pod.told("blind")).toMatchObject([{ cause: { problem: "alone" } }]);
  });

  it("reads the operator's sockets once a minute, however many runs wait on loopback", async () => {
    const pod = new SimPod();
    for (const name of ["a", "b", "c"]) {
      const { process } = pod.operator.reconcile(name).startModule().unpack().wait("do_poll");
      process.sockets.push({ inode: pod.machine.nextInode(), protocol: "tcp", bytes: 9, movedAt: pod.clock.now });
    }
    await pod.watch({ "operator-metrics": "off" }).pass(6 * MINUTE);
    const reads = countReads(pod, new RegExp(`^/proc/${pod.operator.process.pid}/fd$`));
    await pod.pass(10 * MINUTE);
    expect(reads.length).toSatisfy((count) => count > 5 && count <= 10);
  });

  it("seldom reads the parents of a finished module that stays at work", async () => {
    const pod = new SimPod().watch();
    const module = pod.operator.reconcile().startModule().unpack().hang();
    await pod.pass(6 * MINUTE, () => module.write(1));
    expect(await pod.verdictOn(module)).toMatchObject({ state: "finished" });
    const reads = countReads(pod, new RegExp(`^/proc/${module.worker.pid}/stat$`));
    await pod.pass(MINUTE, () => module.write(1));
    expect(reads.length).toSatisfy((count) => count >= 6 && count <= 10);
  });

  it("seldom reads a stalled run's silent module, yet sees its brief work and cures its hang on time", async () => {
    const pod = new SimPod().watch();
    const module = pod.operator.reconcile().startModule().unpack();
    await pod.pass(6 * MINUTE);
    const reads = countReads(pod, new RegExp(`^/proc/${module.process.pid}/io$`));
    await pod.pass(MINUTE);
    expect(reads.length).toBe(4);
    module.write(1);
    await pod.pass(30 * SECOND);
    expect(pod.told("stall").map(({ reason }) => reason)).toEqual(["module_lock", "module_busy"]);
    module.hang();
    await pod.pass(32 * SECOND);
    expect(pod.kills.map(({ process }) => process)).toEqual([module.process]);
  });

  it.for([3, 4, 5, 6, 7])("spares a module that hung at %i s, whose worker execs as grace ends", async (at) => {
    const pod = new SimPod().watch({ stacks: "off" });
    const [module, control] = ["a", "b"].map((name) => pod.operator.reconcile(name).startModule({ name }).unpack());
    await pod.pass(at * SECOND);
    for (const one of [module, control]) one.hang();
    await pod.pass(30 * SECOND - 1);
    Object.assign(module.worker, { argv: ["sleep"], forked: false });
    await pod.pass(MINUTE);
    expect(pod.kills.map(({ process }) => process.pid)).toEqual([control.process.pid]);
  });

  it("runs py-spy once for a stall of an hour, and ss once a minute", async () => {
    const pod = new SimPod();
    const { process } = pod.operator.reconcile().startModule().unpack().wait("do_poll");
    process.sockets.push({ inode: pod.machine.nextInode(), protocol: "tcp", bytes: 9, movedAt: pod.clock.now });
    await pod.watch().pass(4 * MINUTE);
    pod.host.helperRuns.length = 0;
    await pod.pass(61 * MINUTE);
    expect(pod.told("stall")).toMatchObject([{ reason: "module_network" }]);
    const runs = (program) => pod.host.helperRuns.filter(({ name }) => name === program).length;
    expect(runs("py-spy")).toBe(1);
    expect(runs("ss")).toSatisfy((count) => count > 50 && count <= 61);
  });
});

it("measures the memory of young processes for someone who looks, and not for a scrape", async () => {
  const pod = new SimPod().watch();
  const worker = pod.operator.reconcile().startTask();
  await pod.pass(5 * SECOND);
  const reads = countReads(pod, /statm|smaps/);
  const bytes = async (inDetail) => (await snapshotOf(pod.host, pod.loop.scanner, { inDetail })).runs[0].memoryBytes;
  // Each has 40 MiB, half of it shared. A fork is taken to share all.
  expect([await bytes(false), reads.length]).toEqual([80 * MIB, 0]);
  expect([await bytes(true), reads.length]).toEqual([60 * MIB, 3]);
  // Only one whose size has changed is measured again after a minute.
  worker.residentBytes += 2 * MIB;
  await pod.pass(MINUTE);
  expect([await bytes(false), reads.length]).toEqual([61 * MIB, 4]);
  await pod.pass(10 * MINUTE);
  expect([await bytes(false), reads.length]).toEqual([61 * MIB, 7]);
});
