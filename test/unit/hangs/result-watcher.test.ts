import { describe, expect, it } from "vitest";
import { MINUTE, SECOND, SimPod } from "../../sim/pod.ts";

// How the write of a result gets seen. A module that joins a thread at exit shows it in no other way without a stack.

const NO_STACKS = { "grace-period": "4s", stacks: "off" };
const start = (pod, options = {}) => pod.operator.reconcile(`r${pod.machine.lastPid}`).startModule(options);
const killed = (pod) => pod.kills.map(({ process }) => process);

/** Runs a module from its start to its hang within a tenth of a second, between two scans. */
async function hangQuickly(pod, options = {}) {
  const module = start(pod, options);
  await pod.pass(20);
  module.unpack();
  await pod.pass(60);
  return module.hang("thread");
}

async function watching(flags = NO_STACKS, prepare = undefined) {
  const pod = new SimPod().watch(flags, prepare);
  await pod.pass(100);
  return pod;
}

describe("a quick module's write", () => {
  it.each([{}, { pipelined: true }, { shim: true }, { shim: true, pipelined: true, shell: "none" }])(
    "is seen, given %j",
    async (options) => {
      const pod = await watching();
      const module = await hangQuickly(pod, options);
      await pod.pass(10 * SECOND);
      expect(killed(pod)).toEqual([module.process]);
      expect(pod.told("hang")).toMatchObject([{ proof: "directory", resultWritten: true }]);
    },
  );

  it("is seen when a shell that an earlier scan read becomes the module", async () => {
    const pod = await watching();
    const module = start(pod, { shell: "none" });
    const { argv } = module.process;
    module.process.argv = ["/bin/sh", "/bin/slow-shim", ...argv.slice(1)];
    await pod.pass(5 * SECOND);
    module.process.argv = argv;
    module.unpack();
    await pod.pass(10);
    module.hang("thread");
    await pod.pass(10 * SECOND);
    expect(killed(pod)).toEqual([module.process]);
  });

  it("is seen in a temporary directory that is new, while a playbook runs", async () => {
    const pod = await watching();
    pod.operator.reconcile();
    pod.machine.mkdir("/own");
    await pod.pass(SECOND);
    const module = await hangQuickly(pod, { env: { TMPDIR: "/own" } });
    await pod.pass(10 * SECOND);
    expect(killed(pod)).toEqual([module.process]);
  });

  it("is seen in a new temporary directory when the module's exec comes long after its fork", async () => {
    const pod = await watching();
    pod.operator.reconcile();
    pod.machine.mkdir("/own");
    await pod.pass(SECOND);
    const module = start(pod, { shell: "none", env: { TMPDIR: "/own" } });
    module.process.forked = true;
    await pod.pass(200);
    module.process.forked = false;
    await pod.pass(60);
    module.unpack().hang("thread");
    await pod.pass(10 * SECOND);
    expect(killed(pod)).toEqual([module.process]);
  });

  it("is seen in a new temporary directory with stacks on too, once a task has chosen its own", async () => {
    const pod = await watching({ "grace-period": "4s" });
    for (const name of ["/first", "/second"]) pod.machine.mkdir(name);
    start(pod, { env: { TMPDIR: "/first" } }).unpack();
    await pod.pass(3 * SECOND);
    await hangQuickly(pod, { env: { TMPDIR: "/second" } });
    await pod.pass(10 * SECOND);
    expect(pod.told("hang")).toMatchObject([{ resultWritten: true }]);
  });

  it("is not ruled out because the watch began as another module unpacked elsewhere", async () => {
    const pod = await watching({ "grace-period": "4s" });
    pod.machine.mkdir("/own");
    const module = await hangQuickly(pod, { env: { TMPDIR: "/own" } });
    start(pod, { name: "helm" }).unpack();
    await pod.pass(10 * SECOND);
    expect(killed(pod)).toEqual([module.process]);
  });

  it("is not ruled out when the watchdog got to the directory's event late", async () => {
    const pod = await watching({ "grace-period": "4s" });
    const module = start(pod);
    pod.clock.after(10, () => module.unpack());
    pod.clock.after(100, () => Object.assign(module.print(50_000), { delivered: true }));
    await pod.starve(200);
    await pod.pass(10);
    module.removeDirectory().leaveWrapper("thread");
    await pod.pass(10 * SECOND);
    expect(killed(pod)).toEqual([module.process]);
  });

  it("is seen again after other files have made the temporary directory too busy to watch", async () => {
    const pod = await watching({ "grace-period": "4s" }, (host) =>
      Object.assign(host.programs, { "py-spy": "crashes" }),
    );
    for (let index = 0; index < 200; index++) pod.machine.write(`/tmp/${index}`, "");
    await pod.pass(10);
    expect(pod.machine.watches.size).toBe(0);
    await pod.pass(MINUTE);
    const module = await hangQuickly(pod);
    await pod.pass(10 * SECOND);
    expect(killed(pod)).toEqual([module.process]);
  });
});

describe("a write from before the watchdog", () => {
  it.each([
    ["is shown by the pipe's mtime", true, "thread", 1],
    ["is implied by finalization", false, "__del__", 1],
    ["is otherwise not known", false, "thread", 0],
  ])("%s", async (_, stampsPipes, into, kills) => {
    const pod = new SimPod();
    pod.machine.stampsPipes = stampsPipes;
    await hangQuickly(pod).then((module) => module.leaveWrapper(into));
    await pod.watch({ ...NO_STACKS, "stall-after": "20s" }).pass(MINUTE);
    expect(pod.told("hang")).toMatchObject(Array(kills).fill({ proof: "directory", resultWritten: false }));
    expect(pod.told("stall").filter(({ module }) => module)).toMatchObject(
      Array(1 - kills).fill({ reason: "exit_hang", detail: "result_not_seen" }),
    );
    // AnsibleModuleHangNotCured goes by this state.
    expect(pod.snapshot().runs[0].modules).toMatchObject(Array(1 - kills).fill({ state: "finished" }));
  });

  it.each([
    ["large", {}, 50_000],
    ["unbuffered", { PYTHONUNBUFFERED: "1" }, 20],
  ])("is not ruled out by a stack that shows a slow finally, if the result is %s", async (_, env, bytes) => {
    const pod = new SimPod();
    const module = start(pod, { env }).unpack().print(bytes);
    await pod.watch({ "grace-period": "4s" }).pass(10 * SECOND);
    module.removeDirectory().leaveWrapper("thread");
    await pod.pass(10 * SECOND);
    expect(killed(pod)).toEqual([module.process]);
  });
});

describe("a watch", () => {
  it("that is refused means no kill, until one is granted and a sign is seen", async () => {
    const pod = await watching(NO_STACKS, (host) => Object.assign(host, { watchRefusal: "EMFILE" }));
    const module = (await hangQuickly(pod)).leaveWrapper("__del__");
    await pod.pass(MINUTE);
    expect(pod.kills).toEqual([]);
    expect(await pod.snapshot()).toMatchObject({
      canSeeResults: false,
      resultsProblem: { nextStep: expect.stringContaining("max_user_instances") },
    });
    expect(pod.told("cannot_see_results")).toMatchObject([{ problem: "refused", error: "EMFILE" }]);
    pod.host.watchRefusal = undefined;
    await pod.pass(2 * MINUTE);
    expect([killed(pod), (await pod.snapshot()).canSeeResults]).toEqual([[module.process], true]);
  });

  it.each([
    ["off", 0],
    ["on", 1],
  ])("whose queue has overflowed leaves it to the stack, which is %s", async (stacks, kills) => {
    const pod = await watching({ ...NO_STACKS, stacks }, (host) => Object.assign(host, { queueLength: 8 }));
    const module = start(pod);
    await pod.pass(2 * SECOND);
    module.unpack();
    for (let index = 0; index < 8; index++) pod.machine.write(`/tmp/${index}`, "");
    module.hang();
    await pod.pass(MINUTE);
    expect(pod.kills).toHaveLength(kills);
    expect(pod.told("cannot_see_results")).toMatchObject([{ problem: "overflow" }]);
  });

  it("starts one search for a whole burst of new payload directories, and that search finds every module", async () => {
    const pod = await watching({ "grace-period": "4s" });
    const modules = Array.from({ length: 20 }, () => start(pod).unpack());
    const reads = [];
    pod.host.beforeRead = (path) => void reads.push(path);
    await pod.pass(10);
    expect(reads.filter((path) => path.endsWith("/ns_last_pid"))).toHaveLength(1);
    for (const module of modules) module.hang("thread");
    await pod.pass(20 * SECOND);
    expect(pod.told("hang")).toMatchObject(modules.map(() => ({ resultWritten: true })));
  });

  it("is closed when its module has written or gone, and no more than 16 directories are watched", async () => {
    const pod = await watching();
    for (let index = 0; index < 40; index++) {
      pod.machine.mkdir(`/tmp-${index}`);
      const module = start(pod, { env: { TMPDIR: `/tmp-${index}` } }).unpack();
      await pod.pass(2 * SECOND);
      if (index % 2) module.finish();
      else pod.machine.exit(module.process);
    }
    await pod.pass(2 * SECOND);
    expect([...pod.machine.watches].map(({ target }) => target.type)).toEqual(Array(16).fill("directory"));
  });
});
