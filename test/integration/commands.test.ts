import { readFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { LOST_WITHOUT } from "../../src/report/messages/abilities.ts";
import { it } from "../support/fixtures.ts";
import { REPO } from "../support/sandbox.ts";
import { ask, command, everyView, STALLS, stalledAs } from "../support/stalls.ts";
import { until } from "../support/wait.ts";
import { cli } from "../support/watchdog.ts";

const STALL = ["--stall-after", "1s"];

describe.concurrent("the command line", () => {
  it("prints its help and version", async () => {
    const { version } = JSON.parse(readFileSync(`${REPO}package.json`, "utf8"));
    expect(await cli(["--version"])).toEqual({ status: 0, stdout: `${version}\n`, stderr: "" });
    expect(await cli(["ps", "--help"])).toMatchObject({ status: 0, stdout: expect.stringContaining("--grace-period") });
    expect((await cli(["history", "--help"])).stdout).toMatch(/^(?!.*--abort-after).*--json/s);
    expect((await cli(["help", "run"])).stdout).toContain("--abort-after");
  });

  it.for([
    [["--interval", "10ms"], {}, /--interval: "10ms" .* 50ms to 1h/],
    [[], { ANSIBLE_WATCHDOG_GRACE_PERIOD: "soon" }, /--grace-period \(from ANSIBLE_WATCHDOG_GRACE_PERIOD\): "soon"/],
    [["--abort-reason", "lock\u001b[2J"], {}, /"lock\\x1b\[2J" .* worker_lock/],
    [["--root-pid", "9999999"], {}, /--root-pid: "9999999" .* running process/],
    [["--grace"], {}, /unknown option '--grace'/],
    [["--listen"], {}, /--listen .*missing/],
    [["abort"], {}, /needs a RESOURCE/],
    [["cure"], {}, /needs a RESOURCE/],
    [["history", "--errors"], {}, /needs a RESOURCE/],
    [["status"], {}, /unknown command "status".* run, ps, .*doctor/],
  ])("refuses %j in one line", async ([args, env, message]) => {
    const result = await cli(args, env);
    expect(result).toMatchObject({ status: 2, stdout: "", stderr: expect.stringMatching(message) });
    expect(result.stderr.trimEnd()).not.toContain("\n");
  });

  it.for(["SIGTERM", "SIGINT"])("exits 0 after %s", async (signal, { watch }) => {
    expect(await (await watch()).stop(signal)).toBe(0);
  });

  it("exits 1 if it cannot listen", async ({ box, watch }) => {
    const taken = new URL((await watch()).url).host;
    expect(await cli(["--listen", taken, "--root-pid", String(box.operator.pid)])).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/^ansible-watchdog: cannot listen on 127.* in use .*--listen\n$/),
    });
  });

  it("warns of an unknown variable, but not of those that Kubernetes sets for a Service", async ({ watch }) => {
    const names = ["GRACE", "PORT", "PORT_9742_TCP_ADDR", "SERVICE_HOST", "METRICS_SERVICE_PORT_HTTP"];
    const watchdog = await watch([], {
      env: Object.fromEntries(names.map((name) => [`ANSIBLE_WATCHDOG_${name}`, "x"])),
    });
    await watchdog.get("/healthz");
    await watchdog.record("unknown_variable");
    expect(watchdog.events("unknown_variable")).toMatchObject([{ variable: "ANSIBLE_WATCHDOG_GRACE" }]);
  });
});

describe.concurrent("ps", () => {
  it("says so when there are no reconciles", async ({ box }) => {
    expect(await command(box, "ps")).toEqual({
      status: 0,
      stdout: expect.stringMatching(/^Operator: no .*\n\nNo reconciles are running\.\n\nNo sidecar answered.*\n$/),
      stderr: "",
    });
  });

  it("shows the resource, task, reason, next step and tree of a stalled run", async ({ box }) => {
    const run = await STALLS.module_child(box);
    const look = async () => (await command(box, "ps", ...STALL)).stdout;
    await until("the stall", async () => /where .*\n.*why .*waits for its child/.test(await look()));
    // ps reads a module's stack for its verdict only if the run was stalled when ps began.
    const text = await look();
    const block = text.replace(/^Operator: up for .*\n\n/, "").replace(/\nNo sidecar answered.*\n$/, "");
    const general = block.replace(run.playbook, "PLAYBOOK").replace("/legacy/", "/modules/");
    expect(
      general.replace(/\d+(\.\d+)?/g, "N").replace(/^.*(helper|python\S*)\n/m, ""),
    ).toBe(`AWX prod/demo: STALLED, no progress for Ns (module_child)
  note  changes to the resource, and its deletion, wait for this run
  task  Run work_child (scenario)
        PLAYBOOK:N
  where work_child (ansible/modules/scenario.py:N)
  why   module scenario (pid N) waits for its child sleep (pid N)
  next  Check what that program waits for. Ending the program fails the task.
  abort ansible-watchdog abort AWX/prod/demo
        The operator then starts again from the first task, so the playbook must be safe to repeat.
  run   job N, running for Ns, N MiB, N cores
  N runner
  └ N playbook
    └ N worker
      └ N module scenario: running; it has written no result
        └ N sleep

N reconcile, N stalled.
`);
  });
});

describe.concurrent("doctor", () => {
  it("passes with no note on a platform that has every ability, as the sidecar's gauges do", async ({ box, watch }) => {
    const watchdog = await watch();
    const { status, stdout } = await command(box, "doctor");
    expect([status, stdout]).toEqual([0, expect.stringContaining("ok    their processes can be signalled")]);
    expect(stdout).toMatch(/^ok .*stack/m);
    expect(stdout).not.toMatch(/^note /m);
    await watchdog.scansFor(3000);
    for (const gauge of ["can_inspect", ...Object.keys(LOST_WITHOUT)]) await watchdog.reaches(gauge, {}, 1);
    expect(watchdog.records.map(({ event }) => event)).toEqual(["started"]);
  });
});

describe.concurrent("the sidecar records", () => {
  it("an abort by hand, which goes by the sidecar's --stall-after and dry run", async ({ box, watch }) => {
    const file = box.write("switch", "on");
    const watchdog = await watch([...STALL, "--dry-run-file", file]);
    const run = await STALLS.worker_lock(box);
    await stalledAs(watchdog, "worker_lock");
    expect(await ask(box, watchdog, "abort", "AWX/prod/demo")).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("dry run is on"),
    });
    expect(watchdog.events("abort")).toEqual([]);
    box.write("switch", "off");
    expect(await ask(box, watchdog, "abort", "AWX/prod/demo")).toMatchObject({ status: 0 });
    const failure = await watchdog.record("run_failed");
    expect([failure.outcome, failure.cause, failure.task.name]).toEqual(["aborted", undefined, "Deadlock"]);
    expect(watchdog.events("abort")).toMatchObject([{ by: "command", job: run.job, reason: "worker_lock" }]);
    await watchdog.record("abort_outcome");
    expect(watchdog.events("abort_outcome")).toMatchObject([{ outcome: "aborted" }]);
    await watchdog.reaches("aborts_total", {}, 1);
    await watchdog.reaches("reconciles_total", { outcome: "aborted" }, 1);
  });

  it("a cure by hand as one hang and one kill", async ({ box, watch }) => {
    const watchdog = await watch(["--exclude-module", "scenario"]);
    const run = await box.reconcile(box.scenario("hang_del").tasks);
    await watchdog.record("hang_outcome");
    expect(await ask(box, watchdog, "cure", "AWX/prod/demo")).toMatchObject({ status: 0 });
    await run.succeeds();
    await watchdog.reaches("kills_total", {}, 1);
    await watchdog.record("hang_outcome", ({ outcome }) => outcome === "killed");
    expect(watchdog.events("hang")).toMatchObject([
      { by: "sidecar", action: "excluded" },
      { by: "command", action: "kill", repeated: true, task: { name: "Run hang_del" } },
    ]);
    expect(watchdog.events("hang_outcome").map(({ outcome }) => outcome)).toEqual(["excluded", "killed"]);
    await watchdog.reaches("hangs_total", {}, 1);
  });
});

const CANARY = "c4n4ry-s3cr3t";

describe.concurrent("a secret", () => {
  it("reaches no log, metric or command's output", async ({ box, watch }) => {
    const args = ["--log-level", "trace", "--stall-after", "1s"];
    const watchdog = await watch(args, { env: { ANSIBLE_WATCHDOG_TOKEN: CANARY } });
    const keywords = { token: "{{ password }}", environment: { TMPDIR: box.mkdir(CANARY), PASSWORD: CANARY } };
    box.write("tmp/ansible-operator/runner/v1/Secret/prod/demo/env/extravars", JSON.stringify({ password: CANARY }));
    const run = await box.reconcile(
      [
        { culprit: { mode: "thread", password: "{{ password }}" }, environment: keywords.environment },
        { command: { argv: ["python3", "-c", "import time; time.sleep(3600)", CANARY] }, ignore_errors: true },
        { debug: { msg: { task: CANARY, task_path: CANARY, event: "playbook_on_task_start" } } },
        box.scenario("hang_failed", keywords).task,
      ],
      {
        resource: "v1/Secret/prod/demo",
        env: { PASSWORD: CANARY, ANSIBLE_DISPLAY_ARGS_TO_STDOUT: "true" },
        args: ["-vvv", `--cmdline=-e other=${CANARY}`],
      },
    );
    const { program } = await watchdog.record("stall", (record) => record.reason === "module_child");
    let seen = await everyView(box, watchdog);
    process.kill(program.pid, "SIGKILL");
    await watchdog.record("run_failed");
    seen += await everyView(box, watchdog);
    const history = await command(box, "history", "Secret/prod/demo");
    expect(history.status).toBe(0);
    seen += history.stdout;

    expect(run.output()).toContain(`failed on purpose ${CANARY}`);
    expect(watchdog.events("hang")).toHaveLength(2);
    expect(seen).toContain("Run hang_failed");
    expect(seen).toContain("watch_pods (");
    expect(seen).not.toContain(CANARY);
  });
});
