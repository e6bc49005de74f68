import { readdirSync, symlinkSync } from "node:fs";
import { describe, expect } from "vitest";
import { stringify } from "yaml";
import { readEnding } from "../../src/ansible/artifacts/ending.ts";
import { readTaskState } from "../../src/ansible/artifacts/task-state.ts";
import { linuxHost as host } from "../../src/linux/node/host.ts";
import { it } from "../support/fixtures.ts";
import { readIfThere, until } from "../support/wait.ts";
import { cli } from "../support/watchdog.ts";

const CANARY = "c4n4ry-s3cr3t";

async function journalOf(run, wanted) {
  let journal = await readTaskState(host, run.artifacts);
  const read = async () => {
    journal = await readTaskState(host, run.artifacts);
    return journal && wanted(journal);
  };
  await until("the journal", read, { context: () => `${JSON.stringify(journal)}\n${run.output()}` });
  return journal;
}

function progressEvent(run, { progress }) {
  const events = `${run.artifacts}/job_events`;
  const file = readdirSync(events).find((name) => name.startsWith(`${progress.counter}-`));
  return JSON.parse(readIfThere(`${events}/${file}`)).event;
}

/** Runs a whole play, for what `reconcile` cannot say: hosts, handlers, a strategy. */
function play(box, keywords, { inventory = "localhost ansible_connection=local", args = [] } = {}) {
  const vars = { ansible_python_interpreter: process.env.MODULE_PYTHON ?? "{{ ansible_playbook_python }}" };
  const playbook = box.write("play.yml", stringify([{ hosts: "all", gather_facts: false, vars, ...keywords }]));
  return box.reconcile([], { args: ["-p", playbook, "--inventory", box.write("hosts", inventory), ...args] });
}

async function endings(run) {
  await run.ended();
  return [await readEnding(host, run.artifacts, true), await readEnding(host, run.artifacts, false)];
}

const parentOf = (pid) => Number(/^PPid:\s*(\d+)/m.exec(readIfThere(`/proc/${pid}/status`))[1]);

/** From a module up to the runner: its worker first. */
function playbooksAbove(pid, run) {
  const parent = parentOf(pid);
  if (parent === run.pid) return [];
  const isPlaybook = readIfThere(`/proc/${parent}/cmdline`).includes("ansible-playbook");
  return [...(isPlaybook ? [parent] : []), ...playbooksAbove(parent, run)];
}

describe.concurrent("the journal of a real run", () => {
  it("counts the attempts of a hidden loop's item, under -vvv, as no progress [versions]", async ({ box }) => {
    const wait = { name: "Wait", debug: { msg: CANARY }, until: "item == 1", retries: 9999, delay: 1 };
    const run = await box.reconcile([{ ...wait, register: "out", loop: [1, 2], no_log: true }], { args: ["-vvv"] });
    const isPastFirstItem = (journal) => journal.progress && progressEvent(run, journal) === "runner_item_on_ok";
    const first = await journalOf(run, (journal) => journal.attempts >= 1 && isPastFirstItem(journal));
    const later = await journalOf(run, ({ attempts }) => attempts >= first.attempts + 2);
    expect(later).toMatchObject({
      task: { name: "Wait", action: "debug" },
      progress: { counter: first.progress.counter },
    });
    expect(later.task.path).toMatch(new RegExp(`^${run.playbook}:\\d+$`));
    expect(progressEvent(run, later)).toBe("runner_item_on_ok");
  });

  it("takes no async poll for progress", async ({ box }) => {
    const run = await box.reconcile([{ name: "Long", command: "sleep 3600", async: 3600, poll: 1 }]);
    await until("two polls", () => run.output().split("ASYNC POLL").length > 2, { context: run.output });
    const journal = await journalOf(run, () => true);
    expect(journal).toMatchObject({ task: { name: "Long" }, attempts: 0 });
    expect(progressEvent(run, journal)).toBe("runner_on_start");
  });

  it("names an included task of a handler, clipped [versions]", async ({ box }) => {
    const module = box.scenario("work_lock", { name: "n".repeat(20_000) });
    const included = box.write("included.yml", stringify([module.task]));
    const run = await play(box, {
      tasks: [{ name: "Change", debug: null, changed_when: true, notify: "Restart" }],
      handlers: [{ name: "Restart", include_tasks: included }],
    });
    await module.pid();
    const { task } = await journalOf(run, ({ task, hosts }) => task?.action === "scenario" && hosts.length === 1);
    expect(task).toEqual({ name: `${"n".repeat(200)}…`, action: "scenario", path: `${included}:1` });
  });

  it.for(["linear", "free"])("names the one host that is behind, under %s [versions]", async (strategy, { box }) => {
    const inventory = ["a", "b", "c"].map((name) => `${name} ansible_connection=local`).join("\n");
    const tasks = [
      { name: "Everywhere", raw: "sleep {{ 3600 if inventory_hostname == 'b' else 0 }}" },
      { name: "Later", debug: { msg: "the end" } },
    ];
    const run = await play(box, { strategy, tasks }, { inventory });
    if (strategy === "free") await until("the others to end", () => run.output().split("the end").length === 3);
    const journal = await journalOf(run, ({ task, answered }) => task?.name === "Everywhere" && answered === 2);
    expect(journal.hosts).toEqual(["b"]);
  });
});

describe.concurrent("the ending of a real run", () => {
  it("is a failure to the operator though it was rescued, with events too large to parse [versions]", async ({
    box,
  }) => {
    const fail = { msg: "{{ 'x' * 50000 }}" };
    const run = await box.reconcile([
      { block: [{ name: "Try", fail }], rescue: [{ name: "Recover", debug: null }] },
      { name: "Ignored", fail, ignore_errors: true },
    ]);
    expect(await endings(run)).toMatchObject([
      { outcome: "failed", cause: "rescued", task: { name: "Try" } },
      { outcome: "successful" },
    ]);
  });

  it("is a failure if it reached no host, though the operator takes it for a success [versions]", async ({ box }) => {
    const ssh = box.write("ssh", "#!/bin/sh\nexit 255\n", 0o755);
    const run = await play(
      box,
      { tasks: [{ name: "Reach", raw: "true" }] },
      { inventory: `a ansible_ssh_executable=${ssh}` },
    );
    const expected = { outcome: "failed", cause: "unreachable", task: { name: "Reach" } };
    expect(await endings(run)).toMatchObject([expected, expected]);
  });

  it("is a success to the operator though it failed after requeue_after", async ({ box }) => {
    box.write("library/requeue_after", '#!/bin/sh\necho \'{"period": "1m"}\'\n', 0o755);
    const run = await box.reconcile([{ requeue_after: { time: "1m" } }, { name: "After", fail: null }]);
    expect(await endings(run)).toMatchObject([
      { outcome: "successful" },
      { outcome: "failed", task: { name: "After" } },
    ]);
  });

  const VICTIMS = {
    process_killed: (pid) => pid,
    worker_killed: (pid, run) => playbooksAbove(pid, run)[0],
    playbook_killed: (pid, run) => playbooksAbove(pid, run).at(-1),
    runner_killed: (_pid, run) => run.pid,
  };

  it.for(Object.keys(VICTIMS))("says %s, and in which task [versions]", async (cause, { box }) => {
    const module = box.scenario("work_lock");
    const run = await box.reconcile([{ name: "Ignored", fail: null, ignore_errors: true }, module.task]);
    const pid = await module.pid();
    await journalOf(run, ({ task }) => task?.name === module.task.name);
    process.kill(VICTIMS[cause](pid, run), "SIGKILL");
    const outcome = cause === "runner_killed" ? "interrupted" : "failed";
    const expected = { outcome, cause, task: { name: module.task.name } };
    expect(await endings(run)).toMatchObject([expected, expected]);
  });
});

describe.concurrent("history", () => {
  const ask = (box, ...args) => cli(["history", "--root-pid", String(box.operator.pid), ...args]);

  it("shows a run that goes on as running, and as interrupted once its runner is killed", async ({ box }) => {
    const runs = async () => JSON.parse((await ask(box, run.job, "--json")).stdout).resources[0].runs;
    const module = box.scenario("work_lock");
    const run = await box.reconcile(module.tasks);
    await module.pid();
    await journalOf(run, ({ task }) => task?.name === module.task.name);
    expect(await runs()).toMatchObject([{ job: run.job, outcome: "running" }]);
    process.kill(run.pid, "SIGKILL");
    await run.ended();
    expect(await runs()).toMatchObject([{ job: run.job, outcome: "interrupted", task: { name: module.task.name } }]);
    expect((await ask(box, run.job)).stdout).toMatch(/ >\d+\.\ds +interrupted/);
  });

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
    const answers = await Promise.all(questions.map((args) => ask(box, ...args)));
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
});
