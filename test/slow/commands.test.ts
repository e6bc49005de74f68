import { symlinkSync } from "node:fs";
import { describe, expect } from "vitest";
import { it } from "../support/fixtures.ts";
import { startOperator } from "../support/operator.ts";
import { ask, brokenRunner, command, stalledAs } from "../support/stalls.ts";
import { isRunning, readIfThere, until } from "../support/wait.ts";

const STALL = ["--stall-after", "1s"];
const DEMO = "AWX/prod/demo";

const CANARY = "c4n4ry-s3cr3t";
const historyOf = async (box, ...args) =>
  JSON.parse((await command(box, "history", DEMO, "--json", ...args)).stdout).resources[0];

const withPlay = (box, keywords) => box.reconcile([], { args: ["-p", box.writePlaybook([], {}, "own.yml", keywords)] });

describe.concurrent("ps", () => {
  it("shows the stack of a run that is not stalled, from the sidecar", async ({ box, watchWith }) => {
    const watchdog = await watchWith("on");
    const module = box.scenario("work_lock");
    await box.reconcile(module.tasks);
    await module.pid();
    await until("the stack", async () =>
      /stack of main/.test((await ask(box, watchdog, "ps", "AWX/prod/demo")).stdout),
    );
  });
});

describe.concurrent("the sidecar records", () => {
  it("a forced end of a working module, and does not count it as a cure", async ({ box, watch }) => {
    const watchdog = await watch();
    const module = box.scenario("work_lock");
    await box.reconcile(module.tasks);
    await module.pid();
    expect(await ask(box, watchdog, "cure", "AWX/prod/demo", "--force")).toMatchObject({ status: 0 });
    expect(await watchdog.record("hang_outcome")).toMatchObject({ by: "command", forced: true, outcome: "killed" });
    expect(watchdog.output).not.toMatch(/keeps its result|has written its result/);
    expect([await watchdog.value("kills_total"), await watchdog.value("hangs_total")]).toEqual([0, undefined]);
  });

  it("no announcement but a command's, and ends nothing for any", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    const module = box.scenario("work_lock");
    const run = await box.reconcile(module.tasks);
    await stalledAs(watchdog, "module_lock");
    const post = async (body) => {
      const options = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
      return (await fetch(`${watchdog.url}/announcements`, options)).status;
    };
    const abort = { command: "abort", runPid: run.pid };
    const ownPid = { command: "--listen", pid: watchdog.child.pid, modules: [{ pid: await module.pid() }] };
    for (const body of [null, [], abort, { ...abort, pid: process.pid }, ownPid]) {
      expect(await post(body)).toBe(403);
    }
    expect(watchdog.events("abort")).toEqual([]);

    // As if the command had been interrupted just after its announcement.
    const { pid } = await box.spawn([
      process.execPath,
      box.write("dist/cli.js", "setInterval(() => {}, 1000)"),
      "abort",
    ]);
    expect(await post({ ...abort, pid })).toBe(204);
    expect(await watchdog.record("abort_outcome")).toMatchObject({ outcome: "failed" });
    expect(isRunning(run.pid)).toBe(true);
    await box.endAll();
    expect(await watchdog.record("run_failed")).toMatchObject({ outcome: "interrupted" });
  });
});

describe.concurrent("history", () => {
  it("lists real runs, the slowest task and what changes every time, and no secret [versions]", async ({ box }) => {
    const tasks = [
      { name: "Once", copy: { dest: box.path("once"), content: CANARY } },
      { name: "Slow", raw: "sleep 2", changed_when: false },
      { name: "Always", debug: { msg: { task: CANARY } }, changed_when: true },
      { name: "Hidden", debug: { msg: CANARY }, changed_when: true, no_log: true, loop: [1] },
    ];
    const env = { ANSIBLE_DISPLAY_ARGS_TO_STDOUT: "true" };
    const failing = await box.reconcile([{ name: "Refuse", fail: { msg: CANARY } }], { resource: "v1/Node/n1", env });
    const first = await box.reconcile(tasks, { env });
    await first.succeeds();
    const second = await box.reconcile([], { env, args: ["-p", first.playbook] });
    await Promise.all([second.succeeds(), failing.ended()]);
    symlinkSync(second.artifacts, `${second.dir}/artifacts/latest`);

    const questions = [[], ["awx/prod/demo", "--json"], [failing.job], ["No/no"]];
    const answers = await Promise.all(questions.map((args) => command(box, "history", ...args)));
    expect(answers.map(({ status }) => status)).toEqual([0, 0, 0, 1]);
    const [all, json, job] = answers.map(({ stdout }) => stdout);
    expect(all).toMatch(new RegExp(`^AWX prod/demo: 2 successful\n.*\n.*${first.job}.*\n.*${second.job}`, "m"));
    expect(job).toMatch(/^Node n1: 1 failed\n.*\n.* failed +at Refuse /);
    expect(answers[3].stderr).toContain("  Node/n1\n  AWX/prod/demo\n");
    const [{ runs, slowestTasks, changedTasks }] = JSON.parse(json).resources;
    const slow = slowestTasks.find(({ task }) => task.name === "Slow");
    expect(slow.runs).toBe(2);
    expect(slow.meanSeconds).toBeGreaterThanOrEqual(2);
    expect(slow.maxSeconds).toBeLessThan(Math.max(...runs.map(({ runSeconds }) => runSeconds)));
    expect(changedTasks.map(({ name }) => name)).toEqual(["Always", "Hidden"]);
    expect(first.output()).toContain(CANARY);
    expect(all + json + job).not.toContain(CANARY);
  });

  it("has the live run, and counts a task that runs many times under many names", async ({ box }) => {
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
    process.kill(run.pid, "SIGKILL");
    await run.ended();
    expect((await command(box, "history", run.job)).stdout).toMatch(/ >\d+\.\ds +interrupted +at Run work_lock/);
  });
});

describe.concurrent("history --errors", () => {
  it("bounds and escapes a task's message, which no other output holds", async ({ box, watch }) => {
    const watchdog = await watch();
    await box.reconcile([{ fail: { msg: `${CANARY} \u001b[2J\nsecond line {{ 'x' * 100000 }}` } }]);
    await watchdog.record("run_failed");
    const { stdout } = await command(box, "history", DEMO, "--errors");
    expect(stdout).toMatch(new RegExp(`\\| ${CANARY} \\\\x1b\\[2J\n  \\| second line x+\n  \\| \\[cut\\]`));
    expect(stdout.length).toBeLessThan(4000);
    const others = [["history", DEMO], ["history", "--json"], ["ps", DEMO], ["ps", "--json"], ["doctor"]];
    for (const args of others) expect((await ask(box, watchdog, ...args)).stdout).not.toContain(CANARY);
    expect(watchdog.output + (await watchdog.get("/metrics"))).not.toContain(CANARY);
  });

  const HIDDEN = /hidden by no_log/;

  it.for([
    ["a task under no_log [versions]", { fail: { msg: CANARY }, no_log: true }, HIDDEN],
    [
      "a loop under no_log [versions]",
      { assert: { that: "item == 'fine'" }, loop: ["fine", "fine", CANARY, "fine"], no_log: true },
      /item 3 of the task's loop failed.*hidden by no_log.*turn no_log off/s,
    ],
    [
      "one item under no_log [versions]",
      { fail: { msg: "{{ item }}" }, loop: ["open", CANARY], no_log: "{{ item != 'open' }}" },
      HIDDEN,
    ],
    ["a loop's failed item", { fail: { msg: "bad {{ item }}" }, when: "item > 1", loop: [1, 2] }, /\| bad 2$/m],
    ["a command's stderr", { shell: "echo no such table >&2; exit 3" }, /non-zero return code.*\| no such table$/ims],
    [
      "a spent until",
      { stat: { path: "/never" }, register: "found", until: "found.stat.exists", retries: 4, delay: 0 },
      /ran out of its 4 attempts.*\| \[the task ran out of attempts/s,
    ],
  ])("tells of %s, and of no ignored failure", async ([, task, expected], { box }) => {
    await (await box.reconcile([{ fail: { msg: CANARY }, ignore_errors: true }, task])).ended();
    const { stdout } = await command(box, "history", DEMO, "--errors");
    expect(stdout).toMatch(expected);
    expect(stdout).not.toContain(CANARY);
  });
});

describe.concurrent("a run that fails outside a task", () => {
  it.for([
    ["a role is missing [versions]", (box) => withPlay(box, { roles: ["absent"] }), /role .?absent.? was not found/],
    [
      "its home is read-only",
      (box) => box.reconcile([{ debug: {} }], { env: { ANSIBLE_LOCAL_TEMP: "/proc/home/tmp" } }),
      /Unable to create local directories/,
    ],
  ])("has the cause no_task when %s", async ([, start, error], { box, watch }) => {
    await startOperator(box, []);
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
    const watchdog = await watch(STALL);
    const plays = [
      { hosts: "localhost", gather_facts: false, tasks: [{ debug: {} }] },
      { hosts: "{{ undefined_group }}" },
    ];
    await box.reconcile([], { args: ["-p", box.write("two.yml", JSON.stringify(plays))] });
    expect((await watchdog.record("run_failed")).cause).toBeUndefined();
    expect((await historyOf(box, "--errors")).runs[0].error).toContain("undefined_group");
  });

  it("has the cause runner_killed when its runner raises an exception", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    const run = await box.reconcile([{ debug: {} }, { pause: { seconds: 3600 } }], { env: brokenRunner("crash") });
    expect(await run.ended()).toBe(1);
    expect(await watchdog.record("run_failed")).toMatchObject({ outcome: "interrupted", cause: "runner_killed" });
  });
});

describe.concurrent("advice", () => {
  it("names a job's task from its stdout, without the arguments that Ansible shows there", async ({ box }) => {
    box.writePlaybook([{ name: "Wait here", pause: { seconds: 3600, prompt: CANARY } }], {}, "job/project/job.yml");
    const transmit = `ansible-runner transmit ${box.path("job")} -i 77 -p job.yml`;
    const worker = `ansible-runner worker --private-data-dir=${box.path("runner")}`;
    const job = await box.spawn(["sh", "-c", `${transmit} | ${worker}`], { ANSIBLE_DISPLAY_ARGS_TO_STDOUT: "1" });
    const runDir = box.path("runner/artifacts/77");
    await until("the banner", () => readIfThere(`${runDir}/stdout`)?.includes(CANARY), { context: job.output });
    expect(JSON.parse((await command(box, "ps", "77", "--json")).stdout).runs[0].task).toEqual({ name: "Wait here" });
  });

  it("prints JSON for a resource that is unknown", async ({ box }) => {
    const { status, stdout, stderr } = await command(box, "ps", "AWX/prod/unknown", "--json");
    expect([status, JSON.parse(stdout).known]).toEqual([1, []]);
    expect(stderr).toContain("no resource or run matches");
  });

  it("begins doctor with dry run, and ends it with what is off", async ({ box }) => {
    const { stdout } = await command(box, "doctor", "--dry-run", "--stacks", "off");
    expect(stdout).toMatch(/^Dry run is on.*\nWhat is off: .*reading Python stacks[^\n]*\n$/s);
  });
});
