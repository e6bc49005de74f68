import { describe, expect, it } from "vitest";
import { abort, cure } from "../../../src/cli/commands/cure-and-abort.ts";
import { LIBRARY } from "../../sim/ansible.ts";
import { SimHost } from "../../sim/host.ts";
import { MINUTE, SECOND, SimPod, settingsOf } from "../../sim/pod.ts";

const DEMO = "AWX/prod/demo";
/** The sidecar leaves the hang to the command. */
const SIDECAR = { "stall-after": "20s", "exclude-module": "k8s" };

/** A stalled run whose module hangs, beside a sidecar. */
async function stuck(flags = {}) {
  const pod = new SimPod().watch({ ...SIDECAR, ...flags });
  const run = pod.operator.reconcile();
  const module = run.startModule().unpack().hang();
  await pod.pass(35 * SECOND);
  return { pod, run, module };
}

/** Runs a command beside the sidecar. `get` replaces the sidecar's answer. Returns the error, and the signalled pids. */
async function play(pod, command, { flags = {}, force = false, get, prepare } = {}) {
  const body = JSON.stringify(await pod.status(DEMO));
  const host = new SimHost(pod.machine);
  const signalled = [];
  host.beforeKill = ({ pid }) => void signalled.push(pid);
  host.get = async () => get?.() ?? { status: 200, body };
  host.post = async () => ({ status: 204 });
  prepare?.(host);
  let result = null;
  void command(host, { settings: settingsOf({ ...SIDECAR, ...flags }), resource: DEMO, force }).then(
    (answer) => (result = answer),
  );
  while (!result) await pod.clock.run(100);
  return { error: result.error, signalled };
}

const refused = (words) => ({ error: expect.stringMatching(words), signalled: [] });

describe.each([cure, abort].map((command) => [command.name, command]))("%s", (_, command) => {
  it.each([
    ["its own dry run", {}, { flags: { "dry-run": "on" } }, /dry run is on\. --force/],
    ["its own --dry-run-file", {}, { flags: { "dry-run-file": "/switch" } }, /dry run is on\. --force/],
    ["the sidecar's dry run", { "dry-run": "on" }, {}, /dry run is on\. --force/],
    ["a sidecar that fails to answer", {}, { get: () => ({ status: 500 }) }, /not known whether dry run is on/],
  ])("refuses beside %s, unless forced", async (_, flags, options, words) => {
    const { pod, module } = await stuck(flags);
    pod.machine.write("/switch", "on");
    expect(await play(pod, command, options)).toEqual(refused(words));
    expect((await play(pod, command, { ...options, force: true })).signalled).toContain(module.process.pid);
  });

  it("refuses a run that works, unless forced", async () => {
    const pod = new SimPod().watch(SIDECAR);
    const module = pod.operator.reconcile().startModule().unpack();
    await pod.pass(5 * SECOND);
    expect(await play(pod, command)).toEqual(refused(/does not show that it has finished|is not stalled/));
    expect((await play(pod, command, { force: true })).signalled).toContain(module.process.pid);
  });

  it("does not apply the sidecar's verdict to a process that has taken over the pid", async () => {
    const { pod, run, module } = await stuck();
    const replaced = command === cure ? module.process : run.runner;
    const get = () => void Object.assign(replaced, { startMs: replaced.startMs + SECOND });
    expect(await play(pod, command, { get })).toEqual(refused(/waits for no module|no running reconcile/));
  });
});

it("cure ends only the finished one of a run's modules, and none of several that work, even when forced", async () => {
  const pod = new SimPod().watch(SIDECAR);
  const run = pod.operator.reconcile();
  const [first] = ["k8s", "helm"].map((name) => run.startModule({ name }).unpack());
  await pod.pass(5 * SECOND);
  expect(await play(pod, cure, { force: true })).toEqual(refused(/none of the modules/));
  first.hang();
  await pod.pass(5 * SECOND);
  expect((await play(pod, cure, { force: true })).signalled).toEqual([first.process.pid]);
});

it("abort refuses a run that has made progress since the sidecar's verdict", async () => {
  const { pod, run } = await stuck();
  const get = () => void run.event("runner_item_on_ok", { host: "localhost", res: {} });
  expect(await play(pod, abort, { get })).toEqual(refused(/is not stalled/));
});

it("abort ends a stalled run though the wall clock has stepped back", async () => {
  const { pod, module } = await stuck();
  pod.clock.wallOffsetMs -= 2 * SECOND;
  expect((await play(pod, abort)).signalled).toContain(module.process.pid);
});

it("abort ends a stalled run that has more retry events than one reading covers", async () => {
  const { pod, run, module } = await stuck();
  const retry = () => run.event("runner_retry", { host: "localhost", res: {} });
  await pod.pass(10 * SECOND, () => Array.from({ length: 130 }, retry));
  expect((await play(pod, abort)).signalled).toContain(module.process.pid);
});

it("abort announces itself only after a slow py-spy, since the sidecar expects the run's end at once", async () => {
  const { pod } = await stuck();
  const times = {};
  const prepare = (host) => {
    host.programs["py-spy"] = "hangs";
    host.post = async () => Object.assign(times, { announced: pod.clock.now }) && { status: 204 };
    host.beforeKill = () => void Object.assign(times, { signalled: pod.clock.now });
  };
  await play(pod, abort, { prepare });
  expect(times.signalled - times.announced).toBe(0);
});

it("cure refuses a module of which py-spy gets only a generator's frame, though it has lost its directory", async () => {
  const pod = new SimPod();
  const module = pod.operator.reconcile().startModule().unpack().removeDirectory().runGenerator(LIBRARY);
  await pod.watch(SIDECAR).pass(MINUTE, () => module.wait("0"));
  expect(await play(pod, cure)).toEqual(refused(/does not show that it has finished/));
});

it("cure goes by the sidecar's proof once a younger call of the module runs", async () => {
  const { pod, module } = await stuck({ stacks: "off" });
  pod.operator.reconcile("twin").startModule().unpack();
  await pod.pass(5 * SECOND);
  const flags = { stacks: "off" };
  const noSidecar = () => Promise.reject({ code: "ECONNREFUSED" });
  expect(await play(pod, cure, { flags, get: noSidecar })).toEqual(refused(/may be its payload directory/));
  expect((await play(pod, cure, { flags })).signalled).toEqual([module.process.pid]);
});

it("abort ends only the stalled one of a resource's two runs", async () => {
  const { pod, run, module } = await stuck();
  pod.machine.exit(run.runner);
  pod.operator.reconcile().startModule().unpack();
  await pod.pass(5 * SECOND);
  const { signalled } = await play(pod, abort);
  expect([signalled[0], signalled.at(-1)]).toEqual([run.playbook.pid, module.process.pid]);
});

it("abort with no stack removes its module's directory, though another run's module exits meanwhile", async () => {
  const pod = new SimPod().watch(SIDECAR);
  const other = pod.operator.reconcile("other").startModule();
  const module = pod.operator.reconcile().startModule().unpack();
  await pod.pass(5 * SECOND);
  const prepare = (host) => {
    host.beforeRead = (path) => void (path.includes("_payload_") && pod.machine.exit(other.process));
  };
  await play(pod, abort, { flags: { stacks: "off" }, force: true, prepare });
  expect([other.alive, pod.machine.files.has(module.directory)]).toEqual([false, false]);
});
