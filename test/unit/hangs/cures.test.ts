import { describe, expect, it } from "vitest";
import { sleepIn } from "../../sim/ansible.ts";
import { MINUTE, SECOND, SimPod } from "../../sim/pod.ts";

// Whole scenarios on the simulated host, with the default grace period of 30 s unless they set one.

const WITNESSES = [
  ["on", "stack"],
  ["off", "directory"],
];

/** A module that the watchdog has seen at work, and that has just begun to hang. */
async function hanging(flags = {}, { prepare, into, ...options } = {}) {
  const pod = new SimPod().watch(flags, prepare);
  const module = pod.operator.reconcile().startModule(options).unpack();
  await pod.pass(2500);
  module.hang(into);
  return { pod, module, hungAt: pod.clock.now };
}

function expectEndedAfter({ pod, module, hungAt }, graceMs, withinMs = 2 * SECOND) {
  expect(pod.kills.map(({ process }) => process)).toEqual([module.process]);
  expect(pod.kills[0].at - hungAt).toBeGreaterThanOrEqual(graceMs);
  expect(pod.kills[0].at - hungAt).toBeLessThan(graceMs + withinMs);
}

const connect = ({ pod, module }, more = {}) => {
  const socket = { inode: pod.machine.nextInode(), protocol: "tcp", bytes: 1, movedAt: pod.clock.now, ...more };
  module.process.sockets.push(socket);
  return socket;
};

const selfPipe = (hang, one, other, more = {}) => [
  connect(hang, { protocol: "unix", inode: one, peerInode: other }),
  connect(hang, { protocol: "unix", inode: other, peerInode: one, ...more }),
];

/** Gives the module a thread, and returns a function that wakes it. */
const waker = ({ pod, module }) => {
  const thread = pod.machine.addThread(module.process);
  return () => sleepIn(module.process, "do_select", thread);
};

describe("a still module", () => {
  it.each(WITNESSES)("is ended after the grace period, with stacks %s", async (stacks, proof) => {
    const hang = await hanging({ stacks });
    await hang.pod.pass(MINUTE);
    expectEndedAfter(hang, 30 * SECOND);
    expect(hang.pod.events).toMatchObject([
      { event: "run_started" },
      { event: "grace_started" },
      { event: "hang", module: "k8s", proof, kind: "still", action: "kill", task: { name: "Apply it" }, job: "1" },
      { event: "hang_outcome", outcome: "killed" },
      { event: "hang_over" },
    ]);
  });

  it.each([
    ["__del__", "__del__ (acme/core/plugins/modules/k8s.py:7)"],
    ["thread", "watch (acme/core/plugins/modules/k8s.py:7)"],
  ])("is told with its line when it hangs in %s", async (into, where) => {
    const { pod } = await hanging({}, { into });
    await pod.pass(MINUTE);
    expect(pod.told("hang")).toMatchObject([{ where }]);
  });

  it("has its stack read twice, the second time just before the signal", async () => {
    const { pod } = await hanging();
    await pod.pass(MINUTE);
    expect(pod.host.helperRuns.map(({ name }) => name)).toEqual(["py-spy", "py-spy"]);
    expect(pod.kills[0].at - pod.host.helperRuns[1].at).toBeLessThan(SECOND);
  });

  it.each(["plain", "none"].flatMap((shell) => [true, false].map((pipelined) => ({ shell, pipelined }))))(
    "is ended under Ansible 2.21, with %j",
    async (options) => {
      const hang = await hanging({ stacks: "off" }, options);
      await hang.pod.pass(MINUTE);
      expectEndedAfter(hang, 30 * SECOND);
    },
  );

  it("is not in its grace until a second sample has shown it idle", async () => {
    const { pod, module } = await hanging();
    await pod.pass(SECOND);
    expect(await pod.verdictOn(module)).toMatchObject({ state: "finished" });
    await pod.pass(SECOND);
    expect(await pod.verdictOn(module)).toMatchObject({ state: "exiting" });
  });

  it("has its own module's grace", async () => {
    const hang = await hanging({ "grace-period": "1m,k8s=2s" });
    await hang.pod.pass(10 * SECOND);
    expectEndedAfter(hang, 2 * SECOND);
  });

  it.each([
    [{ "dry-run": "on" }, "dry_run"],
    [{ "exclude-module": "k8s" }, "excluded"],
  ])("is only told of with %j", async (flags, outcome) => {
    const { pod } = await hanging({ ...flags, "stall-after": "80s" });
    await pod.pass(2 * MINUTE);
    expect(pod.kills).toEqual([]);
    expect(pod.told("hang_outcome")).toMatchObject([{ outcome }]);
    expect(pod.told("stall")).toMatchObject([{ reason: "exit_hang", killPlan: { plan: outcome } }]);
    expect(pod.host.helperRuns.length).toBeLessThanOrEqual(3);
  });

  it.each([
    ["says off", {}, "off", undefined, 1],
    ["says on, as an editor on Windows saves it", {}, '\uFEFF"True"\r\n', undefined, 0],
    ["says off, beside --dry-run", { "dry-run": "on" }, "off", undefined, 0],
    ["is unclear", {}, "ture", undefined, 0],
    ["cannot be read", {}, "off", "EIO", 0],
  ])("follows a --dry-run-file that %s", async (_, flags, text, error, kills) => {
    const { pod } = await hanging({ "dry-run-file": "/switch", ...flags });
    pod.machine.write("/switch", text);
    pod.host.beforeRead = (path) => (path === "/switch" ? error : undefined);
    await pod.pass(MINUTE);
    expect([pod.told("hang").length, pod.kills.length]).toEqual([1, kills]);
  });

  it("is not signalled if its pid has become another process's", async () => {
    const { pod, module } = await hanging({ stacks: "off" });
    pod.host.beforeRead = () => {
      if (pod.told("hang").length === 0 || !module.alive) return;
      pod.machine.exit(module.process);
      pod.machine.spawn(undefined, ["sleep"], { pid: module.process.pid });
    };
    await pod.pass(MINUTE);
    expect(pod.kills).toEqual([]);
    expect(pod.told("hang_outcome")).toMatchObject([{ outcome: "gone" }]);
  });

  it.each([
    ["EPERM", "EPERM"],
    ["ignored", "survived SIGKILL"],
  ])("is told once as failed if the signal is %s", async (fault, error) => {
    const { pod } = await hanging();
    pod.host.beforeKill = () => fault;
    await pod.pass(3 * MINUTE);
    expect(pod.told("hang_outcome")).toMatchObject([{ outcome: "failed", error }]);
  });

  it("is not ended while it cannot be read, and gets a whole grace period afterwards", async () => {
    const hang = await hanging();
    const { pod, module } = hang;
    await pod.pass(20 * SECOND);
    pod.host.beforeRead = (path) => path === `/proc/${module.process.pid}/io` && "EIO";
    await pod.pass(MINUTE);
    expect(await pod.verdictOn(module)).toMatchObject({ state: "working", reason: "cannot be inspected (EIO)" });
    pod.host.beforeRead = undefined;
    hang.hungAt = pod.clock.now;
    await pod.pass(MINUTE);
    expectEndedAfter(hang, 30 * SECOND);
  });

  it("gets a whole grace period after a pass that failed", async () => {
    const hang = await hanging();
    await hang.pod.pass(20 * SECOND);
    hang.pod.host.beforeRead = (path) => path === "/proc" && "EIO";
    await hang.pod.pass(MINUTE);
    hang.pod.host.beforeRead = undefined;
    hang.hungAt = hang.pod.clock.now;
    await hang.pod.pass(MINUTE);
    expectEndedAfter(hang, 30 * SECOND);
  });
});

describe("hangs that wait for the one helper", () => {
  it("are cured oldest first, so that restarts cannot keep the same ones last", async () => {
    const pod = new SimPod();
    const modules = [];
    for (const lastPid of [9900, 20_000, 10_000, 300]) {
      pod.machine.lastPid = lastPid;
      modules.push(pod.operator.reconcile(`demo-${lastPid}`).startModule().unpack());
      modules.at(-1).hang();
      await pod.pass(SECOND);
    }
    await pod.watch().pass(MINUTE);
    expect(pod.kills.map(({ process }) => process.pid)).toEqual(modules.map(({ process }) => process.pid));
  });

  it("do not keep a self-pipe from being told", async () => {
    const pod = new SimPod().watch({ "grace-period": "1s" });
    const start = (name) => pod.operator.reconcile(name).startModule().unpack();
    const [module, ...crowd] = Array.from({ length: 40 }, (_, index) => start(`demo-${index}`));
    await pod.pass(2500);
    for (const one of crowd) one.hang();
    await pod.pass(2500);
    module.hang();
    selfPipe({ pod, module }, 9000, 9001);
    await pod.pass(10 * SECOND);
    const asked = pod.host.helperRuns.find(({ name }) => name === "ss");
    expect(asked?.at).toBeLessThan(pod.kills[crowd.length - 5].at);
  });
});

describe("when stacks cannot be had", () => {
  it.each(["missing", "hangs", "crashes", "babbles"])("a py-spy that %s changes only the witness", async (fault) => {
    const hang = await hanging({}, { prepare: (host) => Object.assign(host.programs, { "py-spy": fault }) });
    await hang.pod.pass(MINUTE);
    expectEndedAfter(hang, 30 * SECOND, 7 * SECOND);
    expect(hang.pod.told("hang")).toMatchObject([{ proof: "directory" }]);
  });

  it("a timeout on one process takes the stack from no other", async () => {
    const { pod } = await hanging(
      { "grace-period": "4s" },
      { prepare: (host) => Object.assign(host.programs, { "py-spy": "hangs" }) },
    );
    await pod.pass(4 * SECOND);
    pod.host.programs["py-spy"] = "works";
    const working = pod.operator.reconcile("other").startModule().unpack();
    await pod.pass(SECOND);
    working.print().removeDirectory();
    await pod.pass(MINUTE);
    expect(await pod.verdictOn(working)).toMatchObject({ reason: expect.stringContaining("its stack shows") });
  });

  it.each([
    [0, true],
    [1, false],
  ])("Yama's ptrace_scope %i decides whether an attempt is made", async (ptraceScope, isAllowed) => {
    const hang = await hanging({}, { prepare: (host) => Object.assign(host, { ptraceScope }) });
    await hang.pod.pass(MINUTE);
    expectEndedAfter(hang, 30 * SECOND);
    expect([hang.pod.host.helperRuns.length > 0, hang.pod.snapshot().canReadStacks]).toEqual([isAllowed, isAllowed]);
  });
});

describe("a restless module", () => {
  it.each([
    ["nothing else", () => {}],
    ["an idle connection", (hang) => connect(hang)],
    ["a listener", (hang) => connect(hang, { state: "0A" })],
    ["a UDP listener", (hang) => connect(hang, { protocol: "udp", state: "07" })],
    ["a socket that was never connected", (hang) => connect(hang, { protocol: "in no table" })],
    ["a socket to syslog", (hang) => connect(hang, { protocol: "unix", type: "0002" })],
    ["a self-pipe", (hang) => selfPipe(hang, 9000, 9001)],
    ["a self-pipe whose ends are numbered apart", (hang) => selfPipe(hang, 9215, 10_241)],
    ["a self-pipe on a node that has long been up", (hang) => selfPipe(hang, 2 ** 31 + 7, 2 ** 31 + 8)],
    ["a self-pipe with a path", (hang) => selfPipe(hang, 9000, 9005, { path: "/tmp/a 1 * 2 b" })],
  ])("with a waking thread and %s is ended after ten grace periods", async (_, add) => {
    const hang = await hanging({ "grace-period": "4s" });
    add(hang);
    await hang.pod.pass(50 * SECOND, waker(hang));
    expectEndedAfter(hang, 40 * SECOND);
    expect(hang.pod.told("hang")).toMatchObject([{ kind: "restless" }]);
  });

  it("is ended once ss can tell its self-pipe", async () => {
    const hang = await hanging({}, { prepare: (host) => Object.assign(host.programs, { ss: "crashes" }) });
    const [wake] = [waker(hang), selfPipe(hang, 9000, 9001)];
    await hang.pod.pass(10 * SECOND, wake);
    hang.pod.host.programs.ss = "works";
    hang.hungAt = hang.pod.clock.now;
    await hang.pod.pass(6 * MINUTE, wake);
    expectEndedAfter(hang, 5 * MINUTE, 15 * SECOND);
  });

  it("whose main thread sleeps elsewhere is ended after --restless-grace-period", async () => {
    const hang = await hanging({ "restless-grace-period": "2m" });
    hang.module.wait("hrtimer_nanosleep");
    await hang.pod.pass(3 * MINUTE);
    expectEndedAfter(hang, 2 * MINUTE);
  });

  it("stays if that is off, and its stall says so", async () => {
    const hang = await hanging({ "grace-period": "4s", "restless-grace-period": "off", "stall-after": "80s" });
    await hang.pod.pass(2 * MINUTE, waker(hang));
    expect(hang.pod.kills).toEqual([]);
    expect(hang.pod.told("stall")).toMatchObject([{ reason: "exit_hang", killPlan: { plan: "restless_off" } }]);
  });
});

describe("a still module with something pending", () => {
  const awaiting = (more) => (hang) =>
    hang.pod.machine.addThread(hang.module.process, "sk_wait") && connect(hang, more);

  it.each([
    ["an unanswered request", "on", awaiting({ segmentsOut: 1 }), "answer"],
    [
      "a request over TLS, where a session ticket is no answer",
      "on",
      awaiting({ segmentsOut: 3, segmentsIn: 4 }),
      "answer",
    ],
    [
      "a request sent in the same tick as the server's greeting",
      "on",
      awaiting({ segmentsOut: 1, segmentsIn: 1 }),
      "answer",
    ],
    ["a connection that is being made", "on", awaiting({ state: "02" }), "answer"],
    ["a thread that reads a local socket", "on", awaiting({ protocol: "unix" }), "answer"],
    ["a timer", "on", ({ module }) => module.setTimer(), "timer"],
    ["a child that has ended", "off", ({ pod, module }) => pod.machine.exit(module.fork()), "had_child"],
  ])("such as %s has the restless grace period, with stacks %s", async (_, stacks, add, pending) => {
    const hang = await hanging({ stacks, "grace-period": "4s" }, { into: "thread" });
    add(hang);
    await hang.pod.pass(50 * SECOND);
    expectEndedAfter(hang, 40 * SECOND);
    expect(hang.pod.told("hang")).toMatchObject([{ kind: "restless", pending }]);
  });

  it.each([
    ["an answered request", "on", "thread", awaiting({ segmentsOut: 1, segmentsIn: 1, answeredAfterMs: 4 })],
    ["a connection that no thread reads", "on", "thread", (hang) => connect(hang, { segmentsOut: 5 })],
    [
      "an ended child, where the stack shows the exit",
      "on",
      "thread",
      ({ pod, module }) => pod.machine.exit(module.fork()),
    ],
    ["an ended child, in finalization", "off", "__del__", ({ pod, module }) => pod.machine.exit(module.fork())],
  ])("does not include one with %s", async (_, stacks, into, add) => {
    const hang = await hanging({ stacks }, { into });
    add(hang);
    await hang.pod.pass(MINUTE);
    expectEndedAfter(hang, 30 * SECOND);
  });

  it("keeps its timer when the last read of its stack fails", async () => {
    const hang = await hanging({ "grace-period": "4s" }, { into: "thread" });
    hang.module.setTimer();
    await hang.pod.pass(3 * SECOND);
    hang.pod.host.programs["py-spy"] = "crashes";
    await hang.pod.pass(MINUTE);
    expectEndedAfter(hang, 40 * SECOND);
  });

  it("is ended before its idle forks, and they with it", async () => {
    const { pod, module } = await hanging({ "grace-period": "4s" });
    const fork = module.fork();
    const forksFork = pod.machine.spawn(fork, fork.argv, { forked: true });
    await pod.pass(39 * SECOND);
    expect(pod.kills).toEqual([]);
    await pod.pass(5 * SECOND);
    expect(pod.kills.map(({ process }) => process)).toEqual([module.process, fork, forksFork]);
  });
});

describe("a finished module that is still at work", () => {
  const both = (first, second) => () => [first(), second()];
  const WORK = {
    "it still reads or writes":
      ({ module }) =>
      () =>
        module.process.read++,
    "it still uses CPU":
      ({ module }) =>
      () =>
        Object.assign(module.process, { cpuMs: module.process.cpuMs + 100 }),
    "it still uses CPU, though starved": ({ pod, module }) => {
      pod.machine.addThread(module.process).state = "R";
    },
    "it still uses CPU, starved between sleeps": ({ pod, module }) => {
      const thread = Object.assign(pod.machine.addThread(module.process), { state: "R", preemptions: 0 });
      return () => [thread.sleeps++, thread.preemptions++];
    },
    "a thread or child is stopped": ({ pod, module }) => {
      pod.machine.spawn(module.process, ["helm"]).threads[0].state = "T";
    },
    "it still starts or ends processes": ({ pod, module }) => {
      let child = null;
      return () => {
        if (child) pod.machine.exit(child);
        child = pod.machine.spawn(module.process, ["helm"]);
      };
    },
    "it has a child": ({ pod, module }) => void pod.machine.spawn(module.process, ["sleep"]),
    "it has a child, started by its fork": ({ pod, module }) => void pod.machine.spawn(module.fork(), ["sleep"]),
    "it still opens or closes connections": (hang) =>
      both(
        () => hang.module.process.sockets.pop(),
        () => connect(hang),
      ),
    ...Object.fromEntries(
      ["01", "04", "05", "08", "09", "0B"].map((state) => [
        `bytes move, in the TCP state ${state}`,
        (hang) => {
          const socket = connect(hang, { state });
          return () => Object.assign(socket, { bytes: socket.bytes + 1, movedAt: hang.pod.clock.now });
        },
      ]),
    ),
    "cannot be measured, being sent to anyone": (hang) =>
      connect(hang, { protocol: "udp", state: "07", local: "00000000:9C40" }) && waker(hang),
    "cannot be measured, being sent from one address": (hang) =>
      connect(hang, { protocol: "udp", state: "07", local: "0100007F:9C40" }) && waker(hang),
    "cannot be measured, being local": (hang) => connect(hang, { protocol: "unix" }) && waker(hang),
    "cannot be measured, being local and numbered in a row": (hang) =>
      [9000, 9001].map((inode) => connect(hang, { protocol: "unix", inode, peerInode: inode + 500 })) && waker(hang),
    "cannot be measured, being local beside a self-pipe": (hang) =>
      selfPipe(hang, 9000, 9001) && connect(hang, { protocol: "unix", inode: 9002, peerInode: 9003 }) && waker(hang),
    ...Object.fromEntries(
      ["missing", "hangs", "crashes", "babbles"].flatMap((fault) => {
        const beside = (add) => (hang) =>
          Object.assign(hang.pod.host.programs, { ss: fault }) && add(hang) && waker(hang);
        return [
          [`cannot be measured, as ss ${fault}`, beside(connect)],
          [`cannot be measured, and may be a self-pipe, as ss ${fault}`, beside((hang) => selfPipe(hang, 9000, 9001))],
        ];
      }),
    ),
  };

  it.each(Object.keys(WORK))("is never ended: %s", async (name) => {
    const hang = await hanging({ "grace-period": "6s", "restless-grace-period": "10s", "stall-after": "40s" });
    await hang.pod.pass(MINUTE, WORK[name](hang));
    expect(hang.pod.kills).toEqual([]);
    const reason = expect.stringContaining(name.split(",")[0]);
    expect(await hang.pod.verdictOn(hang.module)).toMatchObject({ state: "finished", reason });
    expect(hang.pod.told("stall")).toMatchObject([{ reason: "exit_hang", killPlan: { plan: "at_work" } }]);
  });

  it("is said to be so between bursts of work", async () => {
    const { pod, module } = await hanging({ "grace-period": "1h" });
    const states = [];
    for (let burst = 0; burst < 6; burst++) {
      module.process.read++;
      await pod.pass(20 * SECOND);
      states.push((await pod.verdictOn(module)).state);
    }
    expect(states.slice(2)).toEqual(Array(4).fill("finished"));
  });

  it("is not said to be so for long, if it worked for a few scans and then hung", async () => {
    const { pod, module } = await hanging({ "grace-period": "1h", "stall-after": "40s" });
    await pod.pass(4 * SECOND, () => module.process.read++);
    await pod.pass(MINUTE);
    expect(await pod.verdictOn(module)).toMatchObject({ state: "exiting" });
    expect(pod.told("stall")).toHaveLength(1);
    expect(pod.told("stall")[0].killPlan.plan).not.toBe("at_work");
  });

  it.each(["hangs", "crashes"])("is spared when ss %s at the last look, between two wake-ups", async (fault) => {
    const hang = await hanging({ "grace-period": "25s", "restless-grace-period": "30s" });
    const [wake] = [waker(hang), connect(hang)];
    await hang.pod.pass(25 * SECOND, wake);
    hang.pod.host.programs.ss = fault;
    await hang.pod.pass(15 * SECOND);
    await hang.pod.pass(MINUTE, wake);
    expect(hang.pod.kills).toEqual([]);
  });

  it("is spared for bytes that moved just before the signal was due", async () => {
    const hang = await hanging();
    const socket = connect(hang);
    await hang.pod.pass(29 * SECOND);
    Object.assign(socket, { bytes: 2, movedAt: hang.pod.clock.now });
    hang.hungAt = hang.pod.clock.now;
    await hang.pod.pass(2 * MINUTE);
    expectEndedAfter(hang, 30 * SECOND, 20 * SECOND);
  });

  it.each([
    ["still", { "grace-period": "4s" }, () => undefined],
    ["restless", { "grace-period": "1s", "restless-grace-period": "4s" }, waker],
  ])("is spared when it looks %s, and bytes move on a socket that was in no table at first", async (_, flags, wake) => {
    const hang = await hanging(flags);
    const [socket, step] = [connect(hang, { protocol: "in no table" }), wake(hang)];
    await hang.pod.pass(2 * SECOND, step);
    await hang.pod.pass(MINUTE, () => {
      Object.assign(socket, { protocol: "tcp", bytes: socket.bytes + 1, movedAt: hang.pod.clock.now });
      step?.();
    });
    expect(hang.pod.kills).toEqual([]);
  });
});

describe("time", () => {
  it("does not count while the pod is frozen", async () => {
    const hang = await hanging();
    await hang.pod.pass(10 * SECOND);
    for (let thaws = 0; thaws < 5; thaws++) {
      await hang.pod.freeze(10 * MINUTE);
      await hang.pod.pass(SECOND);
    }
    expect(hang.pod.kills).toEqual([]);
    await hang.pod.pass(MINUTE);
    expectEndedAfter(hang, 50 * MINUTE + 30 * SECOND, 7 * SECOND);
    expect(hang.pod.told("stall")).toEqual([]);
  });

  it("counts while the watchdog only waits for a CPU", async () => {
    const hang = await hanging();
    while (hang.module.alive && hang.pod.clock.now - hang.hungAt < 5 * MINUTE) {
      await hang.pod.starve(3 * SECOND);
      await hang.pod.pass(SECOND);
    }
    expectEndedAfter(hang, 30 * SECOND, 15 * SECOND);
  });

  it("counts from when a slow scan saw the hang, not from when that scan began", async () => {
    const pod = new SimPod().watch({ stacks: "off" });
    const module = pod.operator.reconcile().startModule().unpack();
    await pod.pass(2500);
    const hungAt = await pod.delayScan(5 * SECOND, () => module.hang());
    await pod.pass(MINUTE);
    expectEndedAfter({ pod, module, hungAt }, 30 * SECOND, 3 * SECOND);
  });

  it.each([2, -2])("is not the wall clock's, which may jump by %i hours", async (hours) => {
    const hang = await hanging();
    await hang.pod.pass(10 * SECOND);
    hang.pod.clock.wallOffsetMs += hours * 60 * MINUTE;
    await hang.pod.pass(MINUTE);
    expectEndedAfter(hang, 30 * SECOND);
    expect(hang.pod.told("stall")).toEqual([]);
  });
});
