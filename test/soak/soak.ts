// Real playbooks side by side, starved and under churn, while the watchdog is killed at random. Exits 1 on any harm.
import { parseArgs } from "node:util";
import { impostor, LOOK_ALIKES } from "../support/look-alikes.ts";
import { Sandbox } from "../support/sandbox.ts";
import { describeMachine, memoryMiB, printTable, startShipped, wholeNumber } from "../support/shipped.ts";
import { readIfThere, sleep } from "../support/wait.ts";
import { parseMetrics } from "../support/watchdog.ts";
import { drawTask, seeded } from "./mix.ts";

const { values } = parseArgs({
  options: { tasks: { type: "string", default: "200" }, seed: { type: "string", default: "1" } },
});
const [TASKS, SEED] = [wholeNumber(values, "tasks", 80), wholeNumber(values, "seed", 0)];
const GRACE_SECONDS = 1.5;
const ARGS = ["--grace-period", String(GRACE_SECONDS), "--interval", "250ms"];
const LANES = 10;
const TASKS_PER_RUN = 5;
const CALM_ROUNDS = 4;
const RUN_TIMEOUT_MS = 300_000;
const MAX_GROWTH_MIB = 4;

const random = seeded(SEED);
const box = new Sandbox();
// The playbooks' own polling would otherwise take the CPU that their modules need.
box.env.ANSIBLE_INTERNAL_POLL_INTERVAL = "0.02";
const tally = new Map();
const faults = [];
let serial = 0;

/** The task, and how to tell afterwards that it came through. */
function build({ kind, mode, launch, ownTmpdir, choice, seconds }) {
  const token = `token-${++serial}`;
  if (kind === "look-alike") {
    const names = Object.keys(LOOK_ALIKES);
    const name = names[Math.floor(choice * names.length)];
    const mark = box.path(token);
    const task = LOOK_ALIKES[name](box, (header) => impostor(mark, header, seconds), `n${serial}`);
    return { kind, name, token, task, that: "out is not failed", finished: () => readIfThere(`${mark}.done`) === "" };
  }
  const environment = ownTmpdir ? { TMPDIR: box.mkdir(`tmp-${serial % 3}`) } : {};
  const module = box.scenario(mode, { token, seconds: kind === "hang" ? 3600 : seconds, environment, ...launch });
  const that = `out.token | default('') == '${token}' and out is ${mode === "hang_failed" ? "failed" : "changed"}`;
  return { kind, name: mode, token, task: module.task, that, finished: () => kind !== "late work" || module.done() };
}

async function runOnce(lane, drawn) {
  const steps = drawn.map(build);
  const tasks = steps.flatMap(({ task, that, token }) => [
    { ...task, register: "out", ignore_errors: true },
    { debug: { msg: `{{ '${token} ' ~ ('intact' if ${that} else 'lost') }}` } },
  ]);
  const run = await box.reconcile(tasks, { resource: `awx.ansible.com/v1beta1/AWX/soak/lane-${lane}` });
  const ended = await run.ended(RUN_TIMEOUT_MS).then(
    () => true,
    () => false,
  );
  for (const { kind, name, token, finished } of steps) {
    const [count, good] = tally.get(kind) ?? [0, 0];
    const intact = run.output().includes(`${token} intact`) && finished();
    tally.set(kind, [count + 1, good + Number(intact)]);
    if (!intact) faults.push(`${name} (${kind}): ${ended ? "harmed, or its result lost" : "its run never ended"}`);
  }
  if (!ended) faults.push(await watchdog.get("/status").catch(String));
}

async function runTasks(count) {
  const runs = Array.from({ length: Math.ceil(count / TASKS_PER_RUN) }, () =>
    Array.from({ length: TASKS_PER_RUN }, () => drawTask(random, GRACE_SECONDS)),
  );
  const lane = async (_, index) => {
    for (let drawn = runs.pop(); drawn; drawn = runs.pop()) await runOnce(index, drawn);
  };
  await Promise.all(Array.from({ length: LANES }, lane));
  console.error(`${serial} tasks done, ${faults.length} faults`);
}

/** Runs `work`, and calls `step` again and again until it is done. */
async function during(work, step) {
  let done = false;
  const loop = async () => {
    while (!done) await step();
  };
  await Promise.all([work.finally(() => (done = true)), loop()]);
}

async function atRest() {
  await sleep(2000);
  const series = parseMetrics(await watchdog.get("/metrics"));
  const fds = series.find(({ name }) => name === "process_open_fds").value;
  // Which modules and phases have hung so far is chance, and capped.
  const steady = series.filter(({ name }) => name !== "hangs_total").length;
  return { rss: memoryMiB(watchdog.child.pid, "VmRSS"), fds, series: series.length, steady };
}

const started = performance.now();
for (const load of ["while :; do :; done", "while :; do :; done", "while :; do sleep 0.2 & /bin/true; (:); done"]) {
  await box.spawn(["sh", "-c", load]);
}
let watchdog = await startShipped(ARGS);
const scanErrors = [];
const retire = async (signal) => {
  await watchdog.stop(signal);
  scanErrors.push(...watchdog.events("scan_error"));
};

let restarts = 0;
const chaos = seeded(SEED + 1);
await during(runTasks(TASKS / 2), async () => {
  await sleep(500 + chaos() * 12_000);
  await retire(chaos() < 0.7 ? "SIGKILL" : "SIGTERM");
  await sleep(chaos() * 2000);
  watchdog = await startShipped(ARGS);
  restarts++;
});

const rests = [];
for (let round = 0; round < CALM_ROUNDS; round++) {
  await during(runTasks(TASKS / 2 / CALM_ROUNDS), () => Promise.all([watchdog.get("/metrics"), sleep(5000)]));
  rests.push(await atRest());
}
await retire("SIGTERM");
await box.close();

// The first round warms the heap.
const [, first, ...later] = rests;
for (const { rss, fds, steady } of later) {
  if (rss - first.rss > MAX_GROWTH_MIB || fds > first.fds || steady > first.steady) faults.push("the watchdog grew");
}
faults.push(...scanErrors.map((record) => JSON.stringify(record)));

const minutes = ((performance.now() - started) / 60_000).toFixed(1);
console.log(`\n${describeMachine()}\nSeed ${SEED}: ${serial} tasks in ${minutes} minutes, ${restarts} restarts.\n`);
printTable([
  ["Kind", "Tasks", "Ended with result and work intact"],
  ...[...tally].sort().map(([kind, counts]) => [kind, ...counts]),
]);
console.log("\nWithout restarts, at rest after each round:\n");
printTable([
  ["Round", "RSS", "Descriptors", "Series"],
  ...rests.map(({ rss, fds, series }, round) => [round + 1, `${rss.toFixed(1)} MiB`, fds, series]),
]);
console.log(
  faults.length === 0 ? "\nNo healthy task harmed, every hang cured, no result lost." : `\n${faults.join("\n")}`,
);
process.exitCode = faults.length === 0 ? 0 : 1;
