import { describe, expect } from "vitest";
import { it } from "../support/fixtures.ts";
import { ask, brokenRunner, command } from "../support/stalls.ts";
import { until } from "../support/wait.ts";

const DEMO = "AWX/prod/demo";
const SECRET = "c4n4ry-s3cr3t";

const historyOf = async (box, ...args) =>
  JSON.parse((await command(box, "history", DEMO, "--json", ...args)).stdout).resources[0];
const withPlay = (box, keywords) => box.reconcile([], { args: ["-p", box.writePlaybook([], {}, "own.yml", keywords)] });

describe.concurrent("a run that fails outside a task", () => {
  it.for([
    ["a role is missing [versions]", (box) => withPlay(box, { roles: ["absent"] }), /role .?absent.? was not found/],
    [
      "its home is read-only",
      (box) => box.reconcile([{ debug: {} }], { env: { ANSIBLE_LOCAL_TEMP: "/proc/home/tmp" } }),
      /Unable to create local directories/,
    ],
  ])("has the cause no_task when %s", async ([, start, error], { box, watch }) => {
    const watchdog = await watch();
    await (await start(box)).ended();
    expect(await watchdog.record("run_failed")).toMatchObject({
      cause: "no_task",
      msg: expect.stringContaining("no task ran"),
    });
    expect((await command(box, "history", DEMO, "--errors")).stdout).toMatch(error);
    for (const { stdout } of [await command(box, "history", DEMO), await ask(box, watchdog, "ps", DEMO)])
      expect(stdout + watchdog.output).not.toMatch(error);
  });

  it("does not have the cause no_task when a later play cannot start", async ({ box, watch }) => {
    const watchdog = await watch();
    const plays = [
      { hosts: "localhost", gather_facts: false, tasks: [{ debug: {} }] },
      { hosts: "{{ undefined_group }}" },
    ];
    await box.reconcile([], { args: ["-p", box.write("two.yml", JSON.stringify(plays))] });
    expect((await watchdog.record("run_failed")).cause).toBeUndefined();
    expect((await historyOf(box, "--errors")).runs[0].error).toContain("undefined_group");
  });

  it("has the cause unreachable when it reaches no host, and is said not to be retried [versions]", async ({
    box,
    watch,
  }) => {
    const watchdog = await watch();
    const tasks = [{ debug: {} }, { name: "Deploy", ping: {} }];
    await box.reconcile(tasks, { env: { ANSIBLE_REMOTE_TEMP: "/proc/home/remote" } });
    expect(await watchdog.record("run_failed")).toMatchObject({
      outcome: "failed",
      cause: "unreachable",
      task: { name: "Deploy" },
      msg: expect.stringContaining("does not retry"),
    });
    expect(await watchdog.value("reconciles_total", { outcome: "successful" })).toBe(0);
    expect((await historyOf(box, "--errors")).runs).toMatchObject([
      { outcome: "failed", cause: "unreachable", error: expect.stringMatching(/temporary directory/) },
    ]);
  });

  it("has the cause runner_killed when its runner raises an exception", async ({ box, watch }) => {
    const watchdog = await watch();
    const run = await box.reconcile([{ debug: {} }, { pause: { seconds: 3600 } }], { env: brokenRunner("crash") });
    expect(await run.ended()).toBe(1);
    expect(await watchdog.record("run_failed")).toMatchObject({ outcome: "interrupted", cause: "runner_killed" });
  });
});

describe.concurrent("history --errors", () => {
  it("bounds and escapes a task's message, which no other output holds", async ({ box, watch }) => {
    const watchdog = await watch();
    await box.reconcile([{ fail: { msg: `${SECRET} \u001b[2J\nsecond line {{ 'x' * 100000 }}` } }]);
    await watchdog.record("run_failed");
    const { stdout } = await command(box, "history", DEMO, "--errors");
    expect(stdout).toMatch(new RegExp(`\\| ${SECRET} \\\\x1b\\[2J\n  \\| second line x+\n  \\| \\[cut\\]`));
    expect(stdout.length).toBeLessThan(4000);
    const others = [["history", DEMO], ["history", "--json"], ["ps", DEMO], ["ps", "--json"], ["doctor"]];
    for (const args of others) expect((await ask(box, watchdog, ...args)).stdout).not.toContain(SECRET);
    expect(watchdog.output + (await watchdog.get("/metrics"))).not.toContain(SECRET);
  });

  it.for([
    ["a task", { fail: { msg: SECRET }, no_log: true }],
    ["a loop", { fail: { msg: "{{ item }}" }, loop: [SECRET], no_log: true }],
    ["one item of a loop", { fail: { msg: "{{ item }}" }, loop: ["open", SECRET], no_log: "{{ item != 'open' }}" }],
  ])("respects no_log on %s [versions]", async ([, task], { box }) => {
    await (await box.reconcile([task])).ended();
    const { stdout } = await command(box, "history", DEMO, "--errors");
    expect(stdout).toContain("hidden by no_log");
    expect(stdout).not.toContain(SECRET);
  });

  it("gives the messages of a loop's failed items, and none for a run that succeeded", async ({ box }) => {
    await (await box.reconcile([{ fail: { msg: "ignored" }, ignore_errors: true }])).succeeds();
    await (await box.reconcile([{ fail: { msg: "bad {{ item }}" }, when: "item > 1", loop: [1, 2] }])).ended();
    const errors = (await historyOf(box, "--errors")).runs.map(({ error }) => error);
    expect(errors).toEqual([undefined, expect.stringMatching(/^bad 2$/m)]);
  });

  it("gives the stderr of a failed command", async ({ box }) => {
    await (await box.reconcile([{ shell: "echo no such table >&2; exit 3" }])).ended();
    expect((await historyOf(box, "--errors")).runs[0].error).toMatch(/non-zero return code.*\nno such table$/is);
  });

  it("asks for a RESOURCE", async ({ box }) => {
    expect(await command(box, "history", "--errors")).toMatchObject({
      status: 2,
      stderr: expect.stringContaining("needs a RESOURCE"),
    });
  });
});

it("history has the live run, and counts a task that runs many times under many names", async ({ box }) => {
  const step = box.write("step.yml", '- name: "Namespace {{ item }}"\n  debug: {}\n');
  const last = box.scenario("work_lock");
  const run = await box.reconcile([{ include_tasks: step, with_sequence: "count=12" }, last.task]);
  await last.pid();
  const history = await until("the last task", async () => {
    const read = await historyOf(box);
    return read.slowestTasks.some(({ task }) => task.name === "Run work_lock") && read;
  });
  expect(history).toMatchObject({ runs: [{ job: run.job, outcome: "running" }], comparedJobs: [] });
  expect(history.slowestTasks.filter(({ executions }) => executions > 1)).toMatchObject([
    { task: { path: `${step}:1` }, runs: 1, executions: 12, hasOtherNames: true },
  ]);
  const { stdout } = await command(box, "history", DEMO);
  expect(stdout).toContain(`  1     12  ${step}:1, under several names`);
  expect(stdout).toMatch(/ 1 +1 +Run work_lock \(/);
});
