import { readFileSync } from "node:fs";
import { beforeAll, describe, expect, it } from "vitest";
import { createCounterSink } from "../../../src/report/metrics/counters.ts";
import { createGauges } from "../../../src/report/metrics/gauges.ts";
import { createOwnMetrics, MetricRegistry } from "../../../src/report/metrics/registry.ts";
import { MAX_STREAKS } from "../../../src/report/snapshot.ts";
import { parseMetrics } from "../../support/watchdog.ts";

const CROWD = 10_000;
const many = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const resource = (name) => ({ group: "g", version: "v1", kind: `Kind${name}`, namespace: "ns", name });
const task = (line) => ({ name: "A task", path: `main.yml:${line}` });

const run = (name, changes = {}) => ({
  resource: resource(name),
  task: task(1),
  stalled: true,
  wait: { reason: "other" },
  startTimestampSeconds: 0,
  lastProgressTimestampSeconds: 0,
  cpuCores: 0,
  memoryBytes: 0,
  modules: [],
  ...changes,
});

/** Renders each snapshot in turn, and returns a way to look up the series of the last. */
async function scrape(snapshots, events = []) {
  const registry = new MetricRegistry();
  createOwnMetrics(registry, { list: () => [] }, "1").update(0);
  events.forEach(createCounterSink(registry));
  const setGauges = createGauges(registry);
  const lists = { runs: [], otherModules: [], failing: [], looping: [], backToBack: [], helpers: [], slots: [] };
  const flags = { canInspect: true, canReadStacks: true, dryRun: false };
  for (const snapshot of snapshots) {
    setGauges({ ...lists, ...flags, processes: { visible: 0, zombies: 0, orphans: 0 }, ...snapshot });
  }
  const all = parseMetrics(await registry.render());
  return (wanted) => all.filter(({ name }) => wanted === undefined || name === wanted);
}

describe("with 10,000 resources, Kinds and module names", () => {
  let series = () => [];
  const total = (name) => series(name).reduce((sum, { value }) => sum + value, 0);

  beforeAll(async () => {
    const events = many(CROWD, (index) => [
      ...["shutdown", "finalization"].map((phase) => ({
        event: "hang",
        phase,
        module: index ? `m${index}` : "unknown",
      })),
      { event: "run_failed", resource: resource(`r${index}`), outcome: "failed", runSeconds: 1 },
      { event: "operator_errors", ...resource(`r${index}`), errors: 1 },
    ]);
    const snapshot = {
      runs: many(CROWD, (index) => run(`r${index}`)),
      // A snapshot holds no more streaks than this.
      failing: many(MAX_STREAKS, (index) => ({
        resource: resource(`f${index}`),
        task: task(2),
        consecutiveFailures: 3,
      })),
      looping: many(CROWD, (index) => ({ resource: resource(`l${index}`), changedTasks: [task(3)] })),
      backToBack: many(CROWD, (index) => ({ resource: resource(`l${index}`), runs: 10 })),
      slots: many(CROWD, (index) => ({ group: "g", version: "v1", kind: `Kind${index}`, slots: 1, waiting: 1 })),
      operator: { up: true, leader: true },
      canReadOperatorMetrics: true,
    };
    series = await scrape([snapshot], events.flat());
  });

  it("the series stay under the documented cap", () => {
    const page = readFileSync(new URL("../../../docs/reference/metrics-and-logs.md", import.meta.url), "utf8");
    expect(series().length).toBeLessThanOrEqual(Number(/at most ([\d,]+) series/.exec(page)[1].replace(",", "")));
  });

  it("the counters lose no event", () => {
    expect(["hangs_total", "reconciles_total", "operator_errors_total"].map(total)).toEqual([2 * CROWD, CROWD, CROWD]);
    const modules = series("hangs_total").map(({ labels }) => labels.module);
    expect(modules).toEqual(expect.arrayContaining(["other", "unknown"]));
  });

  it("every stalled resource that has a series keeps its task", () => {
    const names = (name) => series(name).map(({ labels }) => labels.resource_name);
    expect(names("reconcile_stalled")).toHaveLength(100);
    expect(names("reconcile_task_info")).toEqual(expect.arrayContaining(names("reconcile_stalled")));
  });
});

describe("the series that the alerts join", () => {
  it("give one reason and one task per resource, those of the run that holds its slot", async () => {
    const runs = [
      run("a", { wait: { reason: "no_runner" } }),
      run("a", { wait: { reason: "worker_lock" }, task: task(2) }),
    ];
    const series = await scrape([
      { runs, failing: [{ resource: resource("a"), task: task(3), consecutiveFailures: 1 }] },
    ]);
    expect(series("reconcile_stalled")).toMatchObject([{ labels: { reason: "worker_lock" } }]);
    expect(series("reconcile_task_info")).toMatchObject([{ labels: { task_path: "main.yml:2" } }]);
  });

  it("go with their cause, and a healthy run has none", async () => {
    const troubled = {
      runs: [run("a")],
      failing: [{ resource: resource("b"), task: task(2), consecutiveFailures: 1 }],
      backToBack: [{ resource: resource("c"), runs: 2 }],
    };
    const count = (series) =>
      ["stalled", "task_info", "consecutive_failures", "back_to_back_runs"].map(
        (name) => series(`reconcile_${name}`).length,
      );
    expect(count(await scrape([troubled]))).toEqual([1, 2, 1, 1]);
    expect(count(await scrape([troubled, { runs: [run("a", { stalled: false })] }]))).toEqual([0, 0, 0, 0]);
  });
});

it("has can_read_operator_metrics only while that is known", async () => {
  const values = async (...snapshots) =>
    (await scrape(snapshots))("can_read_operator_metrics").map(({ value }) => value);
  const [open, closed] = [{ canReadOperatorMetrics: true }, { canReadOperatorMetrics: false }];
  expect([await values(open), await values(open, closed), await values(closed, {})]).toEqual([[1], [0], []]);
});

it("counts a kill that failed apart from one that ended its module, and a forced one not at all", async () => {
  const outcomes = [{ outcome: "killed" }, { outcome: "failed" }, { outcome: "failed" }, { outcome: "gone" }];
  const events = [...outcomes, { outcome: "killed", forced: true }].map((one) => ({ event: "hang_outcome", ...one }));
  const series = await scrape([], events);
  expect([series("kills_total"), series("kill_failures_total")]).toMatchObject([[{ value: 1 }], [{ value: 2 }]]);
});
