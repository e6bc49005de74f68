import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { it, release } from "../support/fixtures.ts";
import { reconcile } from "../support/modules.ts";
import { about, metricsText, named, startOperator, startOperatorWithMetrics } from "../support/operator.ts";
import { freePort } from "../support/ports.ts";
import { ask, command } from "../support/stalls.ts";
import { signal, until } from "../support/wait.ts";
import { isWarning } from "../support/watchdog.ts";

const warnings = (watchdog) => watchdog.records.filter(isWarning);
const pause = (name, kind) => ({ tasks: [{ name: "Pause", pause: { seconds: 3600 } }], ...named(name, kind) });

describe.concurrent("the operator", () => {
  it("is known before its first run, and each of its exits is recorded", async ({ box, watch }) => {
    const watchdog = await watch();
    expect(await watchdog.series("operator_up")).toEqual([]);
    for (const exits of [1, 2]) {
      const { pid } = await startOperator(box, []);
      await watchdog.reaches("operator_up", {}, 1);
      signal(pid, "SIGKILL");
      expect(await watchdog.record("operator_died", (record) => record.pid === pid)).toMatchObject({ runs: [] });
      await watchdog.reaches("operator_up", {}, 0);
      expect(watchdog.events("operator_died")).toHaveLength(exits);
    }
    for (const name of ["ps", "doctor"]) {
      const { stdout } = await ask(box, watchdog, name);
      expect(stdout).toMatch(/^Operator: DOWN for \d+s/);
      expect(stdout).not.toMatch(/No reconciles are running|shareProcessNamespace|runAsUser/);
    }
  });

  it("says that it is a standby, and then that it leads, with no warning", async ({ box, watch }) => {
    const env = { WATCH_NAMESPACE: "prod, test" };
    const operator = await startOperatorWithMetrics(box, [], { leader: false }, { env });
    const watchdog = await watch();
    await watchdog.reaches("operator_leader", {}, 0);
    // With no sidecar, ps reads the same metrics.
    for (const { stdout } of [await ask(box, watchdog, "ps"), await command(box, "ps")]) {
      expect(stdout).toMatch(
        /^Operator: up for \w+; STANDBY; watches prod, test\.\n.*kubectl -n NAMESPACE get lease awx-operator/s,
      );
      expect(stdout).not.toContain("No reconciles are running");
    }
    expect(await ask(box, watchdog, "ps", "AWX/prod/demo")).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("STANDBY"),
    });
    operator.serve({ names: [] });
    await watchdog.reaches("operator_leader", {}, 1);
    const { stdout } = await ask(box, watchdog, "doctor");
    expect(stdout).toMatch(/^Operator: up for \w+; leader; watches prod, test; knows 0 resources/);
    expect(stdout).toContain("ok    the operator's own metrics can be read");
    expect(warnings(watchdog)).toEqual([]);
  });

  it("costs only that knowledge if its reply is slow, huge, cut short, another server's or a refusal", async ({
    box,
    watch,
  }) => {
    const watchdog = await watch();
    // A run that reaches no host counts as failing with no retry, which the stand-in would not give.
    const env = { ANSIBLE_REMOTE_TEMP: "/proc/home/remote" };
    const operator = await startOperatorWithMetrics(box, [{ tasks: [{ ping: {} }] }], { names: ["demo"] }, { env });
    await watchdog.reaches("reconcile_consecutive_failures", {}, 1);
    for (const [reply, cause] of [
      ["slow", "ETIMEDOUT"],
      ["endless", "over 4 MiB"],
      [metricsText({ names: ["demo"] }).slice(0, -30), "malformed"],
      ["<html>\u001b[2J</html>\n", "malformed"],
      ["403", "--operator-metrics to https://127.0.0.1:"],
    ]) {
      operator.serve({ names: ["demo"] });
      await watchdog.reaches("operator_leader", {}, 1);
      operator.serve(reply);
      if (reply === "slow") await (await box.reconcile(box.scenario("hang_del").tasks, named("hung"))).succeeds();
      await watchdog.reaches("operator_leader", {}, undefined);
      const doctor = await ask(box, watchdog, "doctor");
      expect(doctor).toMatchObject({ status: 0, stdout: expect.stringContaining(cause) });
      expect(doctor.stdout).toMatch(/^note .*metrics cannot be read.*standby/m);
      await watchdog.reaches("operator_up", {}, 1);
      await watchdog.reaches("reconcile_consecutive_failures", {}, 1);
    }
  });

  it("is read over TLS with no credentials, and not at all if that is off or needs a token", async ({ box, watch }) => {
    const pem = box.path("server.pem");
    const options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=operator".split(" ");
    execFileSync("openssl", [...options, "-keyout", pem, "-out", pem], { stdio: "ignore" });
    const secure = (...more) => ({ args: ["--metrics-secure", ...more], env: { CERTIFICATE: pem } });
    const closed = await startOperatorWithMetrics(box, [], {}, secure("--metrics-require-rbac"));
    const [auto, off] = [await watch(), await watch(["--operator-metrics", "off"])];
    await until("the advice", async () => (await ask(box, auto, "doctor")).stdout.includes(`:${closed.port}/metrics`));
    expect((await ask(box, off, "doctor")).stdout).toContain("--operator-metrics is off");
    signal(closed.pid, "SIGKILL");
    const open = await startOperatorWithMetrics(box, [], {}, secure());
    await auto.reaches("operator_leader", {}, 1);
    expect(await off.series("operator_leader")).toEqual([]);
    expect(closed.output()).not.toContain("request with");
    expect(new Set(open.output().match(/request with .*/g))).toEqual(new Set(["request with None"]));
  });

  it("is never asked on a port that another process holds", async ({ box, watch }) => {
    const other = await box.spawn(
      ["python3", "-u", "-m", "http.server", "--bind", "127.0.0.1", await freePort()].map(String),
    );
    const [, port] = await until("the port", () => /port (\d+)/.exec(other.output()));
    await startOperator(box, [], { args: [`--metrics-addr=127.0.0.1:${port}`] });
    const watchdog = await watch();
    await until("doctor", async () => (await ask(box, watchdog, "doctor")).stdout.includes("does not listen"));
    expect(other.output()).not.toContain("GET");
  });
});

describe.concurrent("the operator's container", () => {
  it("has the slots that its variables, its flag or its CPUs give each Kind", async ({ box, watch }) => {
    const watchdog = await watch();
    const env = { MAX_CONCURRENT_RECONCILES_AWX_AWX_ANSIBLE_COM: "7", WORKER_AWXBACKUP_AWX_ANSIBLE_COM: "3" };
    const kinds = ["AWX", "AWXBackup", "AWXRestore"].map((kind) => pause("demo", kind));
    await startOperator(box, kinds, { env, args: ["--max-concurrent-reconciles=5"] });
    const [, cpu] = /^Cpus_allowed_list:\s+(\d+)/m.exec(readFileSync("/proc/self/status", "utf8"));
    await startOperator(box, [pause("demo", "Pinned")], { prefix: ["taskset", "-c", cpu] });
    for (const [kind, slots] of Object.entries({ AWX: 7, AWXBackup: 3, AWXRestore: 5, Pinned: 1 })) {
      await watchdog.reaches("reconcile_slots", { group: "awx.ansible.com", kind }, slots);
    }
  });

  it("has its turbo servers and ssh masters counted, and shown with their memory", async ({ box, watch }) => {
    const watchdog = await watch();
    const idle = "import time; time.sleep(3600)";
    const server = box.write("cloud/common/plugins/module_utils/turbo/server.py", `pages = b"x" * 50 * 2**20\n${idle}`);
    const helpers = [
      await box.spawn(["python3", server, "--fork"]),
      await box.spawn(["python3", server, "--fork"]),
      await box.spawn(["bash", "-c", 'exec -a "ssh: /tmp/socket [mux]" sleep 3600']),
    ];
    // Neither a playbook's resource tracker nor any other server piles up.
    await box.spawn(["python3", "-c", `from multiprocessing.resource_tracker import main;${idle}`]);
    await box.spawn(["python3", box.write("server.py", idle)]);
    await watchdog.reaches("helper_processes", {}, 3);
    await until("ps to show them", async () =>
      /2 turbo servers.* 1[0-3]\d MiB/.test((await command(box, "ps")).stdout),
    );
    await watchdog.reaches("helper_processes", {}, 3);
    for (const { pid } of helpers) signal(pid, "SIGKILL");
    await watchdog.reaches("helper_processes", {}, 0);
  });

  it("has its zombies counted until they are reaped", async ({ box, watch }) => {
    const watchdog = await watch();
    const script = "import os, time\nfor _ in range(3):\n  if os.fork() == 0: os._exit(0)\ntime.sleep(3600)";
    const parent = await box.spawn(["python3", "-c", script]);
    await watchdog.reaches("zombie_processes", {}, 3);
    signal(parent.pid, "SIGKILL");
    await watchdog.reaches("zombie_processes", {}, 0);
  });

  it("has what outlives its worker counted as an orphan, but not an async job", async ({ box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("work_lock");
    const run = await box.playbook([box.scenario("work_lock", { async: 120, poll: 0 }).task, module.task]);
    await module.pid();
    await watchdog.reaches("modules", { state: "working" }, 2);
    await watchdog.reaches("orphan_processes", {}, 0);
    signal((await watchdog.status()).runs[0].processes.find((process) => process.role === "worker").pid, "SIGKILL");
    await run.ended();
    await watchdog.reaches("orphan_processes", {}, 1);
  });
});

describe.concurrent("a resource with no run", () => {
  it("is named once when it waits, with the run that holds the slot", async ({ box, watch }) => {
    const busy = { names: ["slow"], slots: 1, busy: 1, queued: 1 };
    const operator = await startOperatorWithMetrics(box, [pause("slow")], busy);
    const watchdog = await watch(["--stall-after", "4s"]);
    await watchdog.record("stall");
    // The queue holds only the running resource, which has changed since its run began.
    await watchdog.reaches("reconciles_waiting", { kind: "AWX" }, 0);
    await watchdog.reaches("operator_errors_total", { kind: "AWX" }, 0);
    operator.serve({ ...busy, names: ["slow", "new"] });
    await watchdog.reaches("reconciles_waiting", { kind: "AWX" }, 1);
    expect(await watchdog.record("resource_waiting", about("new"))).toMatchObject({
      level: "warn",
      allSlotsBusy: true,
    });
    for (const { status, stdout } of [
      await ask(box, watchdog, "ps", "awx/prod/new"),
      await command(box, "ps", "AWX/prod/new"),
    ]) {
      expect([status, stdout]).toEqual([
        0,
        expect.stringMatching(/AWX prod\/new: WAITING.*held {2}by AWX prod\/slow/s),
      ]);
      expect(stdout).toMatch(/^Operator: .*knows 2 resources; slots in use: AWX 1 of 1/);
    }

    await (await box.reconcile([{ debug: {} }], named("new"))).succeeds();
    operator.serve({ names: ["slow", "new"], slots: 2, busy: 1, queued: 1 });
    await watchdog.reaches("reconciles_waiting", {}, 0);
    await watchdog.reaches("reconciles_total", {}, 1);
    expect((await ask(box, watchdog, "ps", "AWX/prod/new")).stdout).toMatch(/new: at rest\n.*last run .* succeeded/);
    expect(watchdog.events("resource_waiting").filter(about("new"))).toHaveLength(1);
  });

  it("is at rest, and does not wait, if its run came before the sidecar", async ({ box, watch }) => {
    const operator = await startOperatorWithMetrics(box, [], { names: ["demo"] });
    await (await box.reconcile([{ debug: {} }])).succeeds();
    const watchdog = await watch(["--stall-after", "1s"]);
    await watchdog.until("three readings", () => operator.output().split("request with").length > 3);
    expect((await ask(box, watchdog, "ps", "AWX/prod/demo")).stdout).toContain("AWX prod/demo: at rest");
    expect(warnings(watchdog)).toEqual([]);
  });

  it("cannot be named while the metrics are closed, but the busy slots are", async ({ box, watch }) => {
    await startOperator(box, [pause("slow")], { args: ["--max-concurrent-reconciles=1"] });
    const watchdog = await watch();
    await watchdog.reaches("reconcile_slots", {}, 1);
    const full = /AWX: every slot is busy \(1 of 1\), for at least \d+s; whether a resource waits is not known/;
    expect((await ask(box, watchdog, "ps")).stdout).toMatch(full);
    expect(await ask(box, watchdog, "ps", "AWX/prod/new")).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(full),
    });
    expect(await watchdog.series("reconciles_waiting")).toEqual([]);
  });
});

it.concurrent("a resource that is being deleted is shown so in its stall and in its failure", async ({
  box,
  watch,
}) => {
  const watchdog = await watch(["--stall-after", "1s"]);
  for (const [name, deletionTimestamp] of [["going", "2026-01-01T00:00:00Z"], ["staying"]]) {
    const variables = { _awx_ansible_com_awx: { metadata: { name, deletionTimestamp } } };
    box.write(`tmp/ansible-operator/runner/${named(name).resource}/env/extravars`, JSON.stringify(variables));
    const { pid } = await reconcile(box, "work_cut", {}, named(name));
    const ps = async () => (await ask(box, watchdog, "ps", `AWX/prod/${name}`)).stdout;
    const stall = await watchdog.record("stall", (record) => about(name)(record) && record.task);
    const signs = [stall.msg, await ps()].map((text) => text.includes("being deleted"));
    release(pid);
    const failure = await watchdog.record("run_failed", about(name));
    signs.push(failure.finalizer === true, /delet/.test(failure.msg), /finalizer/.test(await ps()));
    expect(signs).toEqual(Array(5).fill(name === "going"));
  }
});

describe.concurrent("a resource", () => {
  it("is looping after ten runs back to back, until it rests", async ({ box, watch }) => {
    const watchdog = await watch();
    const inRun = (number) => `lookup('env', 'AWX_ISOLATED_DATA_DIR') is search('${number}$')`;
    const last = box.scenario("work_lock", { when: inRun(10) });
    const tasks = [
      { name: "Stamp the time", debug: {}, changed_when: true },
      { name: "Changes once", debug: {}, changed_when: inRun(3) },
      last.task,
    ];
    await startOperator(box, [{ tasks, times: 11 }]);
    // The eleventh run waits.
    const pid = await last.pid(240_000);
    const expected = {
      resource: { name: "demo" },
      runs: 10,
      changedTasks: [{ name: "Stamp the time", action: "debug" }],
    };
    const looping = await watchdog.record("looping");
    expect(looping).toMatchObject(expected);
    await watchdog.reaches("reconcile_back_to_back_runs", { resource_name: "demo" }, 10);
    await watchdog.reaches("reconcile_task_info", { task_path: looping.changedTasks[0].path }, 1);
    expect(JSON.parse((await command(box, "ps", "--json")).stdout).looping).toMatchObject([expected]);
    expect((await command(box, "ps")).stdout).toMatch(/AWX prod\/demo: LOOPING[\s\S]*Stamp the time/);

    release(pid);
    await watchdog.reaches("reconcile_back_to_back_runs", {}, undefined);
    await watchdog.reaches("reconcile_task_info", {}, undefined);
    expect(watchdog.events("looping")).toHaveLength(1);
  });
});
