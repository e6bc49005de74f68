import { randomUUID } from "node:crypto";
import { readdirSync, writeFileSync } from "node:fs";
import { until } from "../support/wait.ts";

const processCount = () => readdirSync("/proc").filter((name) => /^\d/.test(name)).length;

const idle = (count) => async (box) => {
  const before = processCount();
  await box.spawn(["sh", "-c", `for i in $(seq ${count - 1}); do sleep 86400 & done; wait`]);
  await until(`${count} processes`, () => processCount() >= before + count);
};

/** Modules of the usual kinds come and go all the time, and share one /tmp. */
async function reconciles(box) {
  const first = [];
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
    await box.reconcile([started.task, forever], { resource: `awx.ansible.com/v1beta1/AWX/prod/awx-${index}` });
    first.push(started);
  }
  for (const { pid } of first) await pid(300_000);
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

export const MAX_RSS_MIB = 64;

/** `meets` takes the millicores of the watchdog and of process-exporter, and how many scans took over 0.1 s. */
export const LOADS = [
  { name: "an idle operator", start: async () => {}, target: "at most 1 m", meets: (ours) => ours <= 1 },
  { name: "300 idle processes", start: idle(300), target: "at most 1/4", meets: (ours, theirs) => ours <= theirs / 4 },
  {
    name: "3,000 idle processes",
    start: idle(3000),
    target: "at most 1/10",
    meets: (ours, theirs) => ours <= theirs / 10,
    anyMemory: true,
  },
  { name: "30 real reconciles", start: reconciles, runs: 30, target: "less", meets: (ours, theirs) => ours < theirs },
  {
    name: "a stall with 50,000 events",
    start: hugeArtifacts,
    args: ["--stall-after", "20s"],
    runs: 1,
    stalledTask: "Run work_lock",
    target: "no scan over 0.1 s",
    meets: (_ours, _theirs, slowScans) => slowScans === 0,
  },
];
