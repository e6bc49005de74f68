import { describe, expect } from "vitest";
import { it } from "../support/fixtures.ts";
import { named, startOperator } from "../support/operator.ts";
import { command, onHosts, stalledAs } from "../support/stalls.ts";
import { signal } from "../support/wait.ts";
import { FEWER_SCANS } from "../support/watchdog.ts";

const SEEN_SOON = [...FEWER_SCANS, "--stall-after", "1s", "--log-level", "debug"];
const RESCUED = [{ block: [{ name: "Try", fail: { msg: "{{ 'x' * 50000 }}" } }], rescue: [{ debug: {} }] }];

const playing = (tasks, env) => (box, options) => box.reconcile(tasks, { ...options, env });
const failed = (cause, task, fields) => ({
  event: "run_failed",
  outcome: "failed",
  cause,
  task: { name: task },
  consecutiveFailures: 1,
  ...fields,
});
const SUCCESSFUL = { event: "run_ended", outcome: "successful" };

/** Starts each case, `[name, start, expected]`, for a resource of its own, and checks the record of its end. */
async function expectEnds(box, watchdog, table) {
  const check = async ([name, start, expected], index) => {
    const { job } = await start(box, named(`case-${index}`));
    const isItsEnd = (record) => record.job === job && /^run_(failed|ended)$/.test(record.event);
    expect(await watchdog.until(`the end of "${name}"`, () => watchdog.records.find(isItsEnd)), name).toMatchObject(
      expected,
    );
  };
  await Promise.all(table.map(check));
}

describe.concurrent("a run's outcome", () => {
  it("is the one that the operator sees, unless the run reached no host [versions]", async ({ box, watch }) => {
    const watchdog = await watch(SEEN_SOON);
    box.write("library/requeue_after", '#!/bin/sh\necho \'{"period": "1m"}\'\n', 0o755);
    const gone = `gone ansible_connection=ssh ansible_ssh_executable=${box.write("ssh", "#!/bin/sh\nexit 255\n", 0o755)}`;
    const ignored = [
      { fail: {}, ignore_errors: true },
      { fail: {}, loop: [1, 2], ignore_errors: true },
      { raw: "true" },
    ];
    const withNoOperator = async () => {
      await box.spawn(["ansible-runner", "run", box.mkdir("plain"), "-p", box.writePlaybook(RESCUED), "-i", "1"]);
      return { job: "1" };
    };
    await expectEnds(box, watchdog, [
      [
        "a rescue",
        playing(RESCUED),
        failed("rescued", "Try", { msg: expect.stringMatching(/operator ignores .?rescue/) }),
      ],
      ["a rescue where no operator runs it", withNoOperator, SUCCESSFUL],
      ["a failure after requeue_after", playing([{ requeue_after: { time: "1m" } }, { fail: {} }]), SUCCESSFUL],
      [
        "ignored failures, and one host of two unreachable",
        (box, options) => onHosts(box, ["here", gone], ignored, options),
        SUCCESSFUL,
      ],
      [
        "no host is reached",
        playing([{ debug: {} }, { name: "Deploy", ping: {} }], { ANSIBLE_REMOTE_TEMP: "/proc/home/remote" }),
        failed("unreachable", "Deploy", { msg: expect.stringContaining("does not retry") }),
      ],
    ]);
    await watchdog.reaches("reconciles_total", { outcome: "successful" }, 3);
    await watchdog.reaches("reconciles_total", { outcome: "failed" }, 2);
    expect((await command(box, "history")).stdout).toMatch(/successful +unreachable: gone$/m);
    expect((await command(box, "history", "AWX/prod/case-4", "--errors")).stdout).toMatch(/temporary directory/);
  });

  it("says which of its processes was killed, and in which task [versions, launch]", async ({ box, watch }) => {
    const watchdog = await watch(SEEN_SOON);
    const killing = (role) => async (box, options) => {
      const run = await box.reconcile([{ fail: {}, ignore_errors: true }, box.scenario("work_lock").task], options);
      const { processes } = await stalledAs(
        watchdog,
        "module_lock",
        ({ job, task }) => job === run.job && task.name === "Run work_lock",
      );
      signal(processes.find((process) => process.role === role).pid, "SIGKILL");
      return run;
    };
    const peakMemoryBytes = expect.toSatisfy((bytes) => bytes > 30e6 && bytes < 400e6);
    const killed = (cause, outcome = "failed") => failed(cause, "Run work_lock", { outcome, peakMemoryBytes });
    await expectEnds(box, watchdog, [
      ["its module", killing("module"), killed("process_killed")],
      ["its worker", killing("worker"), killed("worker_killed")],
      ["its playbook", killing("playbook"), killed("playbook_killed")],
      ["its runner", killing("runner"), killed("runner_killed", "interrupted")],
    ]);
    await watchdog.reaches("reconciles_total", { kind: "AWX", outcome: "interrupted" }, 1);
    // Nothing here says that memory ran out.
    expect(watchdog.output).not.toMatch(/oom_kill|\bOOM\b|out of memory/i);
    await watchdog.reaches("oom_kills_total", {}, 0);
  });
});

describe.concurrent("a resource that fails", () => {
  it("is counted at every retry, until a run succeeds", async ({ box, watch }) => {
    await startOperator(box, []);
    const watchdog = await watch();
    const tasks = [
      { name: "May fail", fail: {}, ignore_errors: true },
      { block: [{ name: "Read the admin secret", fail: {} }], always: [{ name: "Clean up", debug: {} }] },
    ];
    for (const failures of [1, 2]) {
      await (await box.reconcile(tasks)).ended();
      await watchdog.reaches("reconcile_consecutive_failures", { kind: "AWX", resource_name: "demo" }, failures);
    }
    const expected = {
      resource: { name: "demo" },
      consecutiveFailures: 2,
      task: { name: "Read the admin secret", action: "fail" },
      outcome: "failed",
    };
    expect(await watchdog.record("run_failed", (record) => record.consecutiveFailures === 2)).toMatchObject(expected);
    expect((await watchdog.status()).failing).toMatchObject([expected]);
    await watchdog.reaches("reconciles_total", { outcome: "failed" }, 2);
    const [{ task, cause }] = (await watchdog.status()).failing;
    expect(cause).toBeUndefined();
    await watchdog.reaches("reconcile_task_info", { resource_name: "demo", task_path: task.path }, 1);
    // Between its runs, ps has only the artifacts to go by.
    expect(JSON.parse((await command(box, "ps", "--json")).stdout).failing).toMatchObject([expected]);
    expect((await command(box, "ps")).stdout).toMatch(/AWX prod\/demo: FAILING.* 2 [\s\S]*Read the admin secret/);

    await (await box.reconcile([{ debug: {} }])).succeeds();
    await watchdog.reaches("reconcile_consecutive_failures", {}, undefined);
    expect((await watchdog.status()).failing).toEqual([]);
    await watchdog.reaches("reconcile_task_info", {}, undefined);
    expect(JSON.parse((await command(box, "ps", "--json")).stdout).failing).toEqual([]);
  });
});
