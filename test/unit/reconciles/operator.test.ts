import { describe, expect, it } from "vitest";
import { Answers, Effects } from "../../../src/model/scan.ts";
import { controllerOf, parseOperatorMetrics } from "../../../src/reconciles/operator/metrics-text.ts";
import { isDeleted, updateResourceList } from "../../../src/reconciles/operator/resource-list.ts";
import { addFailure, addReading, NO_ERRORS } from "../../../src/reconciles/operator/unexplained-errors.ts";
import { NO_WORKLOAD } from "../../../src/reconciles/operator/workload.ts";
import { stepStreaks } from "../../../src/reconciles/streaks/live-streaks.ts";
import { metricsText } from "../../support/operator.ts";

const KIND = "awx.ansible.com/v1beta1/AWX";
const KEY = `${KIND}/prod/demo`;
const parse = (options) => parseOperatorMetrics(metricsText(options));

describe("the operator's metrics", () => {
  it("are found under a controller's name with or without the version", () => {
    const text = metricsText({ slots: 3, busy: 2, queued: 1, errors: 4 });
    for (const variant of [text, text.replaceAll("awx-controller", "awx-v1beta1-controller")]) {
      expect(controllerOf(parseOperatorMetrics(variant), KIND)).toEqual({ slots: 3, busy: 2, queued: 1, errors: 4 });
    }
  });

  it("give no resource whose name is unfit for a terminal", () => {
    expect([...parse({ names: ["demo", "a\u001b[2J", "a/b"] }).resources.keys()]).toEqual([KEY]);
  });
});

describe("a resource that is not listed", () => {
  it("is not deleted while a new operator has yet to list its resources", () => {
    const first = updateResourceList(undefined, parse(), 1000, 0);
    expect(isDeleted(first, KEY, 0)).toBe(false);
    expect(isDeleted(updateResourceList(first, parse(), 31_000, 0), KEY, 0)).toBe(true);
  });

  it("is not deleted if it had a run after the list was read", () => {
    const list = updateResourceList(undefined, parse({ names: ["other"] }), 1000, 0);
    expect([isDeleted(list, KEY, 999), isDeleted(list, KEY, 1001)]).toEqual([true, false]);
  });
});

describe("an error of the operator", () => {
  const read = (count) => (errors, now) => addReading(errors, count, true, now);

  it.each([
    ["a run that failed just before", [read(0), addFailure, read(1), read(1)], 0],
    ["a run that is recorded one reading later", [read(0), read(1), addFailure, read(1)], 0],
    ["a run that failed minutes before", [read(0), addFailure, ...Array(5).fill(read(0)), read(1), read(1)], 1],
    ["no run", [read(7), read(9), read(9)], 2],
  ])("beside %s", (_, steps, unexplained) => {
    expect(steps.reduce((errors, step, index) => step(errors, index * 15_000), NO_ERRORS).total).toBe(unexplained);
  });

  it.each([
    ["after each successful run means that the runs are no loop", (runs) => runs, false],
    ["now and then does not hide a loop", (runs) => Math.floor(runs / 5), true],
  ])("%s", (_, errorsAfter, isLoop) => {
    const resource = { group: "awx.ansible.com", version: "v1beta1", kind: "AWX", namespace: "prod", name: "demo" };
    const effects = new Effects();
    let streaks = new Map();
    for (let run = 1; run <= 15; run++) {
      const now = run * 1000;
      const result = { resource, outcome: "successful" };
      const outcomes = [{ result, runId: "run", startedWallMs: now - 900, endedWallMs: now, slackMs: 0, startupMs: 0 }];
      const workload = { ...NO_WORKLOAD, errors: new Map([[KIND, { ...NO_ERRORS, total: errorsAfter(run) }]]) };
      const scan = { now, wallMs: now, answers: new Answers() };
      streaks = stepStreaks(streaks, { outcomes, running: [], workload }, scan, effects);
    }
    expect(effects.requests.some(({ kind }) => kind === "changes")).toBe(isLoop);
  });
});
