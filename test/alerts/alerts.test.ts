import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { parse } from "yaml";

const RULES = "charts/ansible-watchdog/files/alerts.yaml";
const read = (path) => readFileSync(path, "utf8");

const rules = parse(read(RULES)).groups.flatMap((group) => group.rules);
const caseFiles = readdirSync("test/alerts")
  .filter((name) => name.endsWith(".yaml"))
  .map((name) => `test/alerts/${name}`);
const cases = caseFiles.flatMap((file) => parse(read(file)).tests.flatMap((test) => test.alert_rule_test ?? []));

function expectPromtoolToPass(...args) {
  const { error, status, stdout, stderr } = spawnSync("promtool", args, { encoding: "utf8" });
  if (error) throw new Error(`cannot run promtool (${error.message}); "npm test" fetches it`);
  expect(status, stdout + stderr).toBe(0);
}

describe("the alert rules", () => {
  it("are a valid Prometheus rule file as they stand", () => {
    expectPromtoolToPass("check", "rules", "--lint-fatal", RULES);
  });

  it.each(caseFiles)("behave as %s says", (file) => {
    expectPromtoolToPass("test", "rules", file);
  });
});

describe.each(rules)("$alert", ({ alert, annotations }) => {
  it("has a case in which it fires", () => {
    expect(cases.filter(({ alertname }) => alertname === alert).flatMap((one) => one.exp_alerts)).not.toEqual([]);
  });

  it("links to its own section of the runbook", () => {
    expect(annotations.runbook_url).toBe(`docs/runbook.md#${alert.toLowerCase()}`);
    expect(read("docs/runbook.md").split("\n")).toContain(`## ${alert}`);
  });
});
