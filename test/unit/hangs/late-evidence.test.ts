import { describe, expect, it } from "vitest";
import { MINUTE, SECOND, SimPod } from "../../sim/pod.ts";

// A write that the watchdog missed must never pass for silence, and what can vanish must be read while it is there.

const SHORT_GRACE = { "grace-period": "4s" };
const start = (pod, options = {}) => pod.operator.reconcile(`r${pod.machine.lastPid}`).startModule(options);

async function watching(flags, prepare = undefined) {
  const pod = new SimPod().watch(flags, prepare);
  await pod.pass(100);
  return pod;
}

async function expectCured(pod, module) {
  for (let seconds = 0; seconds < 360 && module.alive; seconds++) await pod.pass(SECOND);
  expect(pod.kills.map(({ process }) => process)).toContain(module.process);
}

describe("a stack cures a module whose write was missed", () => {
  it.each([
    ["a watch on the log's pipe is refused too", { refusesLog: true }],
    ["a later trial cannot start its child", { children: 1 }],
  ])("on a platform whose watches report nothing, though %s", async (_, { refusesLog, children = 100 }) => {
    const pod = await watching(SHORT_GRACE, (host) => {
      host.process.pipes[5] = host.machine.makePipe();
      const watch = host.watch.bind(host);
      host.watch = (path) => {
        if (refusesLog && path === `/proc/${host.self.pid}/fd/1`) throw { code: "EACCES" };
        return watch(path, () => {});
      };
    });
    const child = () => ({ pid: pod.machine.spawn(pod.host.process, ["node"]).pid, stop: async () => "SIGKILL" });
    const nothing = async () => undefined;
    const startChild = () => (children-- > 0 ? child() : undefined);
    pod.watchdog.subjects = { startChild, startPython: nothing, connect: nothing };
    await pod.pass(2 * MINUTE);
    const module = start(pod);
    await pod.pass(2 * SECOND);
    await expectCured(pod, module.unpack().hang("thread"));
  });

  it("just before its temporary directory was watched again, though another module then unpacks there", async () => {
    const pod = await watching(SHORT_GRACE);
    const runs = ["a", "b"].map((name) => pod.operator.reconcile(name));
    await pod.pass(3 * SECOND);
    for (let index = 0; index < 200; index++) pod.machine.write(`/tmp/${index}`, "");
    await pod.pass(10 * SECOND);
    expect(pod.machine.watches.size).toBe(0);
    let module = null;
    // The pass that ends the pause waits for a CPU after it has listed the processes.
    pod.host.beforeRead = (path) => {
      if (module || path !== `/proc/${pod.operator.process.pid}/ns/mnt`) return;
      module = runs[0].startModule();
      pod.clock.after(60, () => module.unpack());
      pod.clock.after(300, () => module.hang("thread"));
      pod.host.waitedMs += 400;
      pod.clock.slip(400);
    };
    while (!module) await pod.clock.run(10);
    await pod.pass(200);
    const other = runs[1].startModule({ name: "helm" }).unpack();
    await pod.pass(200);
    other.finish();
    await expectCured(pod, module);
  });

  it("before a restart, though the log goes to a named pipe, whose mtime moves on every kernel", async () => {
    const pod = new SimPod();
    const module = start(pod).unpack().hang("thread");
    pod.watch(SHORT_GRACE, (host) => {
      const readLink = host.readLink.bind(host);
      host.readLink = (path) => (path === `/proc/${host.self.pid}/fd/1` ? "/run/log.fifo" : readLink(path));
      host.process.pipes[1].mtimeMs = pod.clock.wallMs + 1;
    });
    await expectCured(pod, module);
  });

  it("while its watch was refused, though a stack had shown it at work and a watch is granted later", async () => {
    const pod = await watching(SHORT_GRACE, (host) => Object.assign(host, { watchRefusal: "ENOSPC" }));
    const module = start(pod).unpack();
    await pod.pass(10 * SECOND);
    expect(await pod.verdictOn(module)).toMatchObject({ reason: expect.stringContaining("its stack shows") });
    module.hang("thread");
    pod.host.watchRefusal = undefined;
    await expectCured(pod, module);
  });

  it("while the watchdog waited for a CPU, between finding it unstarted and watching it", async () => {
    const pod = await watching(SHORT_GRACE);
    const module = start(pod);
    const watch = pod.host.watch.bind(pod.host);
    pod.host.watch = (path, onEvent) => {
      if (path === `/proc/${module.process.pid}/fd/1` && !module.delivered) {
        module.unpack();
        pod.clock.slip(60);
        module.hang("thread");
      }
      return watch(path, onEvent);
    };
    await expectCured(pod, module);
  });

  it("after its first read had failed, though a twin's new directory then leads to it", async () => {
    const pod = await watching(SHORT_GRACE);
    const module = start(pod).unpack();
    pod.host.beforeRead = (path) => path === `/proc/${module.process.pid}/stat` && "EMFILE";
    await pod.pass(200);
    pod.host.beforeRead = undefined;
    module.hang("thread");
    const twin = start(pod).unpack();
    await pod.pass(200);
    twin.finish();
    await expectCured(pod, module);
  });

  it.each([
    ["have written before", (writer) => writer.print(), () => {}],
    ["have exited since", () => {}, (writer) => writer.finish()],
  ])("in an overflow that two modules caused which %s", async (_, before, after) => {
    const pod = await watching(SHORT_GRACE);
    const [module, ...writers] = ["k8s", "a", "b"].map((name) => start(pod, { name }));
    await pod.pass(2 * SECOND);
    for (const one of [module, ...writers]) one.unpack();
    await pod.pass(2 * SECOND);
    writers.forEach(before);
    await pod.delayScan(500, () => {
      for (let count = 0; count <= pod.host.queueLength; count++) writers[count % 2].print();
      writers.forEach(after);
      module.hang("thread");
    });
    await expectCured(pod, module);
  });
});

it("sees the write of a quick module whose shim runs a child before it becomes Python", async () => {
  const pod = await watching({ ...SHORT_GRACE, stacks: "off" });
  const run = pod.operator.reconcile();
  await pod.pass(2 * SECOND);
  const module = run.startModule();
  const { argv } = module.process;
  module.process.argv = ["/bin/bash", "/pyenv/shims/python3", ...argv.slice(1)];
  const child = pod.machine.spawn(module.process, ["readlink", "x"]);
  await pod.pass(60);
  pod.machine.exit(child);
  module.process.argv = argv;
  await pod.pass(60);
  module.unpack();
  await pod.pass(200);
  await expectCured(pod, module.hang("thread"));
});

describe("with stacks on, a module that writes nothing for 40 s is cured", () => {
  it.each([
    ["its wrapper's file is removed meanwhile", (pod, module) => pod.machine.remove(module.script)],
    ["a later twin leaks its payload directory", (pod) => pod.machine.exit(start(pod).unpack().process)],
  ])("though %s, and its stack shows no frame", async (_, disturb) => {
    const pod = await watching({});
    const module = start(pod).unpack();
    await pod.pass(30 * SECOND);
    disturb(pod, module);
    await pod.pass(10 * SECOND);
    module.hang("__del__").process.stack = [[]];
    await expectCured(pod, module);
  });
});

it("a module that shows no frames is cured, though a stack showed it cleaning up after its result", async () => {
  const pod = await watching({});
  const module = start(pod).unpack();
  await pod.pass(2 * SECOND);
  module.print(20_000);
  await pod.pass(3 * SECOND);
  module.removeDirectory().process.stack = [[]];
  await expectCured(pod, module);
});
