import { uptime } from "node:os";
import { describe, expect, it } from "vitest";
import { linuxHost } from "../../../src/linux/node/host.ts";
import { Module } from "../../sim/ansible.ts";
import { MINUTE, SECOND, SimPod, settingsOf } from "../../sim/pod.ts";

// What the two loops leave unread, what they must not miss for that, and how they keep out of each other's way.

const MIB = 2 ** 20;
const INSPECTION_PERIOD = 15 * SECOND;
const RUNNER = ["python3", "/bin/ansible-runner", "run", "/tmp/ansible-operator/runner/v1/Pod/late", "-i", "9"];

function countReads(pod, pattern) {
  const reads = [];
  pod.host.beforeRead = (path) => void (pattern.test(path) && reads.push(path));
  return reads;
}

describe("the watchdog", () => {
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
    await pod.pass(5 * MINUTE + INSPECTION_PERIOD);
    expect(pod.told("run_started")).toMatchObject([{ job: "9" }]);
  });

  it.for([
    ["module_lock", (module) => module.unpack()],
    ["exit_hang", (module) => module.unpack().hang()],
  ])("tells %s for a module whose shell became it between two reads", async ([reason, goOn]) => {
    const pod = new SimPod().watch({ "dry-run": "true", "stall-after": "1m" });
    const module = pod.operator.reconcile().startModule({ shell: "none" });
    const { pid, argv } = module.process;
    module.process.argv = ["/bin/sh", "-c", argv.join(" ")];
    pod.host.beforeRead = (path) => void (path === `/proc/${pid}/cmdline` && Object.assign(module.process, { argv }));
    await pod.pass(3 * SECOND);
    goOn(module);
    await pod.pass(2 * MINUTE);
    const where = expect.stringContaining("modules/k8s.py");
    expect(pod.told("stall")).toMatchObject([{ reason, module: "k8s", pid, where }]);
  });

  it("finds at the first inspection after five minutes an old process that has become a runner, among a thousand", async () => {
    const pod = new SimPod();
    const crowd = Array.from({ length: 1000 }, () => pod.machine.spawn(pod.operator.process, ["sleep"]));
    await pod.watch().pass(5 * SECOND);
    crowd.at(-1).argv = RUNNER;
    await pod.pass(5 * MINUTE + INSPECTION_PERIOD);
    expect(pod.told("run_started")).toMatchObject([{ job: "9" }]);
  });

  it("cures a module whose pid it has read before, as after a full circle of pids", async () => {
    const pod = new SimPod();
    const old = pod.machine.spawn(pod.operator.process, ["sleep"]);
    const worker = pod.operator.reconcile().startTask();
    await pod.watch().pass(5 * SECOND);
    const { lastPid } = pod.machine;
    pod.machine.exit(old);
    pod.machine.lastPid = old.pid - 1;
    const module = new Module(pod.machine, worker, { shell: "none" }).unpack().hang();
    pod.machine.lastPid = lastPid;
    await pod.pass(6 * MINUTE);
    expect(pod.kills).toMatchObject([{ process: { pid: old.pid, argv: module.process.argv } }]);
  });

  it("sees a short run with no operator, though a pass caught its runner and playbook before their exec", async () => {
    const pod = new SimPod({ argv: ["sh"] }).watch();
    await pod.pass(SECOND);
    const run = pod.operator.reconcile();
    for (const process of [run.runner, run.playbook]) process.forked = true;
    await pod.pass(SECOND);
    for (const process of [run.runner, run.playbook]) process.forked = false;
    run.startTask();
    await pod.pass(2 * SECOND);
    expect(pod.told("run_started")).toMatchObject([{ job: run.job }]);
  });

  it("keeps an async module under --root-pid, though a pass caught its playbook before its exec", async () => {
    const pod = new SimPod();
    const run = pod.operator.reconcile();
    run.playbook.forked = true;
    const [argv, env] = [run.playbook.argv, { AWX_ISOLATED_DATA_DIR: run.artifacts }];
    run.playbook.argv = run.runner.argv;
    await pod.watch({}, undefined, { ...settingsOf({}), rootPid: pod.operator.process.pid }).pass(SECOND);
    Object.assign(run.playbook, { argv, forked: false });
    run.startTask().env = env;
    await pod.pass(SECOND);
    const detached = pod.machine.spawn(undefined, ["python3", "/home/async_wrapper.py"], { env });
    const wrapper = pod.machine.spawn(detached, detached.argv, { forked: true, env });
    const module = new Module(pod.machine, wrapper, { shell: "none" }).unpack().hang();
    await pod.pass(MINUTE);
    expect(pod.kills).toMatchObject([{ process: module.process }]);
  });

  it("cures a quick module of a --root-pid that has become a playbook by exec", async () => {
    const pod = new SimPod();
    const root = pod.machine.spawn(undefined, ["/bin/sh", "/entry.sh"]);
    await pod.watch({ "root-pid": String(root.pid), stacks: "off" }).pass(3 * SECOND);
    Object.assign(root, { argv: ["python3", "/bin/ansible-playbook"], env: { TMPDIR: "/var/tmp" } });
    const worker = pod.machine.spawn(root, root.argv, { forked: true });
    await pod.pass(3200);
    const module = new Module(pod.machine, worker, { env: root.env });
    await pod.pass(100);
    module.unpack();
    await pod.pass(200);
    module.hang("thread");
    await pod.pass(MINUTE);
    expect(pod.kills).toMatchObject([{ process: module.process }]);
  });

  it("leaves an async module outside --root-pid, though its worker has the pid of an earlier one inside", async () => {
    const pod = new SimPod();
    const { machine } = pod.watch({ "root-pid": String(pod.operator.process.pid) });
    const startAsync = ({ pid }) => {
      const detached = machine.spawn(undefined, ["python3", `/home/ansible-tmp-1.5-${pid}-1/async_wrapper.py`]);
      const wrapper = machine.spawn(detached, detached.argv, { forked: true });
      return new Module(machine, wrapper, { shell: "none" }).unpack().hang();
    };
    const inside = pod.operator.reconcile().startTask();
    await pod.pass(2 * SECOND);
    const control = startAsync(inside);
    await pod.pass(2 * SECOND);
    machine.exit(inside);
    await pod.pass(2 * SECOND);
    const playbook = machine.spawn(undefined, inside.argv);
    const outside = machine.spawn(playbook, playbook.argv, { forked: true, pid: inside.pid });
    await pod.pass(2 * SECOND);
    startAsync(outside);
    await pod.pass(MINUTE);
    expect(pod.kills).toMatchObject([{ process: control.process }]);
  });

  it("says that it is alone at the second inspection, with no process to prompt it", async () => {
    const pod = new SimPod();
    pod.machine.exit(pod.operator.process);
    await pod.watch().pass(9 * SECOND);
    expect(pod.events).toEqual([]);
    await pod.pass(7 * SECOND);
    expect(pod.told("blind")).toMatchObject([{ cause: { problem: "alone" } }]);
  });

  it.for([2, -2])("spares a module that began before the wall clock jumped by %i hours", async (hours) => {
    const pod = new SimPod();
    const module = pod.operator.reconcile().startModule().unpack();
    pod.clock.wallOffsetMs += hours * 60 * MINUTE;
    await pod.watch({ stacks: "off" }).pass(MINUTE);
    expect((await pod.verdictOn(module)).reason).toContain("may be its payload directory");
  });

  it("does not take the real host's timers from the wall clock", () => {
    expect(linuxHost.monotonicMs()).toBeLessThan(1000 * (uptime() + 1));
  });

  it("tells of a hang once in dry run, and that the module is gone when someone else has ended it", async () => {
    const pod = new SimPod().watch({ "dry-run": "on" });
    const module = pod.operator.reconcile().startModule().unpack().hang();
    await pod.pass(2 * MINUTE);
    pod.machine.exit(module.process);
    await pod.pass(5 * SECOND);
    expect(pod.events.filter(({ event }) => event.startsWith("hang"))).toMatchObject([
      { event: "hang", action: "dry_run" },
      { outcome: "dry_run" },
      { outcome: "gone" },
      { event: "hang_over" },
    ]);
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

  it.each([
    ["never gets the operator's metrics", (host) => Object.assign(host, { get: () => new Promise(() => {}) })],
    ["fails", (host) => Object.assign(host, { beforeRead: (path) => path === "/proc/self/task" && "EIO" })],
  ])("cures a hang on time while the inspection %s", async (_, prepare) => {
    const pod = new SimPod();
    pod.operator.serve();
    const module = pod.operator.reconcile().startModule().unpack();
    await pod.watch({ "operator-metrics": "auto" }, prepare).pass(5 * SECOND);
    module.hang();
    await pod.pass(32 * SECOND);
    expect([pod.watchdog.last, pod.kills.map(({ process }) => process)]).toEqual([undefined, [module.process]]);
  });

  it("keeps no directory open for an inspection that has failed", async () => {
    const pod = new SimPod();
    pod.operator.reconcile();
    await pod.watch({}, (host) => (host.beforeRead = (path) => path === "/proc/self/task" && "EIO")).pass(MINUTE);
    expect([pod.told("scan_error").length > 1, [...pod.host.held.values()]]).toEqual([true, []]);
  });

  it("leaves time for the hang loop between the runs that it reads", async () => {
    const pod = new SimPod().watch();
    for (let index = 0; index < 30; index++) pod.operator.reconcile(`r${index}`).startTask();
    const [turns, { sleep }] = [[0], pod.host];
    pod.host.sleep = (ms) => turns.push(0) && sleep(ms);
    pod.host.beforeRead = (path) =>
      void (path.endsWith("smaps_rollup") && [turns[turns.length - 1]++, pod.clock.slip(3)]);
    await pod.status();
    expect(Math.max(...turns)).toBe(2);
  });

  it("explains a run's connection, though another run's module exits during the reading", async () => {
    const pod = new SimPod().watch();
    const [quick, slow] = ["a", "b"].map((name) => pod.operator.reconcile(name).startModule().unpack().wait("do_poll"));
    for (const { process } of [quick, slow])
      process.sockets.push({ inode: pod.machine.nextInode(), protocol: "tcp", bytes: 1, movedAt: pod.clock.now });
    await pod.pass(MINUTE);
    pod.host.beforeRead = (path) =>
      void (path.includes(`/${quick.process.pid}/net/`) && pod.machine.exit(quick.process));
    const { runs } = await pod.status("AWX/prod/b");
    expect([quick.alive, runs[0].wait.reason]).toEqual([false, "module_network"]);
  });

  it("drops the watch of a module that has become another program", async () => {
    const pod = new SimPod().watch();
    const module = pod.operator.reconcile().startModule();
    await pod.pass(2 * SECOND);
    const isWatched = () => [...pod.machine.watches].some(({ target }) => target === module.process.pipes[1]);
    expect(isWatched()).toBe(true);
    module.process.argv = ["sleep"];
    await pod.pass(20 * SECOND);
    pod.machine.exit(module.process);
    await pod.pass(2 * SECOND);
    expect(isWatched()).toBe(false);
  });

  it("reads no process but the operator in an idle pod", async () => {
    const pod = new SimPod();
    const other = pod.machine.spawn(pod.operator.process, ["sleep"]);
    const reads = countReads(pod.watch(), new RegExp(`^/proc/${other.pid}/`));
    await pod.pass(MINUTE);
    expect(reads.splice(0)).not.toEqual([]);
    await pod.pass(3 * MINUTE);
    expect(reads).toEqual([]);
  });

  it("counts a run's memory without what a fork shares", async () => {
    const pod = new SimPod().watch();
    pod.operator.reconcile().startTask();
    // Each process has 40 MiB, half of it shared.
    expect((await pod.status()).runs[0].memoryBytes).toBe(60 * MIB);
  });

  it("runs py-spy once for a stall of ten minutes, and ss once for each inspection", async () => {
    const pod = new SimPod();
    const { process } = pod.operator.reconcile().startModule().unpack().wait("do_poll");
    process.sockets.push({ inode: pod.machine.nextInode(), protocol: "tcp", bytes: 9, movedAt: pod.clock.now });
    await pod.watch().pass(4 * MINUTE);
    pod.host.helperRuns.length = 0;
    await pod.pass(11 * MINUTE);
    expect(pod.told("stall")).toMatchObject([{ reason: "module_network" }]);
    const runs = (program) => pod.host.helperRuns.filter(({ name }) => name === program).length;
    expect(runs("py-spy")).toBe(1);
    expect(runs("ss")).toSatisfy((count) => count > 4 * 10 && count <= 4 * 11);
  });
});
