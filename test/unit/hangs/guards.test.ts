import { describe, expect, it } from "vitest";
import { LIBRARY } from "../../sim/ansible.ts";
import { MINUTE, SECOND, SimPod } from "../../sim/pod.ts";

// Evidence that is missing or misleading must never permit a signal, nor block a cure for good.

const FAST = { "grace-period": "4s", "restless-grace-period": "20s" };
const start = (pod, options = {}) => pod.operator.reconcile(`r${pod.machine.lastPid}`).startModule(options).unpack();
const killed = (pod) => pod.kills.map(({ process }) => process.pid);
const pidsOf = (...processes) => processes.map(({ pid }) => pid);

async function expectSpared(pod, module) {
  await pod.pass(MINUTE);
  expect(killed(pod)).toEqual([]);
  expect(await pod.verdictOn(module)).toMatchObject({ state: "working" });
}

describe("a working module is spared", () => {
  it.each([[["wrapper"]], [["wrapper", "payload"]]])(
    "when py-spy leaves out its frames of %j, though it has printed and lost its directory",
    async (places) => {
      const pod = new SimPod();
      const module = start(pod)
        .hideFrames(...places)
        .forkAndExit();
      await pod.watch(FAST).pass(SECOND);
      await expectSpared(pod, module.print());
    },
  );

  it("when its stack has only a library's frame, and its directory is there", async () => {
    const pod = new SimPod();
    const module = start(pod);
    module.process.stack = [[["request", LIBRARY]]];
    await expectSpared(pod.watch(FAST), module);
  });

  it("when it has reset SIGINT, and its stack names a directory that is there", async () => {
    const pod = new SimPod();
    const module = start(pod);
    Object.assign(module.process, { sigint: "default", stack: [[["main", module.file]]] });
    await expectSpared(pod.watch(FAST), module);
  });

  it("when py-spy gets only a generator's frame, though it has lost its directory", async () => {
    const pod = new SimPod();
    const module = start(pod).removeDirectory().runGenerator(LIBRARY);
    await expectSpared(pod.watch(FAST), module);
  });
});

describe("with no stack, the cure command takes a lost directory alone for the end", () => {
  it.each([
    ["of a module that waits on a lock", "futex_wait", true],
    ["of no module that computes", "0", false],
    ["of no module that sleeps between two steps", "hrtimer_nanosleep", false],
    ["of no module that waits for an answer", "sk_wait_data", false],
  ])("%s", async (_, wchan, isAccepted) => {
    const pod = new SimPod();
    const module = start(pod).removeDirectory().wait(wchan);
    await pod.watch({ ...FAST, stacks: "off" }).pass(5 * SECOND);
    const { reason, finish } = await pod.verdictOn(module);
    expect([reason, finish !== undefined]).toEqual([expect.stringContaining("not seen to write"), isAccepted]);
  });
});

describe("a working module that has lost its directory is spared", () => {
  it("when it points stdout at a pipe of its own just as the watch begins", async () => {
    const pod = new SimPod().watch({ ...FAST, stacks: "off" });
    await pod.pass(100);
    const module = pod.operator.reconcile().startModule();
    pod.host.beforeRead = (path) => {
      if (path !== `/proc/${module.process.pid}/io`) return;
      pod.host.beforeRead = undefined;
      pod.clock.slip(300);
      module.unpack().process.pipes[1] = pod.machine.makePipe();
    };
    await pod.pass(3 * SECOND);
    await expectSpared(pod, module.forkAndExit().print());
  });

  it("when it has pointed stdout at a pipe of its own, and another module's directory leads to it", async () => {
    const pod = new SimPod();
    pod.machine.mkdir("/own");
    await pod.watch({ ...FAST, stacks: "off" }).pass(2100);
    const module = start(pod, { env: { TMPDIR: "/own" } });
    module.process.pipes[1] = pod.machine.makePipe();
    start(pod, { name: "ping" });
    await pod.pass(3 * SECOND);
    await expectSpared(pod, module.forkAndExit().print());
  });

  it("when its stdout is no pipe, and a stack has shown that its result is still to come", async () => {
    const pod = new SimPod();
    const module = start(pod);
    delete module.process.pipes[1];
    await pod.watch(FAST).pass(10 * SECOND);
    await expectSpared(pod, module.removeDirectory().leaveWrapper("thread"));
  });

  it("when only the stack before the signal shows work, and it resets SIGINT as that stack is read", async () => {
    const pod = new SimPod();
    pod.machine.stampsPipes = true;
    const module = start(pod);
    await pod.pass(SECOND);
    module.print().removeDirectory();
    await pod.watch({}, (host) => Object.assign(host.programs, { "py-spy": "crashes" })).pass(20 * SECOND);
    pod.host.programs["py-spy"] = "works";
    module.process.duringDump = () => void Object.assign(module.process, { sigint: "default" });
    await expectSpared(pod, module);
  });
});

describe("a hung module beside a working twin is cured", () => {
  it.each([
    ["a library's finalizer", (module) => module.leaveWrapper("__del__", LIBRARY)],
    ["an atexit handler of its own, whose frame names its directory", (module) => module.leaveWrapper("close")],
  ])("in %s", async (_, hang) => {
    const pod = new SimPod();
    const [module, twin] = [start(pod), start(pod)];
    hang(module.removeDirectory().flush());
    await pod.watch(FAST).pass(MINUTE);
    expect(killed(pod)).toEqual(pidsOf(module.process));
    expect(pod.told("hang")).toMatchObject([{ proof: "stack", kind: "still" }]);
    expect(await pod.verdictOn(twin)).toMatchObject({ state: "working" });
  });
});

describe("a failed read", () => {
  /** A hung module with an idle fork that holds its output, and a daemon that does not. */
  function hangWithForks(pod) {
    const module = start(pod);
    const [fork, daemon] = [module.fork(), module.fork()];
    daemon.pipes = { 5: pod.machine.makePipe() };
    return { module: module.hang("thread"), fork, daemon };
  }

  it("of a daemon's descriptors, just before the signal, does not get the daemon killed", async () => {
    /** Fails the read with this number. Returns how many reads came before the first signal. */
    const play = async (failingRead) => {
      const pod = new SimPod();
      const { module, fork, daemon } = hangWithForks(pod);
      let reads = 0;
      const isDue = (path) => pod.kills.length === 0 && path === `/proc/${daemon.pid}/fd` && ++reads === failingRead;
      await pod.watch(FAST, (host) => Object.assign(host, { beforeRead: (path) => isDue(path) && "EIO" })).pass(MINUTE);
      expect(killed(pod)).toEqual(pidsOf(module.process, fork));
      return reads;
    };
    const lastRead = await play(undefined);
    expect(await play(lastRead)).toBeGreaterThan(lastRead);
  });

  it("of the worker's descriptors, just before the signal, does not get a daemon killed", async () => {
    const pod = new SimPod();
    const { module, fork } = hangWithForks(pod);
    let fails = false;
    const beforeRead = (path) => fails && path === `/proc/${module.worker.pid}/fd` && "EIO";
    await pod.watch(FAST, (host) => Object.assign(host, { beforeRead })).pass(10 * SECOND);
    fails = true;
    await pod.pass(MINUTE);
    fails = false;
    await pod.pass(MINUTE);
    expect(killed(pod)).toEqual(pidsOf(module.process, fork));
  });

  it("of a new child does not hide that child", async () => {
    const pod = new SimPod();
    const module = start(pod).hang("thread");
    const child = pod.machine.spawn(module.process, ["helm"]);
    const beforeRead = (path) => path.startsWith(`/proc/${child.pid}/`) && "EIO";
    await pod.watch(FAST, (host) => Object.assign(host, { beforeRead })).pass(MINUTE);
    expect(killed(pod)).toEqual([]);
    pod.machine.exit(child);
    await pod.pass(MINUTE);
    expect(killed(pod)).toEqual(pidsOf(module.process));
  });
});

describe.each(["on", "off"])("with stacks %s, once a task's timeout has ended the worker", (stacks) => {
  it.each([{}, { shell: "none" }, { pipelined: true }])("a hung module is cured, given %j", async (options) => {
    const pod = new SimPod().watch({ ...FAST, stacks });
    const module = start(pod, options);
    await pod.pass(SECOND);
    const [fork, daemon] = [module.fork(), module.fork()];
    daemon.pipes = {};
    module.hang("thread");
    await pod.pass(2 * SECOND);
    pod.machine.exit(module.worker);
    await pod.pass(MINUTE);
    expect(killed(pod)).toEqual(pidsOf(module.process, fork));
  });

  it("a working module is spared", async () => {
    const pod = new SimPod().watch({ ...FAST, stacks });
    const module = start(pod);
    await pod.pass(3 * SECOND);
    pod.machine.exit(module.worker);
    await expectSpared(pod, module);
  });

  it("a module that was never seen under a worker is left alone", async () => {
    const pod = new SimPod();
    const module = start(pod).hang();
    pod.machine.exit(module.worker);
    await expectSpared(pod.watch({ ...FAST, stacks }), module);
  });
});
