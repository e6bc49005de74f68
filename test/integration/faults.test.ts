import { execFileSync, spawnSync } from "node:child_process";
import { once } from "node:events";
import { statSync } from "node:fs";
import { connect } from "node:net";
import { describe, expect } from "vitest";
import { watchWithFaults } from "../support/faults.ts";
import { expectLeftAlone, expectSeen, itOnModules as it, release, severalGracePeriods } from "../support/fixtures.ts";
import { isRunning, readIfThere, signal, sleep, until } from "../support/wait.ts";
import { GRACE_MS, LONG_GRACE_MS } from "../support/watchdog.ts";

async function start(box, mode) {
  const module = box.scenario(mode, { environment: { TMPDIR: box.mkdir(mode) } });
  const run = await box.reconcile(module.tasks, { resource: `v1/Test/${mode}` });
  return { run, mark: module.mark, pid: await module.pid() };
}

async function expectCuringAndAnswering(box, watchdog) {
  await (await start(box, "hang_thread")).run.succeeds();
  expect(await watchdog.get("/healthz")).toBe("ok");
  await watchdog.until("the kill to be counted", async () => (await watchdog.value("kills_total")) > 0);
}

describe.concurrent("when time misbehaves", () => {
  const LONG_GRACE = ["--grace-period", `${LONG_GRACE_MS}ms`];

  it("does not count the time for which the pod was frozen", async ({ box, watch }) => {
    const watchdog = await watch([...LONG_GRACE, "--stall-after", "AWX=1h"]);
    const { run, mark } = await start(box, "hang_del");
    await watchdog.verdict(/finished and idle now/);
    const pod = [watchdog.child.pid, ...box.processes()];
    for (const member of pod) signal(member, "SIGSTOP");
    await sleep(6000);
    for (const member of pod.reverse()) signal(member, "SIGCONT");
    expect(await watchdog.get("/healthz")).toBe("ok");
    await run.succeeds();
    // The grace period, and most of the freeze.
    expect((await watchdog.record("hang")).time - statSync(`${mark}.pid`).mtimeMs).toBeGreaterThan(
      LONG_GRACE_MS + 5500,
    );
  });

  it.for([
    ["forwards", 7_200_000],
    ["backwards", -7_200_000],
  ])("spares and cures when the wall clock jumps %s", async ([, clockMs], { box, watch }) => {
    const early = await start(box, "work_lock");
    const { watchdog, cause } = await watchWithFaults(box, watch, {}, [...LONG_GRACE, "--abort-after", "1h"]);
    const hung = await start(box, "hang_del");
    await watchdog.verdict(/finished and idle now/);
    cause({ clockMs });
    await hung.run.succeeds();
    const { pid, idleSeconds, time } = await watchdog.record("hang");
    expect(pid).toBe(hung.pid);
    // A whole grace period by the real clock, and no trace of the jump.
    expect(time - clockMs - statSync(`${hung.mark}.pid`).mtimeMs).toSatisfy(
      (ms) => ms >= LONG_GRACE_MS && ms < 120_000,
    );
    expect(idleSeconds).toSatisfy((seconds) => seconds >= LONG_GRACE_MS / 1000 && seconds < 120);
    expect(await watchdog.series("reconcile_stalled")).toEqual([]);
    await watchdog.stop();

    // One that starts after the jump works out a wrong start time for the module that began before it.
    const late = (await watchWithFaults(box, watch, { clockMs }, ["--stacks", "off"])).watchdog;
    await expectLeftAlone(late, { pid: early.pid, reason: /may be its payload directory/ });
    await late.stop();
    // To it, whatever has leaked into /tmp may be any module's, so its cures take a stack.
    await expectCuringAndAnswering(box, (await watchWithFaults(box, watch, { clockMs })).watchdog);
  });
});

describe.concurrent("when reads fail", () => {
  it.for([
    ["EACCES", "^/proc/\\d+/", 1],
    ["EIO", "^/proc", 1],
    ["EIO", "^/proc/\\d+/root/", 1],
    ["EIO", "^/proc", 7],
  ])("%s on %s, one call in %i, harms nothing, and curing resumes", async ([code, path, every], { box, watch }) => {
    const working = await start(box, "work_lock");
    // A stack would spare the working module whatever the failed reads had made of its directory.
    const { watchdog, cause } = await watchWithFaults(box, watch, {}, ["--stacks", "off"]);
    await expectSeen(watchdog, { pid: working.pid, reason: /may be its payload directory/ });
    cause({ read: { code, path, every } });
    const hung = await start(box, "hang_del");
    await severalGracePeriods();
    expect(await watchdog.value("modules")).toBeDefined();
    if (every === 1) expect(isRunning(hung.pid)).toBe(true);
    if (code === "EIO") expect(watchdog.events("scan_error")).toMatchObject([{ error: "EIO" }]);
    cause({});
    await hung.run.succeeds();
    await expectLeftAlone(watchdog, { pid: working.pid, state: "working" });
    release(working.pid);
    await working.run.succeeds();
    expect(await watchdog.get("/healthz")).toBe("ok");
  });

  it("copes with a module that vanishes just before each kind of read in turn", async ({ box, watch }) => {
    const log = box.path("vanished");
    const { watchdog } = await watchWithFaults(box, watch, { vanish: log }, ["--grace-period", "200ms"]);
    const doomed = { environment: { VANISH: "1" }, loop: Array.from({ length: 30 }, (_, item) => item) };
    await (await box.reconcile([box.scenario("hang_thread", { ...doomed, ignore_errors: true }).task])).succeeds();
    expect(readIfThere(log).split("\n")).toEqual(
      expect.arrayContaining(["stat", "cmdline", "io", "wchan", "environ", "fd", "task", "root"]),
    );
    expect(await watchdog.value("kills_total")).toBeGreaterThan(0);
    expect(await watchdog.value("kill_failures_total")).toBe(0);
    expect(watchdog.records.filter(({ event }) => event === "scan_error" || event === "blind")).toEqual([]);
  });

  it("says that it is blind each time that it goes blind", async ({ box, watch }) => {
    await box.spawn(["sleep", "3600"]);
    const denied = { read: { code: "EACCES", path: "^/proc/\\d+/root" } };
    const { watchdog, cause } = await watchWithFaults(box, watch, denied);
    const said = () => watchdog.records.map(({ event }) => event).filter((event) => /^(blind|sighted)$/.test(event));
    for (const [index, faults] of [denied, {}, denied, {}].entries()) {
      cause(faults);
      // Access is checked again when processes come or go.
      await watchdog.until(`change ${index + 1}`, async () => {
        await (await box.spawn(["sleep", "0.3"])).succeeds();
        return said().length > index;
      });
    }
    expect(said()).toEqual(["blind", "sighted", "blind", "sighted"]);
  });

  it("finds its --root-pid although the first reads fail", async ({ box, watch }) => {
    const { watchdog, cause } = await watchWithFaults(box, watch, { read: { code: "EIO", path: "/stat$" } });
    await watchdog.record("scan_error");
    cause({});
    await expectCuringAndAnswering(box, watchdog);
  });

  it("recovers from running out of descriptors", async ({ box, watch }) => {
    const watchdog = await watch();
    const limit = (soft) => execFileSync("prlimit", ["--pid", String(watchdog.child.pid), `--nofile=${soft}:`]);
    limit(3);
    const hung = await start(box, "hang_del");
    await watchdog.record("scan_error", (record) => record.error === "EMFILE");
    await severalGracePeriods();
    expect(isRunning(hung.pid)).toBe(true);
    limit(512);
    await hung.run.succeeds();
    expect(await watchdog.value("scan_errors_total")).toBeGreaterThan(0);
    expect(watchdog.events("blind")).toEqual([]);
  });

  it("answers 503 while no scan completes", async ({ box, watch }) => {
    const { watchdog, cause } = await watchWithFaults(box, watch, { read: { code: "EIO" } });
    await watchdog.until("a 503", async () => (await fetch(`${watchdog.url}/healthz`)).status === 503);
    cause({});
    await watchdog.until("a 200", async () => (await watchdog.get("/healthz")) === "ok");
  });

  it("counts no error and leaks no descriptor for processes that come and go", async ({ box, watch }) => {
    const watchdog = await watch(["--interval", "50ms"]);
    const churn = { shell: "for i in $(seq 2000); do sleep 0.05 & (true); done; wait" };
    const run = await box.reconcile([churn, ...box.scenario("hang_del").tasks]);
    await watchdog.until("the run to end", async () => (await watchdog.get("/metrics")) && run.exit !== undefined);
    await run.succeeds();
    await watchdog.reaches("reconciles_total", {}, 1);
    const open = () =>
      spawnSync("find", [`/proc/${watchdog.child.pid}/fd`, "-printf", "%l\n"], { encoding: "utf8" }).stdout;
    expect(open()).toContain("socket:");
    await until("the run's files to be closed", () => !/\/stat\b|ansible-operator/.test(open()), { context: open });
    const holdsTheDead = () => [...open().matchAll(/^\/proc\/(\d+)\//gm)].some(([, pid]) => !isRunning(pid));
    await until("no file of an ended process to be open", () => !holdsTheDead(), { context: open });
    expect(await watchdog.value("scan_errors_total")).toBe(0);
  });
});

describe.concurrent("when the signal does not work", () => {
  it.for([
    ["it is refused", "EPERM", "EPERM"],
    ["the victim survives", "ignored", "survived SIGKILL"],
  ])("says so once if %s, and cures others", async ([, kill, error], { box, watch }) => {
    const { watchdog, cause } = await watchWithFaults(box, watch, { kill });
    const { pid } = await start(box, "hang_del");
    await watchdog.record("hang_outcome");
    await watchdog.scansFor(3 * GRACE_MS);
    expect(watchdog.events("hang_outcome")).toMatchObject([{ pid, outcome: "failed", error }]);
    expect(await watchdog.value("kill_failures_total")).toBe(1);
    expect(await watchdog.value("kills_total")).toBe(0);
    expect(await watchdog.value("modules", { state: "hung" })).toBe(1);
    cause({});
    await expectCuringAndAnswering(box, watchdog);
  });
});

describe.concurrent("in company", () => {
  it("outlasts hundreds of idle and slow clients, and oversized requests", async ({ box, watch }) => {
    const watchdog = await watch();
    const open = async (text) => {
      const socket = connect(Number(new URL(watchdog.url).port), "127.0.0.1").on("error", () => {});
      await once(socket, "connect");
      socket.write(text);
      return socket;
    };
    const openings = [
      "",
      "GET /metrics HTTP/1.1\r\nHost: x\r\nX-Slow: ",
      "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n".repeat(50),
    ];
    const crowd = [];
    for (let index = 0; index < 450; index++) crowd.push(await open(openings[index % 3]));
    const answer = async (text) => String((await once(await open(text), "data"))[0]).split(" ")[1];
    expect(await answer(`GET /metrics HTTP/1.1\r\nHost: x\r\nX-Big: ${"x".repeat(40_000)}\r\n\r\n`)).toBe("431");
    const post = "POST /metrics HTTP/1.1\r\nHost: x\r\nContent-Type: text/plain\r\nContent-Length: 1000000000\r\n\r\nx";
    expect(await answer(post)).toMatch(/^4/);
    await expectCuringAndAnswering(box, watchdog);
    expect(await watchdog.value("process_open_fds")).toBeLessThan(200);
    for (const socket of crowd) socket.destroy();
  });

  it("shares a pod with a second watchdog", async ({ box, watch }) => {
    const both = await Promise.all([watch(), watch()]);
    const working = await start(box, "work_lock");
    await (await box.playbook([box.scenario("hang_del", { loop: [1, 2, 3] }).task])).succeeds();
    await expectLeftAlone(both, working.pid);
    const total = async (name) => (await both[0].value(name)) + (await both[1].value(name));
    expect(await total("kills_total")).toBeGreaterThanOrEqual(3);
    expect(await total("kill_failures_total")).toBe(0);
    expect(await total("scan_errors_total")).toBe(0);
  });
});
