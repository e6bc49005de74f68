import { describe, expect, it } from "vitest";
import { kill } from "../../../src/linux/signal.ts";
import { SimHost } from "../../sim/host.ts";
import { MINUTE, SECOND, SimPod } from "../../sim/pod.ts";

describe("the signal", () => {
  function setUp() {
    const { machine } = new SimPod();
    const host = new SimHost(machine);
    const signalled = [];
    host.signal = (pid) => signalled.push(pid);
    return { machine, host, signalled, target: machine.spawn(undefined, ["python3"]) };
  }

  it("goes to the process with this pid and start time", () => {
    const { host, target, signalled } = setUp();
    expect([kill(host, target.pid, target.startMs), signalled]).toEqual([{ result: "sent" }, [target.pid]]);
  });

  const REFUSED = { result: "failed", error: "EINVAL" };
  const GONE = { result: "gone" };
  const withPid = (pid) => (world) =>
    world.machine.processes.get(pid) ?? world.machine.spawn(undefined, ["x"], { pid });

  it.each([
    ["PID 1", withPid(1), REFUSED],
    ["0, which means a group", withPid(0), REFUSED],
    ["the watchdog itself", ({ host }) => host.process, REFUSED],
    [
      "a pid from another namespace's /proc",
      ({ host, target }) => Object.assign(host, { readLink: () => "7" }) && target,
      REFUSED,
    ],
    ["a process that has taken over the pid", ({ target }) => ({ ...target, startMs: target.startMs - 10 }), GONE],
    ["a thread that has taken over the pid", ({ target }) => Object.assign(target, { isThread: true }), GONE],
    ["a zombie", ({ target }) => Object.assign(target.threads[0], { state: "Z" }) && target, GONE],
    ["a process that has ended", ({ machine, target }) => machine.exit(target) ?? target, GONE],
  ])("does not go to %s", (_, choose, result) => {
    const world = setUp();
    const { pid, startMs } = choose(world);
    expect([kill(world.host, pid, startMs), world.signalled]).toEqual([result, []]);
  });
});

describe("the last reading before the signal", () => {
  /** Makes a change between the pass that finds the module hung and the reading before the signal. */
  async function changeAtTheLastMoment(change, flags = {}) {
    const play = async (act) => {
      const pod = new SimPod();
      pod.machine.write("/switch", "off");
      pod.watch({ stacks: "off", "dry-run-file": "/switch", ...flags });
      const module = pod.operator.reconcile().startModule().unpack();
      const socket = { inode: pod.machine.nextInode(), protocol: "in no table", bytes: 1, movedAt: 0 };
      module.process.sockets.push(socket);
      await pod.pass(12_500);
      module.hang();
      // The usage figures are read for the record of a module that is about to be ended.
      const { usage } = pod.host;
      pod.host.usage = () => {
        pod.host.usage = usage;
        act({ pod, module, socket });
        return usage();
      };
      await pod.pass(33 * SECOND);
      return { pod, module };
    };
    const control = await play(() => {});
    expect(control.pod.kills).toHaveLength(1);
    return play(change);
  }

  it.each([
    ["a read or write", ({ module }) => module.process.read++],
    ["a wake-up", ({ module }) => module.wait()],
    ["a new child", ({ pod, module }) => pod.machine.spawn(module.process, ["helm"])],
    ["a socket that has connected", ({ socket }) => Object.assign(socket, { protocol: "tcp" })],
    ["a payload directory that is back", ({ pod, module }) => pod.machine.mkdir(module.directory)],
    [
      "a worker that has become another program",
      ({ module }) => Object.assign(module.worker, { argv: ["x"], forked: false }),
    ],
    ["a module that has become another program", ({ module }) => module.process.argv.splice(1, 0, "-u")],
    ["a read that fails", ({ module }) => Object.assign(module.process, { uid: 0 })],
    ["dry run", ({ pod }) => pod.machine.write("/switch", "on")],
  ])("finds %s, and no signal is sent or announced", async (_, change) => {
    const { pod } = await changeAtTheLastMoment(change);
    expect(pod.kills).toEqual([]);
    expect(pod.told("hang").filter(({ action }) => action === "kill")).toEqual([]);
  });

  it("that fails once starts the grace period again, and does not lose the cure", async () => {
    const { pod, module } = await changeAtTheLastMoment(({ pod, module }) => {
      module.process.uid = 0;
      pod.clock.after(500, () => delete module.process.uid);
    });
    expect(pod.kills).toEqual([]);
    await pod.pass(33 * SECOND);
    expect(pod.kills).toMatchObject([{ process: module.process }]);
  });

  it("that fails for the pipes of the module's forks starts the grace period again", async () => {
    const pod = new SimPod().watch({ "restless-grace-period": "1m" });
    const module = pod.operator.reconcile().startModule().unpack();
    const fork = module.fork();
    await pod.pass(5 * SECOND);
    module.hang();
    pod.host.beforeRead = (path) => path === `/proc/${module.worker.pid}/fd` && "EIO";
    await pod.pass(70 * SECOND);
    pod.host.beforeRead = undefined;
    await pod.pass(30 * SECOND);
    expect(pod.kills).toEqual([]);
    await pod.pass(MINUTE);
    expect(pod.kills.map(({ process }) => process)).toEqual([module.process, fork]);
  });

  it("follows a new stack and a new measurement of traffic, also when dry run ends", async () => {
    const pod = new SimPod();
    pod.machine.write("/switch", "on");
    pod.watch({ "dry-run-file": "/switch" });
    const module = pod.operator.reconcile().startModule().unpack().hang();
    module.process.sockets.push({ inode: pod.machine.nextInode(), protocol: "tcp", bytes: 1, movedAt: 0 });
    await pod.pass(35 * SECOND);
    pod.machine.write("/switch", "off");
    pod.host.helperRuns.length = 0;
    await pod.pass(3 * SECOND);
    expect(pod.host.helperRuns.map(({ name }) => name)).toEqual(["py-spy", "ss"]);
    expect(pod.told("hang")).toMatchObject([{ action: "dry_run" }, { action: "kill", time: pod.kills[0].at }]);
  });

  it.each([
    ["works", () => {}, 1],
    ["crashes", (host) => Object.assign(host.programs, { "py-spy": "crashes" }), 0],
    ["has gone", (host) => Object.assign(host.programs, { "py-spy": "missing" }), 0],
    ["is now forbidden by Yama", (host) => Object.assign(host, { ptraceScope: 1 }), 0],
  ])("needs a new stack if only a stack proves the hang, and py-spy %s", async (_, change, kills) => {
    // The watchdog starts too late to see the result written, so only a stack proves this hang.
    const pod = new SimPod();
    const module = pod.operator.reconcile().startModule().unpack().hang("thread");
    await pod.watch().pass(20 * SECOND);
    expect(await pod.verdictOn(module)).toMatchObject({ finish: { proof: "stack" } });
    change(pod.host);
    await pod.pass(MINUTE);
    expect(pod.kills).toHaveLength(kills);
  });

  it("is followed by a read of the stack once Yama stops forbidding py-spy", async () => {
    const pod = new SimPod().watch({ "dry-run": "on" }, (host) => Object.assign(host, { ptraceScope: 1 }));
    const module = pod.operator.reconcile().startModule().unpack();
    await pod.pass(2 * SECOND);
    module.print().removeDirectory();
    await pod.pass(MINUTE);
    expect(await pod.verdictOn(module)).toMatchObject({ state: "hung" });
    pod.host.ptraceScope = 0;
    await pod.pass(3 * SECOND);
    expect(await pod.verdictOn(module)).toMatchObject({ state: "working" });
  });

  it("follows a new stack, though the grace period ended while ss ran", async () => {
    const pod = new SimPod().watch({ "grace-period": "4s" });
    const module = pod.operator.reconcile().startModule().unpack().hang();
    module.process.sockets.push({ inode: pod.machine.nextInode(), protocol: "tcp", bytes: 1, movedAt: 0 });
    await pod.pass(2 * SECOND);
    const run = pod.host.run.bind(pod.host);
    pod.host.run = (name, ...rest) => pod.host.sleep(name === "ss" ? 4 * SECOND : 0).then(() => run(name, ...rest));
    pod.host.helperRuns.length = 0;
    await pod.pass(20 * SECOND);
    expect(pod.kills).toHaveLength(1);
    expect(pod.host.helperRuns.map(({ name }) => name)).toEqual(["ss", "py-spy", "ss"]);
  });

  it("is followed by a record before each signal, also when one is repeated", async () => {
    const pod = new SimPod().watch();
    pod.operator.reconcile().startModule().unpack().hang();
    const recordsAtSignal = [];
    pod.host.beforeKill = () => recordsAtSignal.push(pod.told("hang").length) && "EPERM";
    await pod.pass(2 * MINUTE);
    expect(recordsAtSignal).toEqual([1, 2, 3]);
    expect(pod.told("hang").map(({ repeated }) => repeated)).toEqual([false, true, true]);
  });
});
