import { cpSync, writeFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { WITH_FAULTS } from "../support/faults.ts";
import { expectLeftAlone, expectSeen, it, release } from "../support/fixtures.ts";
import { expectCured, payloadsIn, reconcile, start, startAll } from "../support/modules.ts";
import { named } from "../support/operator.ts";
import { REPO } from "../support/sandbox.ts";
import { ask, command, refusal } from "../support/stalls.ts";
import { isRunning, readIfThere, until } from "../support/wait.ts";
import { CLI, execute, GRACE_MS } from "../support/watchdog.ts";

// Evidence that is missing, late or misleading must never permit a signal, nor block a cure for good.

const DEMO = "AWX/prod/demo";

const NO_SIDECAR = ["--listen", "127.0.0.1:0"];

const SHORT_RESTLESS = ["--restless-grace-period", `${2 * GRACE_MS}ms`];

function workerOf(pid) {
  const parent = Number(/\) . (\d+)/.exec(readIfThere(`/proc/${pid}/stat`))[1]);
  return readIfThere(`/proc/${parent}/cmdline`).includes("ansible-playbook") ? parent : workerOf(parent);
}

/** Moves all that the sandbox starts from now on into a network of its own. Returns how to enter that network. */
async function ownNetwork(box) {
  const script = "ip link set lo up && echo ready && exec sleep 3600";
  const unshare = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", script];
  const holder = await box.spawn(unshare, { PATH: `${process.env.PATH}:/usr/sbin:/sbin` });
  await until("a network namespace", () => holder.output() || holder.exit !== undefined);
  expect(holder.output(), "this test needs iproute2, util-linux and user namespaces").toBe("ready\n");
  box.enter = (argv) => ["nsenter", `--target=${holder.pid}`, "--user", "--net", "--preserve-credentials", ...argv];
  return box.enter;
}

describe.concurrent("the commands", () => {
  it("cure and abort refuse while a sidecar does not answer, unless forced", async ({ box, watch }) => {
    const watchdog = await watch(["--dry-run"]);
    const { run, pid } = await reconcile(box, "hang_thread");
    await watchdog.record("hang");
    watchdog.child.kill("SIGSTOP");
    const answers = ["cure", "abort"].map((name) => ask(box, watchdog, name, DEMO, "--stall-after", "1s"));
    const refused = refusal(/sidecar.*not known whether dry run is on.*--force/);
    expect(await Promise.all(answers)).toEqual([refused, refused]);
    expect(isRunning(pid)).toBe(true);
    expect(await ask(box, watchdog, "cure", DEMO, "--force")).toMatchObject({ status: 0 });
    await run.succeeds();
  });

  it("abort ends another program's dist/cli.js, and a copy of the command still tells the sidecar", async ({
    box,
    watch,
  }) => {
    const watchdog = await watch();
    // The end of the runner hangs up the run's terminal, which would end most programs anyway.
    const program = `process.on("SIGHUP", () => {});
      require("fs").writeFileSync(process.argv[2], String(process.pid));
      setInterval(() => {}, 1000);`;
    const argv = [process.execPath, box.write("tool/dist/cli.js", program), box.path("tool/pid")];
    await box.reconcile([{ command: { argv } }]);
    const pid = await until("the program to start", () => Number(readIfThere(box.path("tool/pid"))));
    await watchdog.until("the run", async () => (await watchdog.status()).runs.length > 0);
    cpSync(CLI, box.path("copy/dist/cli.js"));
    box.write("copy/package.json", '{ "type": "module" }');
    const flags = ["--force", "--root-pid", String(box.operator.pid), "--listen", new URL(watchdog.url).host];
    const answer = await execute([process.execPath, box.path("copy/dist/cli.js"), "abort", DEMO, ...flags]);
    expect([answer.status, isRunning(pid)]).toEqual([0, false]);
    expect(await watchdog.record("abort")).toMatchObject({ by: "command" });
  });

  it("abort leaves the payload directory of another run's module that it cannot read", async ({ box }) => {
    const { pid, module } = await reconcile(box, "work_fork_exits");
    release(pid);
    await module.next();
    const other = await reconcile(box, "work_lock", {}, named("other"));
    const FAULTS = box.write("faults.json", JSON.stringify({ read: { code: "EIO", path: `^/proc/${other.pid}/` } }));
    const flags = ["--force", "--stacks", "off", "--root-pid", String(box.operator.pid), ...NO_SIDECAR];
    await execute([...WITH_FAULTS, "abort", DEMO, ...flags], { FAULTS });
    expect(payloadsIn(box.tmp)).toHaveLength(1);
    expect((await command(box, "abort", DEMO, ...flags)).status).toBe(0);
    expect(payloadsIn(box.tmp)).toHaveLength(1);
  });
});

describe.concurrent("the sidecar", () => {
  it("cures a module beside its forkserver, but not while the pool works [versions]", async ({ box, watchWith }) => {
    const watchdog = await watchWith("on", SHORT_RESTLESS);
    const { run, cases } = await startAll(box, [
      ["a closed pool", "hang_after_pool", { record: { kind: "still", forks: 0 } }],
      ["an idle pool", "hang_forkserver_pool", { record: { pending: "forks", forks: 1 } }],
      ["a pool at work", "late_forkserver_job"],
    ]);
    const [closed, idle, working] = cases;
    await expectLeftAlone(watchdog, { pid: working.pid, state: "finished", reason: /reads or writes/ });
    writeFileSync(`${working.module.mark}.stop`, "");
    await expectCured(watchdog, run, [closed, idle]);
    expect(working.module.done()).toBe(true);
  });

  it("cures a hung module whose worker a task's timeout has ended, and spares a working one", async ({
    box,
    watchBoth,
  }) => {
    const dryRun = box.write("switch", "on");
    const watchdogs = await watchBoth(["--dry-run-file", dryRun]);
    const { run, cases } = await startAll(box, [
      ["hung", "hang_thread", {}, { timeout: 3600 }],
      ["working", "work_lock", {}, { timeout: 3600 }],
    ]);
    const [hung, working] = cases;
    await expectSeen(watchdogs, working.pid);
    await Promise.all(watchdogs.map((watchdog) => watchdog.record("hang", ({ pid }) => pid === hung.pid)));
    // Ansible's timeout is an alarm in the worker, so this makes the time run out now.
    for (const { pid } of cases) process.kill(workerOf(pid), "SIGALRM");
    expect([await run.ended(), isRunning(hung.pid)]).toEqual([2, true]);
    expect(run.output()).toMatch(/expected time frame|timed out/i);
    for (const watchdog of watchdogs) {
      await watchdog.scansFor(GRACE_MS);
      expect(await watchdog.modules()).toContainEqual(expect.objectContaining({ pid: hung.pid, state: "hung" }));
    }
    box.write("switch", "off");
    await until("the hung module to end", () => !isRunning(hung.pid));
    await expectLeftAlone(watchdogs, { pid: working.pid, state: "working" });
  });

  it("cures a module with a connection among 34,000 sockets, and so does cure", async ({ box, watch }) => {
    const enter = await ownNetwork(box);
    const sockets = await box.spawn(["python3", `${REPO}test/fixtures/many_sockets.py`]);
    const peer = String(await until("the sockets", () => Number(sockets.output()), { context: sockets.output }));
    const first = await reconcile(box, "hang_connected", { peer });
    await until("the module to finish", () => payloadsIn(box.tmp).length === 0);
    const argv = [process.execPath, CLI, "cure", DEMO, "--root-pid", String(box.operator.pid), ...NO_SIDECAR];
    expect(await execute(enter(argv))).toMatchObject({ status: 0, stderr: "" });
    await first.run.succeeds();

    // This module keeps waking, so it counts as idle only if ss has measured its connection.
    const watchdog = await watch(SHORT_RESTLESS, { command: enter([process.execPath, CLI]) });
    // The test cannot reach a sidecar in another network, and so has only its log.
    watchdog.url = undefined;
    const second = await start(box, "hang_keepalive", { peer });
    await second.run.succeeds();
    expect(await watchdog.record("hang")).toMatchObject({ pid: second.pid, kind: "restless" });
  });
});
