import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { STALL_REASONS } from "../../src/detect/stall.ts";
import { Streaks } from "../../src/detect/streaks.ts";
import { Counters } from "../../src/report/counters.ts";
import { createGauges } from "../../src/report/gauges.ts";
import { MetricRegistry } from "../../src/report/registry.ts";
import { parseMetrics } from "../support/watchdog.ts";

const HOUR = 3_600_000;
const resource = (name, kind = "AWX") => ({ group: "g", version: "v1", kind, namespace: "ns", name });

describe("consecutive failures", () => {
  it("count failed and aborted runs, ignore unknown ones, and end with a success", () => {
    const streaks = new Streaks();
    const outcomes = ["unknown", "failed", "aborted", "unknown", "failed", "successful", "failed"];
    expect(outcomes.map((outcome) => streaks.record(resource("a"), outcome, {}, 0))).toEqual([0, 1, 2, 2, 3, 0, 1]);
  });

  it("are forgotten after an hour with no run", () => {
    const streaks = new Streaks();
    for (const name of ["deleted", "running"]) streaks.record(resource(name), "failed", {}, 0);
    streaks.touch("g/v1/AWX/ns/running", HOUR - 1);
    const left = (now) => streaks.all(now).map((streak) => streak.resource.name);
    expect([left(HOUR - 1), left(HOUR)]).toEqual([["deleted", "running"], ["running"]]);
  });
});

it("stays under the documented cap with 10,000 resources, Kinds and module names, and keeps what matters", async () => {
  const registry = new MetricRegistry();
  const counters = new Counters(registry);
  const streaks = new Streaks();
  const runs = [];
  for (const _ of [1, 2, 3]) streaks.record(resource("looping"), "failed", {}, 0);
  for (let index = 0; index < 10_000; index++) {
    const one = resource(`r${index}`, `Kind${index}`);
    for (const phase of ["shutdown", "finalization"])
      counters.addHangs(index === 9999 ? "unknown" : `m${index}`, phase, 1);
    counters.runEnded(one, "failed", 1000);
    streaks.record(one, "failed", {}, index);
    const wait = { reason: STALL_REASONS[index % STALL_REASONS.length] };
    runs.push({
      resource: one,
      key: one.name,
      stalled: index >= 9000,
      wait,
      quietMs: 0,
      startedWallMs: 0,
      lastProgressWallMs: 0,
    });
  }
  createGauges(
    registry,
    "1",
  )({
    moduleStates: [],
    canInspect: true,
    dryRun: false,
    lastScanWallMs: 0,
    census: { visible: 0, zombies: 0, orphans: 0 },
    runs,
    usageOf: () => ({ cpuCores: 0, memoryBytes: 0 }),
    streaks: streaks.all(10_000),
  });
  const series = parseMetrics(await registry.render());
  const named = (wanted) => series.filter(({ name }) => name === wanted);
  const page = readFileSync(new URL("../../docs/metrics.md", import.meta.url), "utf8");
  expect(series.length).toBeLessThanOrEqual(Number(/at most ([\d,]+) series/.exec(page)[1].replace(",", "")));
  expect(named("hangs_total").reduce((sum, { value }) => sum + value, 0)).toBe(20_000);
  expect(named("hangs_total").map(({ labels }) => labels.module)).toEqual(expect.arrayContaining(["other", "unknown"]));
  expect(named("reconciles_total").reduce((sum, { value }) => sum + value, 0)).toBe(10_000);
  expect(named("reconcile_stalled")).toHaveLength(named("reconcile_start_timestamp_seconds").length);
  expect(named("reconcile_consecutive_failures")).toContainEqual(expect.objectContaining({ value: 3 }));
});
