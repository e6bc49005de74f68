import { parseArgs } from "node:util";
import { Sandbox } from "../support/sandbox.ts";
import { startServers } from "../support/servers.ts";
import { describeMachine, oneOf, printTable, startShipped, wholeNumber } from "../support/shipped.ts";
import { childrenOf, signal, sleep } from "../support/wait.ts";
import { atRest, findGrowth } from "./growth.ts";
import { drawTask, SECONDS, seeded } from "./mix.ts";

const { values } = parseArgs({
  options: {
    tasks: { type: "string", default: "200" },
    seed: { type: "string", default: "1" },
    stacks: { type: "string", default: "on" },
  },
});
const [TASKS, SEED] = [wholeNumber(values, "tasks", 20), wholeNumber(values, "seed", 0)];
const STACKS = oneOf(values, "stacks", ["on", "off"]);
const ARGS = Object.entries({
  stacks: STACKS,
  interval: "250ms",
  "grace-period": SECONDS.grace,
  "restless-grace-period": SECONDS.restless,
  "stall-after": SECONDS.abort,
  "abort-after": SECONDS.abort,
}).flatMap(([flag, value]) => [`--${flag}`, String(value)]);
const LANES = 20;
/** A playbook costs as much to start as four tasks do to run. */
const MAX_TASKS_PER_RUN = 10;
const CALM_ROUNDS = 4;
const CALM_TASKS = Math.ceil(TASKS / 25);
/** A run is stuck when it starts no task for so long. Its whole time would only measure the machine. */
const STUCK_AFTER_MS = 300_000;

/** A module looks unseen until its stack is read, and twenty runs share one py-spy. */
const UNSEEN_FOR_MS = STACKS === "on" ? 15_000 : 3000;

const random = seeded(SEED);
const box = new Sandbox();
// With one host there is one worker at a time, and a pause would wait for a lingering worker and not run beside it.
Object.assign(box.env, box.slowPolling(), { ANSIBLE_INVENTORY: box.write("hosts", "a\nb\n") });
const peers = { tcp: await box.peer(), unix: await box.peer("unix"), ...(await startServers(box)) };
const tally = new Map();
const faults = [];
/** A record may name no task, or one whose name is not its token. */
const harmedPids = new Set();
/** The hangs of the runs that are under way. */
const liveHangs = new Set();
const endedByHand = new Set();
const unseenSince = new Map();
let serial = 0;

/** The tasks, and how to tell afterwards that they came through. */
function build({ kind, name, build, launch, ownTmpdir, seconds }) {
  const token = `token_${++serial}`;
  const keywords = { ...launch, environment: ownTmpdir ? { TMPDIR: box.mkdir(`tmp-${serial % 3}`) } : {} };
  const built = build({ box, peers, token, keywords, seconds });
  const { tasks, that = "out is not failed", finished = () => true, pid } = built;
  return {
    kind,
    token,
    finished,
    pid,
    name: `${name} ${JSON.stringify(launch)}`,
    tasks: tasks.map((task) => ({ name: token, ...task, register: token, ignore_errors: true })),
    verdict: `{% set out = {'token': ''} | combine(${token}) %}${token} {{ 'intact' if ${that} else 'lost' }}`,
  };
}

/** Its exit status, or undefined if it is stuck. */
async function exitOf(run) {
  let [tasks, startedAt] = [0, performance.now()];
  while (performance.now() - startedAt < STUCK_AFTER_MS) {
    const exit = await run.ended(5000).catch(() => undefined);
    if (exit !== undefined) return exit;
    const count = run.output().split("TASK [").length;
    if (count > tasks) [tasks, startedAt] = [count, performance.now()];
  }
  return undefined;
}

async function runOnce(lane, drawn) {
  const steps = drawn.map(build);
  const tasks = [...steps.flatMap(({ tasks }) => tasks), { debug: { msg: steps.map(({ verdict }) => verdict) } }];
  const playbook = box.writePlaybook(tasks, {}, undefined, { hosts: "all", connection: "local", run_once: true });
  const resource = `awx.ansible.com/v1beta1/AWX/soak/lane-${lane}`;
  const run = await box.reconcile([], { resource, args: ["-p", playbook] });
  const hangs = steps.filter(({ kind }) => kind.includes("hang")).map(({ pid }) => ({ pid }));
  for (const hang of hangs) liveHangs.add(hang);
  const exit = await exitOf(run);
  for (const hang of hangs) liveHangs.delete(hang);
  for (const { kind, name, token, finished, pid } of steps) {
    const [count, good] = tally.get(kind) ?? [0, 0];
    const intact = run.output().includes(`${token} intact`) && finished();
    tally.set(kind, [count + 1, good + Number(intact)]);
    if (!intact && pid) harmedPids.add(pid());
    const output = run.output().split(`TASK [${token}]`)[1]?.split("TASK [")[0].slice(-1500);
    if (!intact && exit === 0) faults.push(`${token}, ${name} (${kind}): harmed, or its result lost\n${output}`);
  }
  if (exit === 0) return;
  const listed = steps.map(({ token, name }) => `${token}, ${name}`).join("; ");
  faults.push(`job ${run.job} ${exit === undefined ? "never ended" : `ended with ${exit}`}: ${listed}`);
  faults.push(run.output().slice(-500));
  if (exit === undefined) faults.push(await watchdog.get("/status").catch(String));
}

async function runTasks(count, evidence) {
  const drawn = Array.from({ length: count }, () =>
    drawTask(random, [...evidence, STACKS === "on" ? "stack" : "no stack"]),
  );
  // Runs get shorter towards the end, so that the lanes finish together.
  const take = () => drawn.splice(0, Math.min(MAX_TASKS_PER_RUN, Math.max(3, Math.ceil(drawn.length / LANES))));
  const lane = async (_, index) => {
    for (let next = take(); next.length > 0; next = take()) await runOnce(index, next);
  };
  await Promise.all(Array.from({ length: LANES }, lane));
  console.error(`${serial} tasks done after ${minutes()} minutes, ${faults.length} faults`);
}

/**
 * Ends the hangs that the watchdog can only report, since it has no stack for them and did not see them begin.
 * It goes by pid: under this load, `cure --force` could start so late that it would hit the run's next task.
 */
async function endUnseenHangs() {
  await sleep(1000);
  const modules = await watchdog.modules().catch(() => []);
  const hangPids = [...liveHangs].map(({ pid }) => pid());
  for (const { pid, reason } of modules.filter(({ pid }) => hangPids.includes(pid))) {
    if (!/not seen to write/.test(reason)) unseenSince.delete(pid);
    else if (!unseenSince.has(pid)) unseenSince.set(pid, performance.now());
    else if (performance.now() - unseenSince.get(pid) >= UNSEEN_FOR_MS) {
      // A fork would keep the module's output open.
      for (const one of [pid, ...childrenOf(pid)]) signal(one, "SIGKILL");
      endedByHand.add(pid);
    }
  }
}

/** Runs `work`, and calls `step` again and again until it is done. */
async function during(work, step) {
  let done = false;
  const loop = async () => {
    while (!done) await step();
  };
  await Promise.all([work.finally(() => (done = true)), loop()]);
}

const started = performance.now();
const minutes = () => ((performance.now() - started) / 60_000).toFixed(1);
for (const load of ["while :; do :; done", "while :; do sleep 0.2 & /bin/true; (:); done"]) {
  await box.spawn(["sh", "-c", load]);
}
let watchdog = await startShipped(ARGS);
const records = [];
const retire = async (name) => {
  await watchdog.stop(name);
  records.push(...watchdog.records);
};

let restarts = 0;
const chaos = seeded(SEED + 1);
await during(during(runTasks(TASKS, []), endUnseenHangs), async () => {
  await sleep(500 + chaos() * 20_000);
  await retire(chaos() < 0.7 ? "SIGKILL" : "SIGTERM");
  await sleep(chaos() * 1000);
  watchdog = await startShipped(ARGS);
  restarts++;
});

const endedAfterRestarts = endedByHand.size;
const rests = [];
for (let round = 0; round < CALM_ROUNDS; round++) {
  const tasks = during(runTasks(CALM_TASKS, ["seen"]), endUnseenHangs);
  await during(tasks, () => Promise.all([watchdog.get("/metrics"), sleep(2000)]));
  rests.push(await atRest(watchdog));
}
await retire("SIGTERM");
await box.close();

faults.push(...findGrowth(rests));
if (endedByHand.size > endedAfterRestarts)
  faults.push("a watchdog that was not restarted missed the write of a result");
const hangs = records.filter(({ event, by }) => event === "hang" && by === "sidecar");
const byStack = hangs.filter(({ proof }) => proof === "stack").length;
if (byStack > 0 !== (STACKS === "on")) faults.push(`with stacks ${STACKS}, a stack proved ${byStack} hangs`);
const isNamed = ({ task, pid }) =>
  harmedPids.has(pid) || (task && faults.some((fault) => fault.startsWith(`${task.name},`)));
const telling = [...hangs.filter(isNamed), ...records.filter(({ event }) => /^(scan_error|abort)$/.test(event))];
faults.push(...telling.map((record) => JSON.stringify(record)));

console.log(`\n${describeMachine()}`);
console.log(
  `Seed ${SEED}, stacks ${STACKS}: ${serial} tasks in ${minutes()} minutes, the first ${TASKS} under ${restarts} restarts.`,
);
console.log(`Of ${hangs.length} hang records, ${byStack} were proved by a stack.`);
console.log();
printTable([
  ["Kind", "Tasks", "Ended with result and work intact"],
  ...[...tally].sort().map(([kind, counts]) => [kind, ...counts]),
]);
console.log(`\nThen without restarts, at rest after each round of ${CALM_TASKS} tasks:\n`);
printTable([
  ["Round", "RSS", "Descriptors", "Series", "Child processes"],
  ...rests.map(({ rss, fds, series, children }, round) => [round + 1, `${rss.toFixed(1)} MiB`, fds, series, children]),
]);
const hangCount = [...tally].reduce((sum, [kind, [count]]) => sum + (kind.includes("hang") ? count : 0), 0);
const cures = `The sidecar cured ${hangCount - endedByHand.size} of ${hangCount} hangs`;
const byHand = `the soak itself ended ${endedByHand.size} that began before a restart`;
const success = `${cures}, and ${byHand}. No healthy task was harmed or aborted, and no result was lost.`;
console.log(`\n${faults.length === 0 ? success : `${faults.join("\n")}\nThe soak failed, for the reasons above.`}`);
process.exitCode = faults.length === 0 ? 0 : 1;
