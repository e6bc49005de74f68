import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { named, startOperatorWithMetrics } from "../support/operator.ts";
import { startStandIns } from "../support/stand-ins.ts";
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
    const started = box.scenario("ok");
    runners.push(await box.reconcile([started.task, forever], named(`awx-${index}`)));
    first.push(started);
  }
  for (const { pid } of first) await pid(300_000);
  await giveWay(runners);
}

/** The task's own event lies under 50,000 others and one of 400 MB, so naming the task means going through them all. */
async function hugeArtifacts(box) {
  const module = box.scenario("work_lock");
  const { artifacts } = await box.reconcile(module.tasks);
  await module.pid();
  for (let counter = 100; counter <= 50_100; counter++) {
    writeFileSync(`${artifacts}/job_events/${counter}-${randomUUID()}.json`, '{"event": "verbose"}');
  }
  writeFileSync(`${artifacts}/job_events/60000-${randomUUID()}.json`, Buffer.alloc(400e6, "x"));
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

/**
 * All modules end at once, and the next start over some seconds. Were hundreds of Pythons to start at once, a scan's
 * time would be theirs: a read waits for kernel locks that they hold while they queue for a CPU.
 */
const lockstep = (count) => async (box) => {
  const restSeconds = (index) => 3 + (6 * index) / count;
  await startStandIns(box, count, { tasks: 100_000, periodSeconds: 15, prefix: ["chrt", "--idle", "0"], restSeconds });
  // The watchdog starts when every module is there.
  const payloads = () => readdirSync(box.tmp).filter((name) => name.includes("_payload_")).length;
  await until("all to have unpacked", () => payloads() === count && Date.now() % 15_000 < 12_000);
};

const MAX_RSS_MIB = 64;
const SMALL = [`${MAX_RSS_MIB} MiB`, ({ peakMiB }) => peakMiB <= MAX_RSS_MIB];
const share = (parts) => [`1/${parts} of the exporter's CPU`, ({ cpu, exporterCpu }) => cpu <= exporterCpu / parts];
const noScanOver = (seconds) => [`no scan over ${seconds} s`, ({ scansOver }) => scansOver(seconds) === 0];

const STALLED = {
  start: stalls,
  runs: 30,
  stalls: 30,
  against: "30 real reconciles",
  targets: [
    ["no dearer than 30 busy ones", ({ cpu }, busy) => cpu <= busy.cpu],
    ["helpers at fewer than half of the scans", ({ helperRuns, scans }) => helperRuns < scans / 2],
    SMALL,
  ],
};

/**
 * Each target is its words and a check, which takes the load's figures and those of the load that it is `against`.
 * `resources`, `runs`, `stalls` and `stalledTask` are what the watchdog must have seen.
 */
export const LOADS = [
  { name: "an idle operator", start: atRest(10), resources: 10, targets: [["1 m", ({ cpu }) => cpu <= 1], SMALL] },
  {
    name: "5,000 listed resources",
    start: atRest(5000),
    resources: 5000,
    withPs: true,
    targets: [["the memory limit", ({ peakMiB }) => peakMiB <= readLimitMiB()]],
  },
  { name: "300 idle processes", start: idle(300), targets: [share(15), SMALL] },
  { name: "3,000 idle processes", start: idle(3000), targets: [share(40)] },
  { name: "30 real reconciles", start: reconciles, runs: 30, withPs: true, targets: [share(5), SMALL] },
  {
    name: "a stall with 50,000 events",
    start: hugeArtifacts,
    args: ["--stall-after", "5s"],
    // The search happens once, so all of it must be inside the measurement.
    warmUpSeconds: 0,
    seconds: 15,
    runs: 1,
    stalls: 1,
    stalledTask: "Run work_lock",
    targets: [["0.5 s of CPU in all", ({ cpu, seconds }) => cpu * seconds < 500], noScanOver(0.1), SMALL],
  },
  {
    name: "large artifacts",
    start: largeArtifacts,
    args: ["--stall-after", "5s"],
    warmUpSeconds: 0,
    seconds: 15,
    runs: 2,
    stalls: 2,
    withPs: true,
    targets: [["70 MiB", ({ peakMiB }) => peakMiB <= 70]],
  },
  // The shortest threshold at which it looks at a stall as often as by default.
  { ...STALLED, name: "30 stalled runs", args: ["--stall-after", "2m"], warmUpSeconds: 125 },
  {
    ...STALLED,
    name: "30 stalled runs, an hour's scans",
    args: ["--stall-after", "2s", "--grace-period", "1500ms"],
    // At the default of 60 s that is 3,600 scans. Its CPU is given per scan, as if there were one a second.
    pace: 20,
    longer: 3,
  },
  { name: "30 stand-ins in lockstep", start: lockstep(30), runs: 30, probed: true, targets: [noScanOver(0.25)] },
  {
    name: "300 stand-ins in lockstep",
    start: lockstep(300),
    runs: 300,
    probed: true,
    against: "30 stand-ins in lockstep",
    targets: [
      noScanOver(0.25),
      ["no probe over 1 s", ({ slowestProbeMs }) => slowestProbeMs < 1000],
      ["ten times the CPU of 30", ({ cpu }, thirty) => cpu <= 10 * thirty.cpu],
    ],
  },
];
