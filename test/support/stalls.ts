import { existsSync, readFileSync } from "node:fs";
import { expect, vi } from "vitest";
import { named } from "./operator.ts";
import { lookup, REPO } from "./sandbox.ts";
import { until } from "./wait.ts";
import { cli } from "./watchdog.ts";

/** The environment in which ansible-runner has one of the faults in fixtures/broken_runner. */
export const brokenRunner = (fault) => ({ PYTHONPATH: `${REPO}test/fixtures/broken_runner`, BROKEN_RUNNER: fault });

export const inLookup = (box, terms, options) =>
  box.reconcile([{ name: "Look it up", debug: { msg: lookup(...terms) } }], options);

/** Runs the tasks on the hosts of an inventory, given as its lines. They are local unless a line says otherwise. */
export function onHosts(box, hosts, tasks, options = {}, keywords = {}) {
  const inventory = box.write(
    `hosts-${crypto.randomUUID()}`,
    [...hosts, "[all:vars]", "ansible_connection=local"].join("\n"),
  );
  const playbook = box.writePlaybook(tasks, {}, undefined, { hosts: "all", ...keywords });
  return box.reconcile([], {
    ...options,
    env: { ...options.env, ANSIBLE_INVENTORY: inventory },
    args: ["-p", playbook],
  });
}

/** The number of the line in a fixture that is marked as the one where this function waits. */
export function waitingLine(fixture, name) {
  const lines = readFileSync(`${REPO}test/fixtures/${fixture}`, "utf8").split("\n");
  const index = lines.findIndex((line) => line.endsWith(`# waits: ${name}`));
  if (index < 0) throw new Error(`${fixture} marks no line for ${name}`);
  return index + 1;
}

/**
 * For a run that must not stall. A loop over these items, at a second each, outlasts the threshold, and that is far
 * more than Ansible takes between two events on a busy machine.
 */
export const LONG_LOOP = { args: ["--stall-after", "15s"], items: Array.from({ length: 18 }, (_, item) => item) };

/** Runs a command of the watchdog that sees only the sandbox. */
export const command = (box, ...args) => cli([...args, "--root-pid", String(box.operator.pid)]);

/** Runs a command beside this sidecar, as `kubectl exec` would: with none of the sidecar's other flags. */
export const ask = (box, watchdog, ...args) => command(box, ...args, "--listen", new URL(watchdog.url).host);

/** All that the sidecar and the commands which only look have printed. */
export async function everyView(box, watchdog) {
  const ps = (...args) => command(box, "ps", "--stall-after", "1s", ...args);
  const commands = await Promise.all([ps(), ps("--json"), command(box, "doctor")]);
  expect(commands.map(({ status }) => status)).toEqual([0, 0, 0]);
  const pages = [await watchdog.get("/metrics"), await watchdog.get("/status"), watchdog.output];
  return [...commands.map(({ stdout, stderr }) => stdout + stderr), ...pages].join("\n");
}

/** Matches the answer of a command that refuses with these words. */
export const refusal = (stderr) => ({ status: 1, stdout: "", stderr: expect.stringMatching(stderr) });

const BEFORE_TASKS = ["no_worker", "starting", "prompt"];

/** The view in /status of a run that is stalled in a task for this reason. A slow start can be a stall too. */
export function stalledAs(watchdog, reason, matches = () => true) {
  return watchdog.until(`the stall ${reason}`, async () =>
    (await watchdog.status()).runs.find(
      (run) => run.stalled && run.wait.reason === reason && (run.task || BEFORE_TASKS.includes(reason)) && matches(run),
    ),
  );
}

/**
 * Starts each case, `[name, start, wait, task]`, for a resource of its own, and waits until /status shows it stalled
 * with a wait and a task that match. Each comes back as `{ name, run, view }`.
 */
export async function expectStalls(box, watchdog, table) {
  const runs = await Promise.all(table.map(([, start], index) => start(box, named(`case-${index}`))));
  const cases = [];
  for (const [index, [name, , wait, task]] of table.entries()) {
    const run = runs[index];
    const look = async () => {
      const view = (await watchdog.status()).runs.find(({ pid }) => pid === run.pid);
      expect(view, `${name}\n${run.output()}`).toMatchObject({ stalled: true, wait, ...(task && { task }) });
      // A slow start is a stall too.
      if (wait.reason && !BEFORE_TASKS.includes(wait.reason) && !wait.peers) expect(view.task, name).toBeDefined();
      return view;
    };
    cases.push({ name, run, view: await vi.waitFor(look, { timeout: 90_000, interval: 250 }) });
  }
  return cases;
}

/** Shows that --abort-after has had its chance: a deadlock that begins now is aborted, and besides only these cases. */
export async function expectAbortsOnly(box, watchdog, cases) {
  const jobs = [await STALLS.worker_lock(box, named("dead")), ...cases.map(({ run }) => run)].map(({ job }) => job);
  for (const job of jobs) await watchdog.record("abort", (record) => record.job === job);
  expect(
    watchdog
      .events("abort")
      .map(({ job }) => job)
      .sort(),
    watchdog.output,
  ).toEqual(jobs.sort());
}

const inModule = (mode) => (box, options) => box.reconcile(box.scenario(mode).tasks, options);

/** For each stall reason, a real reconcile that gets stuck in that way. `exit_hang` needs a dry run. */
export const STALLS = {
  retrying: (box, options) => {
    const retries = { register: "found", until: "found.stat.exists", retries: 3600, delay: 1 };
    return box.reconcile([{ name: "Wait for the restore", stat: { path: box.path("restored") }, ...retries }], options);
  },
  exit_hang: inModule("hang_del"),
  module_child: inModule("work_child"),
  module_busy: inModule("work_busy"),
  module_lock: inModule("work_pool"),
  module_network: inModule("work_socket"),
  pipe_held: inModule("late_pipe"),
  worker_child: (box, options) => inLookup(box, ["in_pool", "run_child"], options),
  worker_busy: (box, options) => inLookup(box, ["in_pool", "compute"], options),
  worker_network: async (box, options) => inLookup(box, ["in_pool", "receive", Number(await box.peer())], options),
  worker_lock: (box, options) => box.reconcile([{ name: "Deadlock", deadlock: {} }], options),
  no_worker: async (box, options) => {
    const script = '#!/bin/sh\n: >"$AWX_ISOLATED_DATA_DIR/blocked"\nexec sleep 3600\n';
    const inventory = box.write("slow-inventory", script, 0o755);
    const run = await box.reconcile([{ debug: {} }], { ...options, env: { ANSIBLE_INVENTORY: inventory } });
    // An ended run is for the test to judge: it may have been aborted on its way here.
    await until("the inventory script", () => existsSync(`${run.artifacts}/blocked`) || run.exit !== undefined);
    return run;
  },
  prompt: (box, options) => box.reconcile([{ pause: { prompt: "Go on?" } }], options),
  starting: (box, options) => box.reconcile([{ debug: {} }], { ...options, env: brokenRunner("busy_child") }),
  other: (box, options) => box.reconcile([{ pause: { seconds: 3600 } }], options),
};
