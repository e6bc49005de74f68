import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, constants, openSync, writeSync } from "node:fs";
import { connect } from "node:net";
import { describe, expect } from "vitest";
import { expectLeftAlone, it, release, severalGracePeriods } from "../support/fixtures.ts";
import { freePort } from "../support/ports.ts";
import { REPO } from "../support/sandbox.ts";
import { isRunning, readIfThere, signal, sleep, until } from "../support/wait.ts";
import { CLI, FAST, Watchdog } from "../support/watchdog.ts";

/** Starts a watchdog whose faults the test can switch; see fixtures/faults.mjs. */
async function watchWithFaults(box, watch, faults = {}, args = []) {
  const cause = (next) => box.write("faults.json", JSON.stringify(next));
  const command = [process.execPath, "--import", `${REPO}test/fixtures/faults.mjs`, CLI];
  return { cause, watchdog: await watch(args, { command, env: { FAULTS: cause(faults) } }) };
}

async function start(box, mode) {
  const module = box.scenario(mode, { environment: { TMPDIR: box.mkdir(mode) } });
  const run = await box.reconcile(module.tasks, { resource: `v1/Test/${mode}` });
  return { run, pid: await module.pid() };
}

async function expectCuringAndAnswering(box, watchdog) {
  await (await start(box, "hang_thread")).run.succeeds();
  expect(await watchdog.get("/healthz")).toBe("ok");
  await watchdog.until("the kill to be counted", async () => (await watchdog.value("kills_total")) > 0);
}

describe.concurrent("when its output is not read", () => {
  it.for(["nobody reads", "the reader closes"])("it drops and counts lines if %s", async (fault, { box }) => {
    execFileSync("mkfifo", [box.path("out")]);
    const reader = openSync(box.path("out"), constants.O_RDONLY | constants.O_NONBLOCK);
    const filler = openSync(box.path("out"), constants.O_WRONLY | constants.O_NONBLOCK);
    expect(() => Array.from({ length: 1000 }, () => writeSync(filler, Buffer.alloc(4096)))).toThrow(/EAGAIN/);
    const output = openSync(box.path("out"), "w");
    if (fault === "the reader closes") closeSync(reader);
    // Each is a warning: together, more than the watchdog will hold.
    const typos = Array.from({ length: 1500 }, (_, index) => [`ANSIBLE_WATCHDOG_${"X".repeat(100)}${index}`, "1"]);
    const address = `127.0.0.1:${await freePort()}`;
    const child = spawn(process.execPath, [CLI, ...FAST, "--listen", address, "--root-pid", String(box.operator.pid)], {
      stdio: ["ignore", output, output],
      env: { ...Object.fromEntries(typos), TEST_SANDBOX: box.dir },
    });
    const watchdog = Object.assign(new Watchdog(), { child, url: `http://${address}` });
    await until("the server", () => watchdog.get("/healthz").catch(() => false));
    await expectCuringAndAnswering(box, watchdog);
    expect(await watchdog.value("log_lines_dropped_total")).toBeGreaterThan(0);
    expect(await Promise.race([watchdog.stop("SIGTERM"), sleep(2000, "still running")])).toBe(0);
  });
});

describe.concurrent("when time misbehaves", () => {
  it("does not count the time for which the pod was frozen", async ({ box, watch }) => {
    const watchdog = await watch(["--grace-period", "5s", "--stall-after", "AWX=1h"]);
    const { run, pid } = await start(box, "hang_del");
    await watchdog.verdict(/finished and idle now/);
    const pod = [watchdog.child.pid, ...box.processes()];
    for (const member of pod) signal(member, "SIGSTOP");
    await sleep(6000);
    for (const member of pod.reverse()) signal(member, "SIGCONT");
    expect(await watchdog.get("/healthz")).toBe("ok");
    await sleep(500);
    expect(isRunning(pid)).toBe(true);
    await run.succeeds();
  });

  it.for([
    ["forwards", 7_200_000],
    ["backwards", -7_200_000],
  ])("spares and cures when the wall clock jumps %s", async ([, clockMs], { box, watch }) => {
    const early = await start(box, "work_lock");
    const { watchdog, cause } = await watchWithFaults(box, watch, {}, ["--grace-period", "3s", "--abort-after", "1h"]);
    const hung = await start(box, "hang_del");
    await watchdog.verdict(/finished and idle now/);
    cause({ clockMs });
    await hung.run.succeeds();
    expect(watchdog.events("hang")).toMatchObject([{ pid: hung.pid, idleSeconds: expect.closeTo(4, -1) }]);
    expect(await watchdog.series("reconcile_stalled")).toEqual([]);
    await watchdog.stop();

    // One that starts after the jump works out a wrong start time for the module that began before it.
    const late = (await watchWithFaults(box, watch, { clockMs })).watchdog;
    await expectLeftAlone(late, early.pid);
    await expectCuringAndAnswering(box, late);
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
    const { watchdog, cause } = await watchWithFaults(box, watch);
    await watchdog.verdict(/may be its payload directory/);
    cause({ read: { code, path, every } });
    const hung = await start(box, "hang_del");
    await severalGracePeriods();
    expect(await watchdog.value("modules")).toBeDefined();
    if (every === 1) expect(isRunning(hung.pid)).toBe(true);
    if (code === "EIO") expect(watchdog.events("scan_error")).toMatchObject([{ error: "EIO" }]);
    cause({});
    await hung.run.succeeds();
    await expectLeftAlone(watchdog, working.pid);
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
    const open = execFileSync("find", [`/proc/${watchdog.child.pid}/fd`, "-printf", "%l\n"], { encoding: "utf8" });
    expect(open).toContain("socket:");
    expect(open).not.toMatch(/\/stat|ansible-operator/);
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
    await severalGracePeriods();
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
    await expectLeftAlone(both[0], working.pid);
    const total = async (name) => (await both[0].value(name)) + (await both[1].value(name));
    expect(await total("kills_total")).toBeGreaterThanOrEqual(3);
    expect(await total("kill_failures_total")).toBe(0);
    expect(await total("scan_errors_total")).toBe(0);
  });
});
