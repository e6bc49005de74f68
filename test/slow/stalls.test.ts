import { readFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { stringify } from "yaml";
import { it, pollAsByDefault, release } from "../support/fixtures.ts";
import { about, named, startOperator } from "../support/operator.ts";
import { freePort } from "../support/ports.ts";
import { lookup } from "../support/sandbox.ts";
import {
  command,
  expectAbortsOnly,
  expectStalls,
  inLookup,
  LONG_LOOP,
  onHosts,
  STALLS,
  stalledAs,
  waitingLine,
} from "../support/stalls.ts";
import { signal } from "../support/wait.ts";

const STALL = ["--stall-after", "1500ms"];
const says = (words) => expect.stringMatching(words);

const playing = (task, more) => (box, options) => box.reconcile([task], { ...options, ...more });
const fetchFrom = (port) => ({ uri: { url: `http://127.0.0.1:${port}/stream`, timeout: 3600 } });

function memoryBytes(pid, field) {
  const rollup = readFileSync(`/proc/${pid}/smaps_rollup`, "utf8");
  return 1024 * Number(new RegExp(`^${field}: +(\\d+)`, "m").exec(rollup)[1]);
}

describe.concurrent("a stall names", () => {
  it("the daemon that holds the output of a live module, once the command that started it has ended [versions]", async ({
    box,
    watch,
  }) => {
    const chatter = box.write("chatter", "#!/bin/sh\nwhile echo alive; do sleep 0.2; done\n", 0o755);
    const heldBy = (name) => ({ reason: "pipe_held", program: { name }, summary: says(new RegExp(`${name} \\(pid`)) });
    const watchdog = await watch(STALL);
    const [running, ...held] = await expectStalls(box, watchdog, [
      [
        "the command still runs",
        playing({ shell: "(sleep 3600 &); tail -f /dev/null" }),
        { reason: "module_child", program: { name: "tail" } },
      ],
      ["it prints", playing({ shell: `${chatter} &` }), heldBy("chatter")],
      ["it is quiet, behind a pipeline", playing({ shell: "(sleep 3600 &) | cat" }), heldBy("sleep")],
      [
        "it is quiet, and the module reads to the end",
        playing({ culprit: { mode: "capture_daemon" } }),
        heldBy("sleep"),
      ],
    ]);
    for (const { name, run, view } of held) {
      const { wait } = view;
      expect(`${wait.summary} ${wait.nextStep}`, name).not.toMatch(/Let (it|the task) run|module has exited/);
      signal(wait.program.pid, "SIGKILL");
      await run.succeeds();
    }
    expect(watchdog.events("stall")).not.toContainEqual(
      expect.objectContaining({ job: running.run.job, reason: "pipe_held" }),
    );
  });

  it("its task, and the hosts that have not answered [versions]", async ({ box, watch }) => {
    pollAsByDefault(box);
    const port = await box.peer();
    const ssh = box.write("ssh", `#!/bin/bash\nexec 3<>/dev/tcp/127.0.0.1/${port}\nread -u 3\n`, 0o755);
    const hosts = ["first", `mute ansible_connection=ssh ansible_ssh_executable=${ssh}`, "last"];
    const ask = [{ name: "Ask everyone", raw: "true" }, { debug: {} }];
    const mute = {
      reason: "worker_child",
      hosts: ["mute"],
      program: { name: "ssh" },
      peers: [`127.0.0.1:${port}`],
      connection: "silent",
    };
    const included = box.write(
      "included.yml",
      stringify([box.scenario("work_lock", { name: "n".repeat(20_000) }).task]),
    );
    const inHandler = (box, options) =>
      onHosts(box, ["a"], [{ debug: {}, changed_when: true, notify: "Restart" }], options, {
        handlers: [{ name: "Restart", include_tasks: included }],
      });
    const lost = {
      reason: "no_worker",
      summary: says(/worker ended without a result/),
      nextStep: says(/^(?!.*inventory).*ansible-watchdog abort AWX\/prod\/case-/),
    };
    const watchdog = await watch(STALL);
    await expectStalls(box, watchdog, [
      ...["linear", "free"].map((strategy) => [
        `one host of three, under ${strategy}`,
        (box, options) => onHosts(box, hosts, ask, options, { strategy }),
        mute,
        { name: "Ask everyone" },
      ]),
      [
        "a handler's included task with a long name",
        inHandler,
        { reason: "module_lock" },
        { name: `${"n".repeat(200)}…`, action: "scenario", path: `${included}:1` },
      ],
      [
        "a worker that ended without a result",
        playing({ name: "Vanish", debug: { msg: lookup("vanish") } }),
        lost,
        { name: "Vanish" },
      ],
    ]);
    expect((await command(box, "ps", ...STALL)).stdout).toMatch(/\bmute\b/);
  });

  it("a task that retries or polls, since that is no progress [versions]", async ({ box, watch }) => {
    const hiddenLoop = {
      name: "Wait",
      debug: {},
      until: "item == 1",
      retries: 9999,
      delay: 1,
      register: "out",
      loop: [1, 2],
      no_log: true,
    };
    const polled = box.scenario("work_lock", { async: 600, poll: 1 });
    const watchdog = await watch(["--stall-after", "4s"]);
    const [retries, polls] = await expectStalls(box, watchdog, [
      [
        "a hidden loop's item, under -vvv",
        playing(hiddenLoop, { args: ["-vvv"] }),
        { reason: "retrying", attempts: expect.toSatisfy((count) => count >= 3) },
        { name: "Wait", action: "debug" },
      ],
      ["an async poll", playing(polled.task), { reason: "module_lock" }, { name: "Run work_lock" }],
    ]);
    expect(retries.view.wait.summary).toContain(String(retries.view.wait.attempts));
    expect(polls.view.wait.attempts ?? 0).toBe(0);
    expect((await command(box, "ps", ...STALL)).stdout).toMatch(/STALLED.*\(retrying\)/);
  });

  it("the state of a connection, for a module and for its child", async ({ box, watch }) => {
    const port = await box.peer();
    const peers = [`127.0.0.1:${port}`];
    const inChild = (code) => playing({ command: { argv: ["python3", "-c", `from socket import *\n${code}`] } });
    const asking = (request) =>
      inChild(`c = create_connection(("127.0.0.1", ${port})); c.send(b"${request}")\nwhile c.recv(9): pass`);
    // The server's queue holds one connection, so the second is never made.
    const fillQueue = `s = create_server(("127.0.0.1", 0), backlog=0); [create_connection(s.getsockname()) for _ in "ab"]`;
    const silentSeconds = expect.toSatisfy((seconds) => seconds >= 2);
    const [connecting, silent] = await expectStalls(box, await watch(STALL), [
      ["never made", inChild(fillQueue), { connection: "connecting", summary: says(/never connected/) }],
      [
        "silent",
        asking(""),
        { reason: "module_child", peers, silentSeconds, summary: says(/^(?!.*proxy).*silent for \d+s/) },
      ],
      ["moving, in a child", asking("stream"), { reason: says(/^module_/), peers, connection: "moving" }],
      ["moving, in the module", playing(fetchFrom(port)), { reason: says(/^module_/), peers, connection: "moving" }],
    ]);
    expect(connecting.view.wait.silentSeconds).toBeUndefined();
    expect(silent.view.wait.silentSeconds).toBeLessThan(silent.view.quietSeconds + 1);
  });

  it("a connection only as open where its traffic cannot be measured, and says if it goes to the API proxy", async ({
    box,
    watch,
  }) => {
    box.write("broken/ss", "#!/bin/sh\nexit 1\n", 0o755);
    const watchdog = await watch(STALL, { env: { PATH: `${box.path("broken")}:${process.env.PATH}` } });
    const proxy = await freePort();
    await startOperator(box, [{ tasks: [fetchFrom(proxy)] }], { args: ["--proxy-port", String(proxy)] });
    await box.reconcile([fetchFrom(await box.peer())], named("direct"));
    const waitOf = async (name) => (await stalledAs(watchdog, "module_network", about(name))).wait;
    expect((await waitOf("demo")).summary).toContain("the operator's API proxy");
    const { connection, silentSeconds, summary } = await waitOf("direct");
    expect([connection, silentSeconds]).toEqual(["open", undefined]);
    expect(summary).not.toMatch(/silent|moving|proxy/);
  });

  it("a module that sleeps between answers as polling, and not one that lacks an answer [versions]", async ({
    box,
    watch,
  }) => {
    const port = await box.peer();
    const silent = { reason: "module_network", connection: "silent" };
    const waiting = { ...silent, summary: says(/^(?!.*polls)/), nextStep: says(/other end is still working/) };
    const polling = {
      ...silent,
      summary: says(new RegExp(`polls for something that is not ready.*127.0.0.1:${port}`)),
      nextStep: says(/^(?!.*other end)/),
    };
    const table = Object.entries({ polls: polling, watches: waiting, ignored: waiting });
    await expectStalls(
      box,
      await watch(STALL),
      table.map(([mode, wait]) => [mode, playing({ poller: { mode, port } }), wait]),
    );
  });

  it("a prompt only where a terminal is read, and aborts none [versions]", async ({ box, watch }) => {
    const port = await box.peer();
    const reading = (name) => {
      const script = `#!/usr/bin/env python3
import socket
tty, peer = open("/dev/tty"), socket.create_connection(("127.0.0.1", ${port}))
${name === "tty" ? "tty.read" : "peer.recv"}(1)`;
      return playing({ debug: {} }, { env: { ANSIBLE_INVENTORY: box.write(`${name}.py`, script, 0o755) } });
    };
    const watchdog = await watch([...STALL, "--abort-after", "2s"]);
    const [timed, connection] = await expectStalls(box, watchdog, [
      [
        "a pause with a time limit",
        playing({ pause: { seconds: 3600, prompt: "Go on?" } }),
        { reason: "other" },
        { action: "pause" },
      ],
      [
        "a read of a connection, beside an open terminal",
        reading("peer"),
        { reason: "other", peers: [`127.0.0.1:${port}`] },
      ],
      ["a read of a terminal, beside a connection, as in ssh", reading("tty"), { reason: "prompt" }],
      ["a pause", STALLS.prompt, { reason: "prompt" }],
      [
        "the vault's password",
        playing({ debug: {} }, { args: ["--cmdline=--ask-vault-pass"] }),
        { reason: "prompt", summary: says(/terminal/) },
      ],
    ]);
    await expectAbortsOnly(box, watchdog, []);
    const prompts = watchdog.events("stall").filter(({ reason }) => reason === "prompt");
    expect(prompts.filter(({ job }) => [timed.run.job, connection.run.job].includes(job))).toEqual([]);
  });

  it("a path that can be looked up in the module's collection [versions]", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    const file = "acme/tools/plugins/modules/culprit.py";
    box.write(`collections/ansible_collections/${file}`, readFileSync(box.path("library/culprit.py")));
    await box.playbook([{ "acme.tools.culprit": { mode: "mid_work" } }]);
    const { where } = await watchdog.record("stall", (record) => record.reason === "module_lock");
    expect(where).toBe(`take_lease (${file}:${waitingLine("library/culprit.py", "take_lease")})`);
  });
});

describe.concurrent("a stalled run", () => {
  it("has the labels of its resource, or none with no runner, and follows its Kind's threshold", async ({
    box,
    watch,
  }) => {
    const resources = {
      "v1/ConfigMap/prod/demo": { group: "", version: "v1", kind: "ConfigMap", resource_namespace: "prod" },
      "acme.io/v1/Fleet/demo": { group: "acme.io", version: "v1", kind: "Fleet", resource_namespace: "" },
    };
    const backup = box.scenario("work_lock");
    await box.reconcile(backup.tasks, named("nightly", "AWXBackup"));
    await backup.pid();
    const watchdog = await watch(["--stall-after", "1s,AWXBackup=2h"]);
    for (const resource of Object.keys(resources)) await box.reconcile(box.scenario("work_lock").tasks, { resource });
    await box.playbook(box.scenario("work_lock").tasks);
    for (const labels of Object.values(resources))
      await watchdog.reaches("reconcile_stalled", { ...labels, resource_name: "demo", reason: "module_lock" }, 1);
    await watchdog.reaches("reconcile_stalled", { kind: "", resource_name: "", reason: "module_lock" }, 1);
    expect(await watchdog.series("reconcile_stalled")).toHaveLength(3);
    expect(await watchdog.series("reconcile_start_timestamp_seconds")).toHaveLength(4);
  });

  it("shares its series with a second run of the resource, and they go when the runs do", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    const modules = [box.scenario("work_lock"), box.scenario("work_socket")];
    const before = Date.now() / 1000;
    const runs = await Promise.all(modules.map((module) => box.reconcile(module.tasks)));
    const pids = await Promise.all(modules.map((module) => module.pid()));
    await watchdog.until(
      "two stalls",
      async () => (await watchdog.status()).runs.filter((run) => run.stalled).length === 2,
    );
    await watchdog.reaches("reconcile_stalled", {}, 1);
    await watchdog.until("the CPU to be measured", async () => (await watchdog.value("reconcile_cpu_cores")) >= 0);
    for (const name of ["stalled", "memory_bytes", "cpu_cores", "last_progress_timestamp_seconds"]) {
      expect(await watchdog.series(`reconcile_${name}`), name).toMatchObject([{ labels: { resource_name: "demo" } }]);
    }
    // Each worker shares most of its pages with its playbook.
    const members = (await watchdog.status()).runs.flatMap((run) => run.processes);
    const total = (field) => members.reduce((sum, { pid }) => sum + memoryBytes(pid, field), 0);
    await watchdog.until("the memory to be read", async () => {
      const bytes = await watchdog.value("reconcile_memory_bytes");
      return bytes >= total("Pss_Anon") * 0.9 && bytes < total("Rss") * 0.8;
    });
    expect(await watchdog.value("reconcile_start_timestamp_seconds")).toBeGreaterThan(before - 1);
    expect(await watchdog.value("reconcile_start_timestamp_seconds")).toBeLessThan(Date.now() / 1000 - 1);

    pids.forEach(release);
    await Promise.all(runs.map((run) => run.succeeds()));
    await watchdog.reaches("reconciles_total", { kind: "AWX", outcome: "successful" }, 2);
    await watchdog.reaches("reconcile_duration_seconds_count", { kind: "AWX" }, 2);
    await watchdog.until("the series to go", async () => !(await watchdog.get("/metrics")).includes("resource_name="));
  });

  it("whose runner alone is killed keeps its resource, job and task beside its retry, and is counted once", async ({
    box,
    watch,
  }) => {
    const watchdog = await watch(STALL);
    const module = box.scenario("work_lock");
    await startOperator(box, [module]);
    const pid = await module.pid();
    const run = await stalledAs(watchdog, "module_lock");
    signal(run.pid, "SIGKILL");
    const identity = { resource: { kind: "AWX", name: "demo" }, job: run.job, task: { name: "Run work_lock" } };
    expect(await watchdog.record("stall", ({ reason }) => reason === "no_runner")).toMatchObject(identity);
    await watchdog.reaches("reconcile_stalled", { resource_name: "demo", reason: "no_runner" }, 1);

    await (await box.reconcile([{ debug: {} }])).succeeds();
    // ps never saw the runner.
    const { runs } = JSON.parse((await command(box, "ps", "--json", ...STALL)).stdout);
    expect(runs).toMatchObject([{ ...identity, stalled: true, wait: { reason: "no_runner" } }]);
    expect(runs[0].wait.nextStep).toContain(`ansible-watchdog abort ${run.job}`);

    release(pid);
    await watchdog.reaches("reconcile_start_timestamp_seconds", {}, undefined);
    await watchdog.reaches("reconciles_total", { outcome: "interrupted" }, 1);
    await watchdog.reaches("reconciles_total", {}, 2);
    await watchdog.reaches("reconcile_consecutive_failures", {}, undefined);
  });

  it("has its line in ps with no sidecar, and the whole stack for one resource", async ({ box, watch }) => {
    await box.reconcile([{ culprit: { mode: "mid_work" } }]);
    await inLookup(box, ["deadlock"], named("other"));
    const watchdog = await watch([...STALL, "--stacks", "off"]);
    await stalledAs(watchdog, "worker_lock");
    const stall = await watchdog.record("stall", (record) => record.reason === "module_lock");
    expect([stall.where, stall.stack]).toEqual([undefined, undefined]);
    await watchdog.stop();

    const all = (await command(box, "ps", ...STALL)).stdout;
    expect(all).toContain("take_lease (");
    expect(all).toMatch(/deadlock \(.*waits\.py:\d+\)/);
    expect(all).not.toContain("mid_work (");
    const one = (await command(box, "ps", "awx/prod/demo", ...STALL)).stdout;
    expect(one).toMatch(/take_lease \(.*\n.*mid_work \(.*culprit\.py:\d+\)\n/);
    expect(one).not.toMatch(/_ansiballz_main|runpy/);

    expect(one).not.toContain("prod/other");
    const off = (await command(box, "ps", ...STALL, "--stacks", "off")).stdout;
    expect(off).toContain("module_lock");
    expect(off).not.toContain("take_lease");
  });
});

it.concurrent("a long run with no runner is not stalled while its loop goes on", async ({ box, watch }) => {
  const first = box.scenario("ok");
  const loop = box.scenario("work_lock", { seconds: 2, loop: LONG_LOOP.items.slice(9) });
  const run = await box.playbook([first.task, loop.task]);
  await first.pid();
  const watchdog = await watch(LONG_LOOP.args);
  await run.succeeds();
  await watchdog.reaches("reconciles_total", { outcome: "unknown" }, 1);
  expect(watchdog.records.map(({ event }) => event)).toEqual(["started"]);
});
