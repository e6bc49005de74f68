import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { describe, expect } from "vitest";
import { it, release } from "../support/fixtures.ts";
import { startJob } from "../support/jobs.ts";
import { about } from "../support/operator.ts";
import { lookup } from "../support/sandbox.ts";
import { command, expectAbortsOnly, LONG_LOOP } from "../support/stalls.ts";
import { until } from "../support/wait.ts";

const STALL = ["--stall-after", "2s"];

/** The shell command with which a stand-in for ssh or ssh-add tells `untilBlocked` that it is about to block. */
const markBlocked = (box) => `: >${box.path("blocked")}`;

/**
 * The watchdog logs a stall once for each reason, and Ansible's slow start can have the same reason as the blocked
 * program. A test that starts its watchdog after this call therefore gets the record of the blocked program.
 */
const untilBlocked = (box, job) =>
  until("the job's program to block", () => existsSync(box.path("blocked")), { context: job.output });

describe.concurrent("ansible-runner worker", () => {
  it("makes progress with its events, stalls without them, and fails", async ({ box, watch }) => {
    const first = box.scenario("ok");
    const last = box.scenario("work_cut");
    const steps = { debug: {}, loop: LONG_LOOP.items, loop_control: { pause: 1 } };
    const job = await startJob(box, [first.task, steps, last.task]);
    await first.pid();
    const watchdog = await watch(LONG_LOOP.args);
    await watchdog.until("the last task", () => job.output().includes("TASK [Run work_cut]"));
    expect(watchdog.events("stall")).toEqual([]);
    const pid = await last.pid();
    const stall = await watchdog.record("stall", ({ reason }) => reason === "module_network");
    expect(stall).toMatchObject({ job: "77", pid });
    expect((await watchdog.status()).runs).toMatchObject([{ job: "77", pid: job.pid }]);
    expect((await command(box, "ps", "77", "--stall-after", "1s")).stdout).toMatch(/^Job 77: STALLED/);
    release(pid);
    expect(await watchdog.record("run_failed")).toMatchObject({ job: "77", outcome: "failed" });
  });

  it("is neither stalled nor aborted while it waits for its job, but is aborted in a deadlock", async ({
    box,
    watch,
  }) => {
    const watchdog = await watch(["--stall-after", "1s", "--abort-after", "2s"]);
    const job = await startJob(box, [{ deadlock: {} }], {
      before: `until [ -e ${box.path("go")} ]; do sleep 0.2; done`,
    });
    await expectAbortsOnly(box, watchdog, []);
    expect(watchdog.events("stall").filter((stall) => !about("dead")(stall))).toEqual([]);
    expect(job.exit).toBeUndefined();
    box.write("go", "");
    expect(await job.ended()).toBe("SIGKILL");
    expect(await watchdog.record("abort", (record) => record.job === "77")).toMatchObject({ reason: "worker_lock" });
  });
});

describe.concurrent("a job that has no playbook", () => {
  function addKey(box, passphrase) {
    execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", passphrase, "-f", `${box.mkdir("job/env")}/ssh_key`]);
  }

  it("names ssh-add while that waits for a passphrase", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    addKey(box, "not known to the job");
    await startJob(box, [{ debug: {} }]);
    const stall = await watchdog.record("stall", ({ reason }) => reason === "prompt");
    expect(stall).toMatchObject({ job: "77", program: { name: "ssh-add" }, msg: expect.stringContaining("ssh-add") });
  });

  it("names ssh-add while that waits for anything else", async ({ box, watch }) => {
    addKey(box, "");
    execFileSync("mkfifo", [box.path("never-written")]);
    box.write("bin/ssh-add", `#!/bin/sh\n${markBlocked(box)}\nread key <${box.path("never-written")}\n`, 0o755);
    const env = { PATH: `${box.path("bin")}:${process.env.PATH}` };
    await untilBlocked(box, await startJob(box, [{ debug: {} }], { env }));
    const watchdog = await watch(STALL);
    expect(await watchdog.record("stall")).toMatchObject({
      job: "77",
      reason: "starting",
      program: { name: "ssh-add" },
    });
  });

  it("is not stalled by its long wait for the job, nor by a key that loads", async ({ box, watch }) => {
    const watchdog = await watch(LONG_LOOP.args);
    addKey(box, "");
    await (await startJob(box, [{ debug: {} }], { before: "sleep 16" })).succeeds();
    await watchdog.reaches("reconciles_total", { outcome: "successful" }, 1);
    expect(watchdog.records.map(({ event }) => event)).toEqual(["started"]);
    expect(await watchdog.value("operator_up")).toBeUndefined();
  });

  it("gives the plugin's line and the peer of an inventory sync that hangs", async ({ box, watchWith }) => {
    const port = await box.peer();
    const source = { plugin: "generator", hosts: { name: lookup("receive", Number(port)) }, layers: { a: ["b"] } };
    // ansible-runner runs the command in this file instead of the playbook.
    box.write("job/args", `ansible-inventory --list -i ${box.write("source.yml", JSON.stringify(source))}`);
    const env = { ANSIBLE_LOOKUP_PLUGINS: box.path("lookup_plugins") };
    const job = await startJob(box, [], { env });
    const isConnected = () => execFileSync("ss", ["-tHn", "dst", `127.0.0.1:${port}`]).length > 0;
    await until("the plugin to connect", isConnected, { everyMs: 250, context: job.output });
    const watchdog = await watchWith("on", STALL);
    expect(await watchdog.record("stall")).toMatchObject({
      job: "77",
      reason: "starting",
      program: { name: "ansible-inventory" },
      peers: [`127.0.0.1:${port}`],
    });
    await watchdog.until("the line", async () => /waits\.py:\d+/.test((await watchdog.status()).runs[0].wait.where));
  });
});

describe.concurrent("a job on three hosts", () => {
  it.for([
    ["an ad hoc job", "-m raw -a true --hosts all"],
    ["a playbook", "-p hosts.yml"],
  ])("names the host that hangs in %s", async ([, job], { box, watch }) => {
    const script = `#!/bin/bash\n[[ \${@: -2:1} == mute.invalid ]] || exit 0\n${markBlocked(box)}\nsleep 3600\n`;
    const hosts = ["first", "mute", "last"].map((name) => `${name}.invalid`);
    box.write("job/inventory/hosts", hosts.join("\n"));
    box.writePlaybook([{ raw: "true" }], {}, "job/project/hosts.yml", { hosts: "all" });
    const worker = await startJob(box, job, { env: { ANSIBLE_SSH_EXECUTABLE: box.write("ssh", script, 0o755) } });
    const hasTwoAnswers = () => worker.output().split('"event": "runner_on_ok"').length === 3;
    await until("two answers", hasTwoAnswers, { context: worker.output });
    await untilBlocked(box, worker);
    const watchdog = await watch(STALL);
    expect(await watchdog.record("stall")).toMatchObject({
      reason: "worker_child",
      hosts: ["mute.invalid"],
      msg: expect.stringContaining("mute.invalid"),
    });
  });

  it("takes no argument of a plugin's own ssh for a host", async ({ box, watch }) => {
    const ssh = box.write("ssh", `#!/bin/sh\n${markBlocked(box)}\nsleep 3600\n`, 0o755);
    const task = { debug: { msg: `{{ lookup('pipe', 'exec ${ssh} box login s3cr3t now') }}` } };
    await untilBlocked(box, await startJob(box, [task]));
    const watchdog = await watch(STALL);
    expect((await watchdog.record("stall", ({ reason }) => reason === "worker_child")).hosts).toBeUndefined();
    expect(watchdog.output).not.toContain("s3cr3t");
  });
});
