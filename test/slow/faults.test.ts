import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { closeSync, constants, openSync, writeSync } from "node:fs";
import { connect } from "node:net";
import { describe, expect } from "vitest";
import { watchWithFaults } from "../support/faults.ts";
import { expectLeftAlone, expectSeen, it, release } from "../support/fixtures.ts";
import { freePort } from "../support/ports.ts";
import { isRunning, readIfThere, sleep, until } from "../support/wait.ts";
import { CLI, FAST, GRACE_MS, Watchdog } from "../support/watchdog.ts";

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

/** Turns into its arguments, with a terminal for output. It keeps the other end open, and never reads that. */
const UNREAD_TERMINAL = `
import os, sys
other_end, terminal = os.openpty()
os.set_inheritable(other_end, True)
os.dup2(terminal, 1)
os.dup2(terminal, 2)
os.execv(sys.argv[1], sys.argv[1:])`;

function fullPipe(box) {
  execFileSync("mkfifo", [box.path("out")]);
  const reader = openSync(box.path("out"), constants.O_RDONLY | constants.O_NONBLOCK);
  const filler = openSync(box.path("out"), constants.O_WRONLY | constants.O_NONBLOCK);
  expect(() => Array.from({ length: 1000 }, () => writeSync(filler, Buffer.alloc(4096)))).toThrow(/EAGAIN/);
  return { reader, output: openSync(box.path("out"), "w") };
}

function closedPipe(box) {
  const { reader, output } = fullPipe(box);
  closeSync(reader);
  return { output };
}

describe.concurrent("when reads fail", () => {
  it.for([
    ["EACCES", "^/proc/\\d+/", 1],
    ["EIO", "^/proc/\\d+/root/", 1],
    ["EIO", "^/proc", 7],
  ])("%s on %s, one call in %i, harms nothing, and curing resumes", async ([code, path, every], { box, watch }) => {
    const working = await start(box, "work_lock");
    // A stack would spare the working module whatever the failed reads had made of its directory.
    const { watchdog, cause } = await watchWithFaults(box, watch, {}, ["--stacks", "off"]);
    await expectSeen(watchdog, { pid: working.pid, reason: /may be its payload directory/ });
    cause({ read: { code, path, every } });
    const hung = await start(box, "hang_del");

    await watchdog.scansFor(3 * GRACE_MS);
    if (every === 1) expect(isRunning(hung.pid)).toBe(true);
    if (code === "EIO") expect(await watchdog.record("scan_error")).toMatchObject({ error: "EIO" });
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
    const run = await box.reconcile([box.scenario("hang_thread", { ...doomed, ignore_errors: true }).task]);
    // One wait for all thirty modules would run out on a busy machine, and would not say which module is stuck.
    for (const item of doomed.loop) await watchdog.until(`item ${item}`, () => run.output().includes(`(item=${item})`));
    await run.succeeds();
    expect(readIfThere(log).split("\n")).toEqual(
      expect.arrayContaining(["stat", "cmdline", "io", "wchan", "environ", "fd", "task", "root"]),
    );
    expect(await watchdog.value("kills_total")).toBeGreaterThan(0);
    await watchdog.reaches("kill_failures_total", {}, 0);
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

    limit(512);
    await hung.run.succeeds();
    await watchdog.until("the errors to be counted", () => watchdog.value("scan_errors_total"));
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
    await until("the run's files to be closed", () => !/\/stat\b|\/runner\//.test(open()), { context: open });
    const holdsTheDead = () => [...open().matchAll(/^\/proc\/(\d+)\//gm)].some(([, pid]) => !isRunning(pid));
    await until("no file of an ended process to be open", () => !holdsTheDead(), { context: open });
    await watchdog.reaches("scan_errors_total", {}, 0);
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

  it("answers a request however long it was kept from the CPU", async ({ watch }) => {
    const watchdog = await watch();
    const socket = connect(Number(new URL(watchdog.url).port), "127.0.0.1");
    await once(socket, "connect");
    // Connections are accepted in order, so this answer shows that the watchdog has accepted `socket`.
    await watchdog.get("/healthz");
    watchdog.child.kill("SIGSTOP");
    socket.write("GET /metrics HTTP/1.0\r\n\r\n");
    // Longer than the default timeout of a scrape. A client that allows more must get its answer.
    await sleep(11_000);
    watchdog.child.kill("SIGCONT");
    expect((await socket.toArray()).join("")).toMatch(/^HTTP\/1.1 200 /);
  });
});

describe.concurrent("it drops and counts lines, and still cures, when its output is", () => {
  it.for([
    ["a pipe that nobody reads", fullPipe],
    ["a pipe whose reader has closed it", closedPipe],
    ["a terminal that nobody reads", () => ({ before: ["python3", "-c", UNREAD_TERMINAL] })],
  ])("%s", async ([, prepare], { box }) => {
    const { output = "ignore", before = [] } = prepare(box);
    // Each is a warning: together, more than the watchdog will hold.
    const typos = Array.from({ length: 1500 }, (_, index) => [`ANSIBLE_WATCHDOG_${"X".repeat(100)}${index}`, "1"]);
    const address = `127.0.0.1:${await freePort()}`;
    const options = [...FAST, "--listen", address, "--root-pid", String(box.operator.pid)];
    const [program, ...args] = [...before, process.execPath, CLI, ...options];
    const child = spawn(program, args, {
      stdio: ["ignore", output, output],
      env: { ...Object.fromEntries(typos), PATH: process.env.PATH, TEST_SANDBOX: box.dir },
    });
    const watchdog = Object.assign(new Watchdog(), { child, url: `http://${address}` });
    const probe = () => fetch(`${watchdog.url}/healthz`, { signal: AbortSignal.timeout(5000) }).catch(() => false);
    await until("an answer to a probe", probe);
    await (await start(box, "hang_thread")).run.succeeds();
    await watchdog.reaches("kills_total", {}, 1);
    expect(await watchdog.get("/healthz")).toBe("ok");
    expect(await watchdog.value("log_lines_dropped_total")).toBeGreaterThan(0);
    expect(await Promise.race([watchdog.stop("SIGTERM"), sleep(10_000, "still running")])).toBe(0);
  });
});
