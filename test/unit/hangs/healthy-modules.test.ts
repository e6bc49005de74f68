import { describe, expect, it } from "vitest";
import { Module } from "../../sim/ansible.ts";
import { MINUTE, SECOND, SimPod } from "../../sim/pod.ts";

// Working modules that look finished, and finished ones that look as if they worked.

const FAST = { "grace-period": "4s" };
const NO_STACKS = { ...FAST, stacks: "off" };
const start = (pod, options = {}) => pod.operator.reconcile(`r${pod.machine.lastPid}`).startModule(options);
const killed = (pod) => pod.kills.map(({ process }) => process);

/** A module that has unpacked, and on which a running watchdog has had the time to put its watch. */
async function startWatched(pod, options = {}) {
  const module = start(pod, options).unpack();
  await pod.pass(10);
  return module;
}

async function expectSpared(pod, module, reason) {
  await pod.pass(MINUTE);
  expect(await pod.verdictOn(module)).toMatchObject({ state: "working", reason: expect.stringMatching(reason) });
  expect(killed(pod)).not.toContain(module.process);
}

describe("without a stack, a working module is spared", () => {
  it("while its directory is there", async () => {
    const pod = new SimPod();
    const module = start(pod).unpack();
    await expectSpared(pod.watch(NO_STACKS), module, /ansible_k8s_payload_\d+ may be its/);
  });

  it("when its zip lists it under its file name", async () => {
    const pod = new SimPod();
    const module = start(pod, { name: "backup", zipped: "backup/py" });
    module.directory = "/tmp/ansible_backup.py_payload_x";
    module.name = "backup.py";
    await expectSpared(module.unpack() && pod.watch(NO_STACKS), module, /may be its/);
  });

  it.each([
    ["its fork removes the directory", (module) => module.forkAndExit()],
    ["someone else deletes the directory", (module) => module.machine.remove(module.directory)],
  ])("when %s, and is cured once it hangs", async (_, remove) => {
    const pod = new SimPod().watch(NO_STACKS);
    const module = await startWatched(pod);
    remove(module.write(200));
    await expectSpared(pod, module, /written no result/);
    module.hang();
    await pod.pass(10 * SECOND);
    expect(killed(pod)).toEqual([module.process]);
  });

  it("when its directory went before the watchdog came", async () => {
    const pod = new SimPod();
    const module = start(pod).unpack().removeDirectory();
    await expectSpared(pod.watch(NO_STACKS), module, /not seen to write/);
  });

  it("when it inherited an ignored SIGINT, which is no finalization", async () => {
    const pod = new SimPod();
    const module = start(pod).unpack().removeDirectory();
    module.process.sigint = "ignored";
    await expectSpared(pod.watch(NO_STACKS), module, /not seen to write/);
  });

  it("when it has reset SIGINT and lost its directory, if it was watched as it unpacked", async () => {
    const pod = new SimPod().watch(NO_STACKS);
    const module = await startWatched(pod);
    await pod.pass(2 * SECOND);
    module.removeDirectory().process.sigint = "default";
    await expectSpared(pod, module, /written no result/);
  });

  it("when it has reset SIGINT and lost its directory, if it unpacked just after its watch was set", async () => {
    const pod = new SimPod().watch(NO_STACKS);
    const module = start(pod);
    const isWatched = () => [...pod.machine.watches].some(({ target }) => target === module.process.pipes[1]);
    pod.host.beforeRead = () => void (module.process.written === 0 && isWatched() && module.unpack());
    await pod.pass(2 * SECOND);
    module.removeDirectory().process.sigint = "default";
    await expectSpared(pod, module, /written no result/);
  });

  it("when it has reset SIGINT and lost its directory, if the kernel would have stamped its pipe", async () => {
    const pod = new SimPod();
    pod.machine.stampsPipes = true;
    const module = start(pod).unpack().removeDirectory();
    module.process.sigint = "default";
    await expectSpared(pod.watch(NO_STACKS), module, /written no result/);
  });

  it("when it has pointed stdout at a pipe of its own, and writes to that", async () => {
    const pod = new SimPod();
    const module = start(pod).unpack().removeDirectory();
    module.process.pipes[1] = pod.machine.makePipe();
    await pod.watch(NO_STACKS).pass(2 * SECOND);
    await expectSpared(pod, module.print(), /not seen to write/);
  });

  it("when the wall clock has stepped back, which makes its pipe look written", async () => {
    const pod = new SimPod();
    pod.machine.stampsPipes = true;
    const module = start(pod).unpack().removeDirectory();
    pod.clock.wallOffsetMs -= 60 * MINUTE;
    await expectSpared(pod.watch(NO_STACKS), module, /written no result/);
  });

  it("when it has written plenty and blocks before it unpacks", async () => {
    const pod = new SimPod();
    pod.machine.mkdir("/own");
    await pod.pass(SECOND);
    const module = start(pod, { env: { TMPDIR: "/own" } }).write(20_000);
    await expectSpared(pod.watch(NO_STACKS), module, /it is starting/);
  });

  it("when it took a twin's directory for its own before it unpacked, and the twin ends", async () => {
    const pod = new SimPod();
    const [module, twin] = [start(pod).write(20_000), start(pod).unpack()];
    await pod.watch(NO_STACKS).pass(3 * SECOND);
    module.unpack().print();
    await pod.pass(3 * SECOND);
    twin.finish();
    await expectSpared(pod, module, new RegExp(`payload_${module.process.pid} may be`));
  });

  it("when it prints as a twin ends", async () => {
    const pod = new SimPod();
    const [module, twin] = [start(pod).unpack(), start(pod).unpack()];
    await pod.watch(NO_STACKS).pass(3 * SECOND);
    twin.finish();
    await expectSpared(pod, module.print(), /may be its/);
  });

  it("when its temporary directory cannot be listed", async () => {
    const pod = new SimPod();
    const module = start(pod).unpack();
    pod.watch(NO_STACKS, (host) => Object.assign(host, { beforeRead: (path) => path.endsWith("/tmp") && "EACCES" }));
    await expectSpared(pod, module, /cannot search .*EACCES/);
  });
});

describe("a stack spares a module that the two signs would end", () => {
  it.each([
    ["its fork removed the directory before we looked", (module) => module.unpack().removeDirectory()],
    ["it blocks in sitecustomize, in a busy /tmp", (module) => module.write(20_000)],
    [
      "its wrapper runs in another thread",
      (module) =>
        module
          .unpack()
          .removeDirectory()
          .process.stack.unshift([["__del__", module.file]]),
    ],
  ])("when %s", async (_, act) => {
    const pod = new SimPod();
    const module = start(pod);
    act(module);
    await pod.watch(FAST).pass(SECOND);
    await expectSpared(pod, module.print(), /its stack shows/);
  });

  it("and a later read that fails does not undo that", async () => {
    const pod = new SimPod();
    const module = start(pod).unpack().removeDirectory();
    await pod.watch(FAST).pass(3 * SECOND);
    module.print();
    await pod.pass(3 * SECOND);
    pod.host.programs["py-spy"] = "crashes";
    const reads = pod.host.helperRuns.length;
    await expectSpared(pod, module.wait(), /its stack shows/);
    expect(pod.host.helperRuns.length).toBeGreaterThan(reads);
  });

  it("even when only the read before the signal succeeds", async () => {
    const pod = new SimPod();
    const module = start(pod).unpack().removeDirectory();
    pod.watch(FAST, (host) => Object.assign(host.programs, { "py-spy": "crashes" }));
    module.print();
    await pod.pass(4 * SECOND);
    pod.host.programs["py-spy"] = "works";
    await expectSpared(pod, module, /its stack shows/);
  });
});

describe("a stack that looks finished does not end a module", () => {
  it("that works inside a greenlet", async () => {
    const pod = new SimPod();
    const module = start(pod).unpack().leaveWrapper("fetch");
    module.process.maps = "/site-packages/greenlet/_greenlet.so\n";
    await expectSpared(pod.watch(FAST), module, /may be its/);
    expect(pod.host.helperRuns).not.toEqual([]);
  });

  it("whose stack showed it working, when later stacks show nothing", async () => {
    const pod = new SimPod().watch(FAST);
    const module = (await startWatched(pod)).print().removeDirectory();
    await pod.pass(3 * SECOND);
    module.process.stack = [[]];
    await expectSpared(pod, module, /its stack shows/);
  });

  it("whose result stayed in a buffer, after a stack that showed it working", async () => {
    const pod = new SimPod();
    const module = start(pod).unpack();
    await pod.watch(FAST).pass(3 * SECOND);
    await expectSpared(pod, module.removeDirectory().leaveWrapper(), /no result/);
  });

  it("whose result stayed in a buffer, however quick it was", async () => {
    const pod = new SimPod().watch(FAST);
    const module = await startWatched(pod);
    await expectSpared(pod, module.removeDirectory().leaveWrapper(), /no result/);
  });
});

describe.each(["on", "off"])("with stacks %s, what only looks like a hung module", (stacks) => {
  const expectLeft = async (pod, module) => {
    module.write(200_000).process.stack = [[["_shutdown", "/lib/python3.11/threading.py"]]];
    await pod.watch({ ...FAST, stacks }).pass(SECOND);
    module.print();
    await pod.pass(MINUTE);
    expect((await pod.snapshot()).runs[0].processes.map(({ pid }) => pid)).toContain(module.process.pid);
    expect(pod.kills).toEqual([]);
  };

  it("is spared if a module started it", async () => {
    const pod = new SimPod();
    await expectLeft(pod, new Module(pod.machine, start(pod, { name: "command" }).unpack().process));
  });

  it("is spared if a shim collects its output", async () => {
    const pod = new SimPod();
    const module = start(pod, { shim: true });
    module.process.pipes[1] = pod.machine.makePipe();
    await expectLeft(pod, module);
  });

  it("is spared if it is a bare Python that a script, and not Ansible, has fed", async () => {
    const pod = new SimPod();
    const module = start(pod, { shim: true, pipelined: true });
    module.process.pipes[0] = pod.machine.makePipe();
    await expectLeft(pod, module);
  });

  it("is spared if its file is no wrapper", async () => {
    const pod = new SimPod();
    const module = start(pod);
    pod.machine.write(module.script, "# WANT_JSON");
    await expectLeft(pod, module);
  });

  it("is spared if raw runs a wrapper's copy under bash", async () => {
    const pod = new SimPod();
    const module = start(pod, { shell: "none" });
    pod.machine.write("/home/AnsiballZ_k8s.py", "_ANSIBALLZ_WRAPPER = True");
    module.process.argv = ["python3", "/home/AnsiballZ_k8s.py"];
    await expectLeft(pod, module);
  });

  it("is spared if a plugin started it with no shell", async () => {
    const pod = new SimPod();
    await expectLeft(pod, start(pod, { pipelined: true, shell: "none", env: { _: "" } }));
  });

  it("is spared if a plugin started it through a shell, and fed it a short script", async () => {
    const pod = new SimPod();
    const module = start(pod, { pipelined: true });
    module.worker.written = 2000;
    await expectLeft(pod, module);
  });
});

describe("a hung module beside a directory that may be its own", () => {
  it("waits for a working twin if it has no stack", async () => {
    const pod = new SimPod();
    const [hung, twin] = [start(pod).unpack().hang(), start(pod).unpack()];
    await expectSpared(pod.watch(NO_STACKS), hung, /may be its/);
    twin.finish();
    await pod.pass(10 * SECOND);
    expect(killed(pod)).toEqual([hung.process]);
  });

  it("is cured by its stack, whatever twins work and whatever has leaked", async () => {
    const pod = new SimPod();
    const [hung, twin, dead] = [start(pod).unpack().hang(), start(pod).unpack(), start(pod).unpack()];
    pod.machine.exit(dead.process);
    await pod.watch(FAST).pass(10 * SECOND);
    expect(killed(pod)).toEqual([hung.process]);
    await expectSpared(pod, twin, /no result/);
  });

  it("is not held up by a module of another name, or a younger one", async () => {
    const pod = new SimPod();
    const hung = start(pod).unpack().hang();
    start(pod, { name: "helm" }).unpack();
    await pod.watch(NO_STACKS).pass(SECOND);
    start(pod).unpack();
    await pod.pass(10 * SECOND);
    expect(killed(pod)).toEqual([hung.process]);
  });
});
