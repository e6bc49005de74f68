import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { named, startOperatorWithMetrics } from "../support/operator.ts";
import { childrenOf, sleep, until } from "../support/wait.ts";
import { readLimitMiB } from "./command-memory.ts";

const processCount = () => readdirSync("/proc").filter((name) => /^\d/.test(name)).length;

const idle = (count) => async (box) => {
  const before = processCount();
  await box.spawn(["sh", "-c", `for i in $(seq ${count - 1}); do sleep 86400 & done; wait`]);
  await until(`${count} processes`, () => processCount() >= before + count);
};

/** An operator whose metrics list this many resources, each of which has had its run. */
const atRest = (count) => async (box) => {
  const names = Array.from({ length: count }, (_, index) => `awx-${index}`);
  await startOperatorWithMetrics(box, [], { names });
  for (const name of names)
    mkdirSync(box.path(`tmp/ansible-operator/runner/${named(name).resource}/artifacts`), { recursive: true });
};

/**
 * Each playbook has a session, to which Linux may give as much CPU as to ours. Thirty of them would leave the watchdog
 * and the exporter too little to look once a second, and whichever needs more would seem cheaper than it is.
 */
async function giveWay(runners) {
  for (const pid of runners.flatMap((runner) => childrenOf(runner.pid))) {
    if (!existsSync(`/proc/${pid}/autogroup`)) return;
    writeFileSync(`/proc/${pid}/autogroup`, "19");
    // The kernel takes ten such writes a second.
    await sleep(110);
  }
}

/** Modules of the usual kinds come and go all the time, and share one /tmp. */
async function reconciles(box) {
  const [first, runners] = [[], []];
  for (let index = 0; index < 30; index++) {
    const round = [
      box.scenario("work_socket", { seconds: 4 + (index % 7) }),
      box.scenario("ok"),
      box.scenario("work_child", { seconds: 3 + (index % 5) }),
      box.scenario("work_pool", { seconds: 5 }),
    ];
    box.write(`round-${index}.json`, JSON.stringify(round.map(({ task }) => task)));
    const forever = { include_tasks: `round-${index}.json`, with_sequence: "count=200" };
    runners.push(await box.reconcile([forever], named(`awx-${index}`)));
    // Until its first module, a run only loads the 200 includes.
    first.push(round[0]);
  }
  for (const { pid } of first) await pid(300_000);
  await giveWay(runners);
}

/** Two real runs, one with forty loop items of 2.5 MB each and one with a task's name of 3 MB, which then stalls. */
async function largeArtifacts(box) {
  const items = { debug: { msg: "{{ 'x' * 2500000 }}" }, with_sequence: "count=40" };
  const [afterItems, underName] = [box.scenario("work_lock"), box.scenario("work_lock", { name: "n".repeat(3e6) })];
  await box.reconcile([items, afterItems.task], named("awx-1"));
  await box.reconcile([{ ...underName.task, loop: [1, 2] }], named("awx-2"));
  await (await box.reconcile([items, { name: "f".repeat(3e6), fail: {} }], named("awx-1"))).ended(600_000);
  for (const { pid } of [afterItems, underName]) await pid(600_000);
}

/** Runs that stay where they are, in a module or in the worker, for the reasons that cost most to explain. */
async function stalls(box) {
  const peer = await box.peer();
  for (let index = 0; index < 30; index++) {
    const mode = ["work_pool", "work_socket", "work_child", "late_upload", "ok"][index % 5];
    const module = box.scenario(mode, { seconds: 86_400, peer });
    const runner = await box.reconcile([module.task, { deadlock: {} }], named(`awx-${index}`));
    await module.pid();
    // At once, or the polling of those that have started would hold up the rest for minutes.
    await giveWay([runner]);
  }
}

const MAX_RSS_MIB = 64;
const SMALL = [`${MAX_RSS_MIB} MiB`, ({ peakMiB }) => peakMiB <= MAX_RSS_MIB];
const share = (parts) => [`1/${parts} of the exporter's CPU`, ({ cpu, exporterCpu }) => cpu <= exporterCpu / parts];

/** Each target is its words and a check of the load's figures. `resources`, `runs` and `stalls` must have been seen. */
export const LOADS = [
  {
    name: "an idle operator",
    start: atRest(10),
    isIdle: true,
    resources: 10,
    targets: [["2 m", ({ cpu }) => cpu <= 2], SMALL],
  },
  { name: "3,000 idle processes", start: idle(3000), isIdle: true, targets: [share(40), SMALL] },
  {
    name: "5,000 resources at rest",
    start: atRest(5000),
    isIdle: true,
    resources: 5000,
    withCommands: true,
    targets: [["the memory limit", ({ peakMiB }) => peakMiB <= readLimitMiB()]],
  },
  {
    name: "30 busy reconciles",
    start: reconciles,
    runs: 30,
    variants: [
      { targets: [share(7), SMALL], withCommands: true },
      { name: "30 busy reconciles, stacks off", args: ["--stacks", "off"], targets: [share(5), SMALL] },
    ],
  },
  {
    name: "30 stalled reconciles",
    start: stalls,
    // With this threshold, inspections come twice as often as by default.
    args: ["--stall-after", "1m"],
    runs: 30,
    stalls: 30,
    targets: [share(3), SMALL],
  },
  {
    name: "large artifacts",
    start: largeArtifacts,
    args: ["--stall-after", "20s"],
    runs: 2,
    stalls: 2,
    withCommands: true,
    targets: [SMALL],
  },
];
