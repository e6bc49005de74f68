import { describe, expect, it } from "vitest";
import { sleepIn } from "../../sim/ansible.ts";
import { MINUTE, SECOND, SimPod } from "../../sim/pod.ts";

// Stalls and aborts on the simulated host.

const STALL = { "stall-after": "20s" };
const ABORT = { "stall-after": "20s", "abort-after": "40s" };
const names = (pod) => pod.events.map(({ event }) => event).filter((event) => event !== "run_started");

function started(flags, prepare = undefined) {
  const pod = new SimPod();
  return { pod, run: pod.operator.reconcile(), watch: () => pod.watch(flags, prepare) };
}

const connect = (pod, process, more = {}) =>
  process.sockets.push({ inode: pod.machine.nextInode(), protocol: "tcp", bytes: 1, movedAt: pod.clock.now, ...more });

describe("a stall", () => {
  it("is told once with its task and line, and then its end", async () => {
    const { pod, run, watch } = started(STALL);
    const worker = run.deadlock();
    await watch().pass(19 * SECOND);
    expect(names(pod)).toEqual([]);
    await pod.pass(MINUTE);
    const where = "run (/plugins/lookup/vault.py:7)";
    expect(pod.told("stall")).toMatchObject([
      { reason: "worker_lock", pid: worker.pid, where, task: { name: "Look it up" } },
    ]);
    expect(pod.host.helperRuns).toHaveLength(1);
    pod.machine.exit(worker);
    run.startTask();
    await pod.pass(5 * SECOND);
    expect(names(pod)).toEqual(["stall", "stall_over"]);
  });

  it.each([-3, 0, 2, 4, 6, 8])("is never over before it was told, if it ends %i s after it began", async (seconds) => {
    const { pod, run, watch } = started(STALL, (host) => Object.assign(host.programs, { "py-spy": "hangs" }));
    run.deadlock();
    await watch().pass((20.5 + seconds) * SECOND);
    run.end();
    await pod.pass(20 * SECOND);
    expect(names(pod)).toEqual(seconds < 0 ? ["run_ended"] : ["stall", "stall_over", "run_ended"]);
  });

  it.each([
    ["no_log hides their count", 0, () => ({})],
    ["they push the last loop item out of the events that are read", 250, (attempts) => ({ attempts })],
  ])("goes on through 1,500 retries, though %s", async (_, items, resultOf) => {
    const { pod, run, watch } = started({ "stall-after": "2m" });
    let attempts = 0;
    const retry = () => run.event("runner_retry", { host: "localhost", res: resultOf(++attempts) });
    run.startTask();
    for (let item = 0; item < items; item++) run.event("runner_item_on_ok", { host: "localhost" });
    await watch().pass(150 * SECOND);
    await pod.pass(MINUTE, () => Array.from({ length: 25 }, retry));
    expect(names(pod).filter((name) => name !== "stall")).toEqual([]);
    expect(pod.snapshot().runs).toMatchObject([{ stalled: true }]);
  });

  it("is not told of a loop whose items are each buried under more events than are read", async () => {
    const { pod, run, watch } = started({ "stall-after": "2m" });
    run.startTask();
    watch();
    for (let item = 0; item < 4; item++) {
      for (let line = 0; line < 1300; line++) run.event("verbose");
      await pod.pass(45 * SECOND);
      run.event("runner_item_on_ok", { host: "localhost" });
    }
    expect([pod.snapshot().runs.length, names(pod)]).toEqual([1, []]);
  });

  it("keeps its reason while a module starts a child now and then", async () => {
    const { pod, run, watch } = started(STALL);
    const module = run.startModule().unpack();
    watch();
    for (let round = 0; round < 20; round++) {
      await pod.pass(6 * SECOND, () => module.write(1));
      const child = pod.machine.spawn(module.process, ["helm"]);
      await pod.pass(2 * SECOND);
      pod.machine.exit(child);
    }
    expect(pod.told("stall")).toMatchObject([{ reason: "module_busy" }]);
  });

  it("is what retries are, also for a watchdog that starts late, and loop items are not", async () => {
    const { pod, run: retrying, watch } = started(STALL);
    const looping = pod.operator.reconcile("looping");
    for (const run of [retrying, looping]) run.startTask();
    let attempts = 0;
    const next = () => {
      retrying.event("runner_retry", { host: "localhost", res: { attempts: ++attempts } });
      looping.event("runner_item_on_ok", { host: "localhost", res: {} });
    };
    await pod.pass(MINUTE, next);
    await watch().pass(MINUTE, next);
    expect(pod.told("stall")).toMatchObject([{ job: retrying.job, reason: "retrying" }]);
    expect(pod.told("stall")[0].attempts).toBeGreaterThanOrEqual(60);
    expect(pod.told("stall")[0].quietSeconds).toBeLessThan(65);
  });

  it("goes on while its worker forks, and while each attempt runs a playbook of its own", async () => {
    const { pod, run, watch } = started(STALL);
    const worker = run.startTask();
    let [attempts, child] = [0, undefined];
    await watch().pass(MINUTE, () => {
      run.event("runner_retry", { host: "localhost", res: { attempts: ++attempts } });
      if (child) pod.machine.exit(child);
      child = pod.machine.spawn(worker, worker.argv, { forked: attempts % 2 === 0 });
    });
    expect(pod.events.slice(1)).toMatchObject([{ event: "stall", reason: "retrying" }]);
  });

  it.each([
    ["never made", { state: "02" }, { connection: "connecting" }],
    ["silent", {}, { connection: "silent", silentSeconds: expect.closeTo(21, -1) }],
    ["in use", { bytes: 500, movedAt: Number.POSITIVE_INFINITY }, { reason: "module_busy", connection: "moving" }],
    ["just made, and not yet used", { movedAt: Number.POSITIVE_INFINITY }, { connection: "silent" }],
  ])("says that a connection is %s", async (_, socket, expected) => {
    const { pod, run, watch } = started(STALL);
    const { process } = run.startModule().unpack().wait("do_poll");
    connect(pod, process, socket);
    connect(pod, pod.operator.process, { state: "0A" });
    await watch().pass(
      30 * SECOND,
      () => socket.movedAt && Object.assign(process.sockets[0], { movedAt: pod.clock.now }),
    );
    expect(pod.told("stall")).toMatchObject([{ reason: "module_network", apiProxy: "127.0.0.1:8888", ...expected }]);
  });

  it.each([
    ["a self-pipe", { 9215: 10_241, 10241: 9215 }, "other"],
    ["a local connection", { 9000: 500 }, "module_network"],
    ["a pair of local connections with neighbouring numbers", { 9000: 500, 9001: 501 }, "module_network"],
    ["a local connection beside a self-pipe", { 9000: 9001, 9001: 9000, 9002: 500 }, "module_network"],
  ])("tells whether %s is what a module waits for", async (_, peers, reason) => {
    const { pod, run, watch } = started(STALL);
    const { process } = run.startModule().unpack().wait("do_poll");
    for (const [inode, peerInode] of Object.entries(peers))
      connect(pod, process, { protocol: "unix", inode, peerInode });
    await watch().pass(30 * SECOND);
    expect(pod.told("stall")).toMatchObject([{ reason }]);
  });

  it("is only slow, and is told once, while a dump prints a line each minute", async () => {
    const { pod, run, watch } = started({});
    const child = pod.machine.spawn(run.startModule().unpack().wait("do_poll").process, ["pg_dump"]);
    connect(pod, child, { bytes: 500 });
    watch();
    for (let minute = 0; minute < 12; minute++) {
      await pod.pass(MINUTE);
      Object.assign(child.sockets[0], { movedAt: pod.clock.now, bytes: 600 + minute });
    }
    expect(pod.told("stall")).toMatchObject([{ reason: "module_busy", connection: "moving" }]);
  });

  it("is a silent connection if no byte moves and the module does no I/O, though it spins", async () => {
    const { pod, run, watch } = started({});
    const { process } = run.startModule().unpack().wait("do_poll");
    connect(pod, process, { bytes: 500 });
    await watch().pass(7 * MINUTE, () => (process.cpuMs += 900));
    expect(pod.told("stall")).toMatchObject([{ reason: "module_network", connection: "silent" }]);
  });

  it("gives a connection's silence as it is at the time of asking", async () => {
    const { pod, run, watch } = started({});
    const { process } = run.startModule().unpack().wait("do_poll");
    connect(pod, process, { bytes: 500 });
    await watch().pass(6 * MINUTE + 2 * SECOND);
    process.sockets[0].movedAt = pod.clock.now - 3 * SECOND;
    expect((await pod.status()).runs[0].wait.silentSeconds).toBeCloseTo(3, 0);
  });

  it("does not take a playbook that is a zombie for a busy one", async () => {
    const { pod, run, watch } = started(STALL);
    pod.machine.exit(run.startTask());
    run.playbook.threads[0].state = "Z";
    await watch().pass(MINUTE);
    expect((await pod.status()).runs[0].wait).toMatchObject({ reason: "no_worker" });
  });

  it("is told for the one of two runs with the same job id that is stalled", async () => {
    const pod = new SimPod();
    const [stuck, healthy] = ["stuck", "healthy"].map((name) => pod.operator.reconcile(name, "7"));
    stuck.deadlock();
    await pod.watch(STALL).pass(MINUTE, () => healthy.event("runner_item_on_ok", { host: "localhost", res: {} }));
    healthy.end();
    await pod.pass(20 * SECOND);
    expect(pod.events.filter(({ event }) => event !== "run_started")).toMatchObject([
      { event: "stall", resource: { name: "stuck" } },
      { event: "run_ended", resource: { name: "healthy" } },
    ]);
  });

  it("keeps the resource of a run that has lost its runner, which is counted once", async () => {
    const { pod, run, watch } = started(STALL);
    run.startModule().unpack();
    await watch().pass(3 * SECOND);
    pod.machine.exit(run.runner);
    await pod.pass(MINUTE);
    run.die();
    await pod.pass(5 * SECOND);
    expect(pod.events.slice(1)).toMatchObject([
      { event: "run_failed", outcome: "interrupted", cause: "runner_killed" },
      { event: "stall", reason: "no_runner", resource: { name: "demo" }, job: run.job, task: { name: "Apply it" } },
      { event: "stall_over" },
    ]);
  });
});

describe("--abort-after", () => {
  it("ends a deadlocked run, parents first, with its directory and nothing else", async () => {
    const { pod, run, watch } = started(ABORT);
    const worker = run.deadlock();
    const [own, other] = [run.playbook.pid, `${run.playbook.pid}1`].map(
      (pid) => `/home/.ansible/tmp/ansible-local-${pid}abcd_123`,
    );
    for (const path of [own, other]) pod.machine.mkdir(path);
    pod.operator.reconcile("other").startModule().unpack();
    const startedAt = pod.clock.now;
    await watch().pass(MINUTE);
    expect(pod.kills.map(({ process }) => process)).toEqual([run.runner, run.playbook, worker]);
    expect(pod.kills[0].at - startedAt).toBeGreaterThanOrEqual(40 * SECOND);
    expect(pod.events.filter(({ job }) => job === run.job).slice(1)).toMatchObject([
      { event: "stall" },
      { event: "abort", reason: "worker_lock", task: { name: "Look it up" }, where: expect.any(String) },
      { event: "abort_outcome", outcome: "aborted" },
      { event: "stall_over" },
      { event: "run_failed", outcome: "aborted", consecutiveFailures: 1 },
    ]);
    expect([own, other].map((path) => pod.machine.files.has(path))).toEqual([false, true]);
  });

  it.each([
    ["AWX=40s", 1],
    ["AWXBackup=40s", 0],
    ["40s,AWX=off", 0],
  ])("of %s applies only to the Kinds that it is set for", async (after, aborts) => {
    const { pod, run, watch } = started({ ...ABORT, "abort-after": after });
    run.deadlock();
    await watch().pass(2 * MINUTE);
    expect([pod.told("stall").length, pod.told("abort").length]).toEqual([1, aborts]);
  });

  it("ends a run whose worker has gone with no result", async () => {
    const { pod, run, watch } = started(ABORT);
    pod.machine.exit(run.startTask());
    await watch().pass(MINUTE, () => {
      run.playbook.threads[0].sleeps += 900;
      run.playbook.cpuMs += 80;
    });
    expect(pod.told("abort")).toMatchObject([{ reason: "no_worker", detail: "worker_lost" }]);
  });

  it("ends such a run beside a silent connection that a plugin has left behind", async () => {
    const { pod, run, watch } = started(ABORT);
    pod.machine.exit(run.startTask());
    connect(pod, run.playbook);
    await watch().pass(2 * MINUTE, () => (run.playbook.threads[0].sleeps += 900));
    expect(pod.told("abort")).toMatchObject([{ reason: "no_worker", detail: "worker_lost" }]);
  });

  const thread = (pod, run, wchan) => pod.machine.addThread(run.deadlock(), wchan);
  const HEALTHY = {
    "worker_child: ssh": (pod, run) => void pod.machine.spawn(run.deadlock(), ["ssh"]),
    "worker_busy: a pool that computes": (pod, run) => thread(pod, run) && (() => (run.worker.cpuMs += 300)),
    "worker_busy: a pool that downloads": (pod, run) => thread(pod, run) && (() => (run.worker.written += 300)),
    "worker_network: a thread that waits for an answer": (pod, run) =>
      void (thread(pod, run, "sk_wait") && connect(pod, run.worker)),
    "worker_network: a thread that polls a silent connection": (pod, run) => {
      const poller = thread(pod, run, "do_poll");
      connect(pod, run.worker);
      return () => sleepIn(run.worker, "do_poll", poller);
    },
    "module_child: a module's program beside a deadlocked worker": (pod, run) =>
      void (run.deadlock() && pod.machine.spawn(run.startModule().unpack().process, ["sleep"])),
    "other: a thread that sleeps": (pod, run) => void thread(pod, run, "hrtimer_nanosleep"),
    "other: a timed wait that polls": (_, run) => run.deadlock() && (() => sleepIn(run.worker, "futex_wait")),
    "other: a pause beside a lingering worker": (_, run) => void (run.deadlock() && run.fork("hrtimer_nanosleep")),
    "other: a sleeping module beside a lingering worker": (_, run) =>
      void (run.deadlock() && run.startModule().unpack().wait("hrtimer_nanosleep")),
    "other: a stopped worker": (_, run) => void Object.assign(run.deadlock().threads[0], { state: "T" }),
    "other: a worker that cannot be read": (_, run) => void Object.assign(run.deadlock(), { uid: 0 }),
    "other: a playbook that computes": (_, run) => () => (run.playbook.cpuMs += 900),
    "other: a playbook that reads its inventory": (_, run) => () => (run.playbook.read += 900),
    "other: a playbook that runs one program after another": (pod, run) => {
      let child = pod.machine.spawn(run.playbook, ["dig"]);
      return () => {
        pod.machine.exit(child);
        child = pod.machine.spawn(run.playbook, ["dig"]);
      };
    },
    "other: a playbook whose inventory script computes": (pod, run) => {
      const script = pod.machine.spawn(run.playbook, ["inventory"]);
      return () => (script.cpuMs += 900);
    },
    "other: an inventory script that computes, beside a worker that deadlocked after its result": (pod, run) => {
      run.deadlock();
      run.event("runner_on_ok", { host: "localhost", res: {} });
      const script = pod.machine.spawn(run.playbook, ["inventory"]);
      return () => (script.cpuMs += 900);
    },
    "other: a playbook that waits for a CPU": (_, run) => void Object.assign(run.playbook.threads[0], { state: "R" }),
    "other: a playbook that waits for memory": (_, run) => () => run.playbook.majorFaults++,
    "other: a playbook that waits for a disk": (_, run) => void Object.assign(run.playbook.threads[0], { state: "D" }),
    "other: a playbook with a connection": (pod, run) => void connect(pod, run.playbook),
    "other: a playbook that polls": (_, run) => () => run.playbook.threads[0].sleeps++,
    "other: a playbook whose callback sends after its worker has gone": (pod, run) => {
      pod.machine.exit(run.startTask());
      connect(pod, run.playbook);
      return () => Object.assign(run.playbook.sockets[0], { movedAt: pod.clock.now });
    },
    "other: a playbook that awaits a server, while a host's result is queued": (pod, run) => {
      pod.machine.exit(run.startTask());
      connect(pod, run.playbook);
    },
    "other: a playbook that polls a server, while a host's result is queued": (pod, run) => {
      pod.machine.exit(run.startTask());
      return () => run.playbook.threads[0].sleeps++;
    },
    "other: a stopped playbook": (_, run) => void Object.assign(run.playbook.threads[0], { state: "T" }),
    "no_worker: a throttled container": (pod) => () => pod.operator.setPeriods(pod.clock.now, pod.clock.now),
    "module_lock: a module on a lock": (_, run) => void run.startModule().unpack(),
  };

  it.each(Object.keys(HEALTHY))("leaves a run that is stalled as %s", async (name) => {
    const { pod, run, watch } = started(ABORT);
    const each = HEALTHY[name](pod, run);
    await watch().pass(MINUTE, each);
    expect(pod.told("stall")).toMatchObject([{ reason: name.split(":")[0] }]);
    expect(pod.told("stall")[0].detail === "unreadable").toBe(name.includes("cannot be read"));
    expect(pod.kills).toEqual([]);
  });

  it("ends a run whose pipe a detached daemon holds, if that reason is set", async () => {
    const { pod, run, watch } = started({ ...ABORT, "abort-reason": "pipe_held" });
    const [worker, pipe] = [run.startTask(), pod.machine.makePipe()];
    worker.pipes[100] = pipe;
    sleepIn(worker, "pipe_read");
    pod.machine.spawn(undefined, ["daemon"], { pipes: { 1: pipe } });
    const stranger = pod.machine.spawn(undefined, ["envoy"]);
    watch().host.beforeRead = (path) => path.startsWith(`/proc/${stranger.pid}/`) && "EPERM";
    await pod.pass(MINUTE);
    expect(pod.told("abort")).toMatchObject([{ reason: "pipe_held" }]);
  });

  it("ends a run whose worker deadlocked after its result, while the playbook only waits", async () => {
    const { pod, run, watch } = started(ABORT);
    run.deadlock();
    run.event("runner_on_ok", { host: "localhost", res: {} });
    await watch().pass(MINUTE, () => (run.playbook.threads[0].sleeps += 900));
    expect(pod.told("abort")).toMatchObject([{ reason: "worker_lock" }]);
  });

  it("ends a deadlock that has an idle connection, if no thread could be using it", async () => {
    const { pod, run, watch } = started(ABORT);
    connect(pod, run.deadlock());
    await watch().pass(MINUTE);
    expect(pod.told("abort")).toMatchObject([{ reason: "worker_lock" }]);
  });

  it.each([
    ["nothing new", () => {}, 1],
    ["a new event", (_, run) => run.event("runner_item_on_ok", { host: "localhost", res: {} }), 0],
    ["a worker that has done I/O", (_, run) => (run.worker.written += 300), 0],
    ["a worker that has a child", (pod, run) => pod.machine.spawn(run.worker, ["ssh"]), 0],
    ["dry run", (pod) => pod.machine.write("/switch", "on"), 0],
  ])("reads the run again just before the signal, and finds %s", async (_, change, aborts) => {
    const { pod, run, watch } = started({ ...ABORT, "dry-run-file": "/switch" });
    run.deadlock();
    const isDue = ({ readAt, waiting }) => readAt - waiting.since >= 40 * SECOND;
    watch().host.beforeRead = (path) => {
      if (path !== "/proc" || !pod.watchdog.last?.runs.some(isDue)) return;
      pod.host.beforeRead = undefined;
      change(pod, run);
    };
    await pod.pass(MINUTE);
    expect([pod.host.beforeRead, pod.kills.length]).toEqual([undefined, 3 * aborts]);
  });

  it.each([
    ["another retry", "runner_retry", 1],
    ["the task's success", "runner_on_ok", 0],
  ])("reads a retrying run's events again before the signal, and finds %s", async (_, event, aborts) => {
    const { pod, run, watch } = started({ ...ABORT, "abort-reason": "retrying" });
    run.startModule().unpack();
    let isDue = false;
    watch().host.beforeRead = (path) => {
      isDue ||= pod.watchdog.last?.runs.some(({ readAt, waiting }) => readAt - waiting.since >= 40 * SECOND);
      if (isDue && path === "/proc") run.event(event, { host: "localhost", res: {} });
    };
    await pod.pass(MINUTE, () => isDue || run.event("runner_retry", { host: "localhost", res: {} }));
    expect([isDue, pod.told("abort").length]).toEqual([true, aborts]);
  });

  it.each([
    ["is still silent", false, 1],
    ["has begun to deliver", true, 0],
  ])("measures a connection again after the module's stack, and finds that it %s", async (_, moves, aborts) => {
    const { pod, run, watch } = started({ ...ABORT, "abort-reason": "module_network" });
    const { process } = run.startModule().unpack().wait("do_poll");
    connect(pod, process, { bytes: 500 });
    const isDue = () => pod.watchdog.last?.runs.some(({ readAt, waiting }) => readAt - waiting.since >= 40 * SECOND);
    process.duringDump = () => void (moves && isDue() && Object.assign(process.sockets[0], { movedAt: pod.clock.now }));
    await watch().pass(MINUTE);
    expect(pod.told("abort")).toHaveLength(aborts);
  });

  it.each([
    ["names another module", "helm", {}, 1],
    ["names its module", "k8s", {}, 0],
    ["may name its pipelined module", "helm", { pipelined: true }, 0],
  ])("goes by --exclude-module, which %s", async (_, excluded, options, aborts) => {
    const { pod, run, watch } = started({ ...ABORT, "abort-reason": "module_lock", "exclude-module": excluded });
    run.startModule(options).unpack();
    await watch().pass(2 * MINUTE);
    expect(pod.told("stall")).toMatchObject([{ reason: "module_lock" }]);
    expect([pod.told("abort").length, pod.kills.length > 0]).toEqual([aborts, aborts > 0]);
  });

  it.each([
    ["is not set", {}, 1],
    ["may name it", { "exclude-module": "k8s" }, 0],
  ])("finds a pipelined module that has outlived its worker, and --exclude-module %s", async (_, flags, aborts) => {
    const { pod, run, watch } = started({ ...ABORT, ...flags });
    const module = run.startModule({ pipelined: true }).unpack();
    await watch().pass(5 * SECOND);
    pod.machine.exit(run.worker);
    run.deadlock();
    await pod.pass(2 * MINUTE);
    expect(pod.told("stall")).toMatchObject([{ reason: "worker_lock" }]);
    expect([pod.told("abort").length, module.alive]).toEqual([aborts, aborts === 0]);
  });

  it("ends a run that retries, if that reason is set, though an attempt comes during each last reading", async () => {
    const { pod, run, watch } = started({ ...ABORT, "abort-reason": "retrying" });
    run.startTask();
    const retry = () => run.event("runner_retry", { host: "localhost", res: {} });
    watch().host.beforeRead = (path) =>
      void (path === "/proc" && pod.kills.length === 0 && [pod.clock.slip(1), retry()]);
    await pod.pass(MINUTE);
    expect(pod.told("abort")).toMatchObject([{ reason: "retrying" }]);
  });

  it("counts from when the reason began, and not while the pod is frozen", async () => {
    const { pod, run, watch } = started(ABORT);
    const worker = run.startTask();
    await watch().pass(MINUTE);
    sleepIn(worker, "futex_wait");
    await pod.pass(20 * SECOND);
    await pod.freeze(10 * MINUTE);
    await pod.pass(19 * SECOND);
    expect(pod.kills).toEqual([]);
    await pod.pass(20 * SECOND);
    expect(pod.told("abort")).toHaveLength(1);
  });

  it("counts from when a slow reading saw the reason, not from when that reading began", async () => {
    const { pod, run, watch } = started({ ...ABORT, "abort-reason": "worker_child" });
    const worker = run.startTask();
    await watch().pass(10 * SECOND);
    const sinceMs = await pod.delayScan(10 * SECOND, () => pod.machine.spawn(worker, ["ssh"]));
    await pod.pass(MINUTE);
    expect(pod.kills[0].at - sinceMs).toBeGreaterThanOrEqual(40 * SECOND);
  });

  it("ends nothing in dry run, and counts the abort once when that is switched off", async () => {
    const { pod, run, watch } = started({ ...ABORT, "dry-run-file": "/switch" });
    run.deadlock();
    pod.machine.write("/switch", "true");
    await watch().pass(2 * MINUTE);
    expect(pod.kills).toEqual([]);
    pod.machine.remove("/switch");
    await pod.pass(5 * SECOND);
    expect(pod.told("abort")).toMatchObject([
      { dryRun: true, repeated: false },
      { dryRun: false, repeated: true },
    ]);
  });

  it("ends nothing while some process of Ansible's is out of reach", async () => {
    const { pod, run, watch } = started(ABORT);
    run.deadlock();
    pod.operator.reconcile("foreign").runner.uid = 0;
    await watch().pass(2 * MINUTE);
    expect([pod.told("blind").length, pod.kills]).toEqual([1, []]);
  });

  it("ends nothing on a kernel that hides waits on locks, where a prompt would pass for no_worker", async () => {
    const hideWaits = (host) => host.process.threads.map((thread) => Object.assign(thread, { wchan: "0" }));
    const { pod, watch } = started(ABORT, hideWaits);
    await watch().pass(2 * MINUTE);
    expect([pod.told("stall"), pod.kills]).toMatchObject([[{ reason: "no_worker" }], []]);
  });

  it("names the survivors", async () => {
    const { pod, run, watch } = started(ABORT);
    const worker = run.deadlock();
    watch().host.beforeKill = (process) => (process === worker ? "ignored" : undefined);
    await pod.pass(MINUTE);
    expect(pod.told("abort_outcome")).toMatchObject([{ outcome: "failed", survivors: [worker.pid] }]);
  });
});

it("says that it is blind each time that it becomes so", async () => {
  const pod = new SimPod().watch();
  for (const uid of [0, undefined, 0]) {
    pod.operator.process.uid = uid;
    await pod.pass(61 * SECOND);
  }
  expect(names(pod)).toEqual(["blind", "sighted", "blind"]);
});

it.each([
  [5, []],
  [30, ["blind", "sighted"]],
])("takes %i s alone in a shared namespace, as before a pod's other container starts, as %j", async (seconds, told) => {
  const pod = new SimPod();
  pod.machine.exit(pod.operator.process);
  await pod.watch().pass(seconds * SECOND);
  expect((await pod.snapshot()).canInspect).toBe(false);
  pod.machine.spawn(undefined, ["sleep"]);
  await pod.pass(15 * SECOND);
  expect(names(pod)).toEqual(told);
});
