import { describe, expect } from "vitest";
import { it, release } from "../support/fixtures.ts";
import { about, named, startOperator } from "../support/operator.ts";
import { freePort } from "../support/ports.ts";
import { command, onHosts, stalledAs, startPeer } from "../support/stalls.ts";
import { isRunning, signal, sleep, until } from "../support/wait.ts";

const STALL = ["--stall-after", "1500ms"];

const stall = (watchdog, reason) => watchdog.record("stall", (record) => record.reason === reason);
const fetchFrom = (port) => ({
  name: "Fetch",
  uri: { url: `http://127.0.0.1:${port}/`, return_content: true, timeout: 3600 },
});
/** A program of this name that connects to the port and reads. */
const client = (box, name, port) =>
  box.write(name, `#!/bin/bash\nexec 3<>/dev/tcp/127.0.0.1/${port}\nread -u 3\n`, 0o755);

describe.concurrent("a daemon that holds the output of a module that is still alive", () => {
  it.for([
    ["prints [versions]", "chatter", (box) => ({ shell: `${box.path("chatter")} &` })],
    ["is quiet, behind a pipeline", "sleep", () => ({ shell: "(sleep 3600 &) | cat" })],
    ["is quiet, and the module reads to the end", "sleep", () => ({ culprit: { mode: "capture_daemon" } })],
  ])("is named when it %s", async ([, name, task], { box, watch }) => {
    box.write("chatter", "#!/bin/sh\nwhile echo alive; do sleep 0.2; done\n", 0o755);
    const watchdog = await watch(STALL);
    const run = await box.reconcile([task(box)]);
    const { program, msg, nextStep } = await stall(watchdog, "pipe_held");
    expect(program.name).toBe(name);
    expect(msg).toContain(`${name} (pid ${program.pid})`);
    expect(`${msg} ${nextStep}`).not.toMatch(/Let (it|the task) run|module has exited/);
    signal(program.pid, "SIGKILL");
    await run.succeeds();
  });

  it("is not blamed while the command that started it still runs", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    await box.reconcile([{ shell: "(sleep 3600 &); tail -f /dev/null" }]);
    await stalledAs(watchdog, "module_child", ({ wait }) => wait.program.name === "tail");
    await sleep(1000);
    expect(watchdog.events("stall").map(({ reason }) => reason)).not.toContain("pipe_held");
  });
});

describe.concurrent("a task with no answer", () => {
  it("names the one host of several that does not answer", async ({ box, watch }) => {
    const port = await startPeer(box, "silent");
    const mute = `mute ansible_connection=ssh ansible_ssh_executable=${client(box, "ssh", port)}`;
    const run = await onHosts(box, ["first", mute, "last"], [{ name: "Ask everyone", raw: "true" }]);
    await until("two answers", () => /first\][\s\S]*last\]|last\][\s\S]*first\]/.test(run.output()));
    const watchdog = await watch(STALL);
    expect(await watchdog.record("stall")).toMatchObject({
      reason: "worker_child",
      task: { name: "Ask everyone" },
      hosts: ["mute"],
      program: { name: "ssh" },
      peers: [`127.0.0.1:${port}`],
      connection: "silent",
      msg: expect.stringContaining("mute"),
    });
    expect((await command(box, "ps", ...STALL)).stdout).toMatch(/\bmute\b/);
  });

  it("says that its worker ended without a result [versions]", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    await box.reconcile([{ name: "Vanish", vanish: {} }]);
    const { wait } = await stalledAs(watchdog, "no_worker", (run) => run.task?.name === "Vanish");
    expect(wait.summary).toMatch(/worker ended without a result/);
    expect(wait.nextStep).not.toMatch(/inventory/);
    expect(wait.nextStep).toContain("ansible-watchdog abort AWX/prod/demo");
    await watchdog.record("stall", ({ msg }) => msg.includes(wait.summary));
  });
});

describe.concurrent("a run whose runner alone is killed", () => {
  it("keeps its resource, job and task beside its retry, and is counted once", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    const module = box.scenario("work_lock");
    await startOperator(box, [module]);
    const pid = await module.pid();
    const run = await stalledAs(watchdog, "module_lock");
    signal(run.pid, "SIGKILL");
    const identity = { resource: { kind: "AWX", name: "demo" }, job: run.job, task: { name: "Run work_lock" } };
    expect(await stall(watchdog, "no_runner")).toMatchObject(identity);
    await watchdog.reaches("reconcile_stalled", { resource_name: "demo", reason: "no_runner" }, 1);

    await (await box.reconcile([{ debug: {} }])).succeeds();
    // ps never saw the runner.
    const { runs } = JSON.parse((await command(box, "ps", "--json", ...STALL)).stdout);
    expect(runs).toMatchObject([{ ...identity, stalled: true, wait: { reason: "no_runner" } }]);
    expect(runs[0].wait.nextStep).toContain(`ansible-watchdog abort ${run.job}`);

    release(pid);
    await watchdog.reaches("reconcile_start_timestamp_seconds", {}, undefined);
    expect(await watchdog.value("reconciles_total", { outcome: "interrupted" })).toBe(1);
    expect(await watchdog.value("reconciles_total")).toBe(2);
    expect(await watchdog.series("reconcile_consecutive_failures")).toEqual([]);
  });
});

describe.concurrent("a connection", () => {
  it.for([
    ["full", "connecting", /never connected/],
    ["silent", "silent", /silent for \d+s/],
    ["talks", "moving", /data is moving/],
  ])(
    "to a peer that is %s is %s, for a module and for its child",
    async ([mode, connection, words], { box, watch }) => {
      const watchdog = await watch(STALL);
      const ports = { module_network: await startPeer(box, mode), module_child: await startPeer(box, mode) };
      await box.reconcile([fetchFrom(ports.module_network)]);
      const download = `import socket; c = socket.create_connection(("127.0.0.1", ${ports.module_child}))\nwhile c.recv(9): pass`;
      await box.reconcile([{ command: { argv: ["python3", "-c", download] } }], named("child"));
      for (const [reason, port] of Object.entries(ports)) {
        const settled = ({ wait, quietSeconds }) =>
          wait.connection === connection && !(wait.silentSeconds < 2 && connection === "silent") && quietSeconds > 2;
        const { wait, quietSeconds } = await stalledAs(watchdog, reason, settled);
        expect(wait).toMatchObject({ peers: [`127.0.0.1:${port}`], summary: expect.stringMatching(words) });
        expect(wait.summary).not.toContain("proxy");
        if (connection === "connecting") expect(wait.silentSeconds).toBeUndefined();
        if (connection === "silent") expect(wait.silentSeconds).toBeLessThan(quietSeconds + 1);
      }
    },
  );

  it("is only called open where its traffic cannot be measured", async ({ box, watch }) => {
    box.write("broken/ss", "#!/bin/sh\nexit 1\n", 0o755);
    const watchdog = await watch(STALL, { env: { PATH: `${box.path("broken")}:${process.env.PATH}` } });
    await box.reconcile([fetchFrom(await startPeer(box, "talks"))]);
    const record = await stall(watchdog, "module_network");
    expect([record.connection, record.silentSeconds]).toEqual(["open", undefined]);
    expect(record.msg).not.toMatch(/silent|moving/);
  });

  it("is said to go to the operator's API proxy only when it does", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    const [proxy, stranger] = [await freePort(), await startPeer(box, "silent")];
    await startOperator(box, [{ tasks: [fetchFrom(proxy)] }], { args: ["--proxy-port", String(proxy)] });
    await box.reconcile([fetchFrom(stranger)], named("direct"));
    const summary = async (name) => (await stalledAs(watchdog, "module_network", about(name))).wait.summary;
    expect(await summary("demo")).toContain("the operator's API proxy");
    expect(await summary("direct")).not.toContain("proxy");
  });
});

describe.concurrent("the advice on a finished module", () => {
  it("is not given for a slow module that works for a moment as it exits", async ({ box, watch }) => {
    const watchdog = await watch(["--stall-after", "12s"]);
    const run = await box.reconcile([{ culprit: { mode: "slow_exit" } }]);
    signal((await stall(watchdog, "module_lock")).pid, "SIGUSR1");
    await run.succeeds();
    await watchdog.record("stall_over");
    expect(watchdog.events("stall").map(({ reason }) => reason)).not.toContain("exit_hang");
  });

  const finished = (mode) => (box) => box.scenario(mode).task;
  const AT_WORK = /never ends a module that may be at work/;
  // On a busy machine a thread that wakes can wait for the disk or a core. The kill rule must take that for work.
  const HELD_UP = /waits for a disk|still uses CPU/;

  it.for([
    ["in dry run", finished("hang_del"), ["--dry-run"], /does not end it, because dry run/],
    [
      "that is excluded",
      finished("hang_del"),
      ["--exclude-module", "scenario"],
      /does not end it, because --exclude-module/,
    ],
    ["in its grace period", finished("hang_del"), ["--grace-period", "scenario=1h"], /sidecar ends the module .* 1h0m/],
    ["that is restless", finished("hang_waker"), ["--restless-grace-period", "2h"], /sidecar ends the module .* 2h0m/],
    [
      "that is restless for good",
      finished("hang_waker"),
      ["--restless-grace-period", "off"],
      /--restless-grace-period/,
    ],
    ["that still works", () => ({ culprit: { mode: "keep_writing" } }), [], AT_WORK],
  ])("%s says why it is not ended, or when it will be", async ([, task, args, words], { box, watch }) => {
    await box.reconcile([task(box)]);
    const watchdog = await watch([...STALL, ...args]);
    const said = ({ wait }) => `${wait.summary} ${wait.nextStep}`;
    const { wait } = await stalledAs(watchdog, "exit_hang", (run) => words.test(said(run)));
    let looks = 0;
    await watchdog.until("ten looks at that advice", async () => {
      const [run] = (await watchdog.status()).runs;
      const expected = HELD_UP.test(run.wait.summary) ? AT_WORK : words;
      expect([run.wait.reason, said(run)]).toEqual(["exit_hang", expect.stringMatching(expected)]);
      expect(/sidecar ends the module/.test(said(run))).toBe(expected.source.includes("sidecar ends the module"));
      expect(said(run)).not.toMatch(/fails? the task/);
      return expected === words && ++looks === 10;
    });
    expect(isRunning(wait.pid)).toBe(true);
  });
});
