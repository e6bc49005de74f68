import { readFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { it } from "../support/fixtures.ts";
import { REPO } from "../support/sandbox.ts";
import { STALLS } from "../support/stalls.ts";
import { isRunning, sleep, until } from "../support/wait.ts";
import { cli } from "../support/watchdog.ts";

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
  const ps = (box, ...args) => cli(["ps", "--root-pid", String(box.operator.pid), ...args]);

  it("says so when there are no reconciles", async ({ box }) => {
    expect(await ps(box)).toEqual({
      status: 0,
      stdout: expect.stringMatching(/^Operator: no .*\n\nNo reconciles are running\.\n\nNo sidecar answered.*\n$/),
      stderr: "",
    });
  });

  it("shows the resource, task, reason, next step and tree of a stalled run", async ({ box }) => {
    const run = await STALLS.module_child(box);
    const text = await until("the stall", async () => {
      const { stdout } = await ps(box, "--stall-after", "1s");
      return stdout.includes("module_child") && stdout.includes("where ") && stdout;
    });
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
      └ N module scenario: running; its stack shows that its code has not ended
        └ N sleep

N reconcile, N stalled.
`);
  });

  it("calls a hung module finished and idle now, and leaves it running", async ({ box }) => {
    const module = box.scenario("hang_del");
    await box.reconcile(module.tasks);
    const pid = await module.pid();
    const view = await until("the verdict", async () => {
      const [view] = JSON.parse((await ps(box, "--json")).stdout).runs[0].modules;
      return view.state !== "working" && view;
    });
    expect(view).toMatchObject({ pid, state: "exiting", reason: "finished and idle now", phase: "finalization" });
    expect((await ps(box, "--grace-period", "1ms")).status).toBe(0);
    await sleep(200);
    expect(isRunning(pid)).toBe(true);
  });
});

describe.concurrent("doctor", () => {
  it("passes where it can see, read and signal", async ({ box }) => {
    const result = await cli(["doctor", "--root-pid", String(box.operator.pid)]);
    expect(result).toMatchObject({
      status: 0,
      stdout: expect.stringContaining("ok    their processes can be signalled"),
    });
  });
});
