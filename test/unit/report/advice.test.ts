import { pino } from "pino";
import { describe, expect, it } from "vitest";
import { linuxHost } from "../../../src/linux/node/host.ts";
import { toKubeEvents } from "../../../src/report/kubernetes/kube-events.ts";
import { createLogSink, LOG_FORMAT } from "../../../src/report/log.ts";

const resource = { group: "awx.ansible.com", version: "v1beta1", kind: "AWX", namespace: "prod", name: "demo" };
const stall = (wait) => ({ event: "stall", resource, job: "1", module: "k8s_exec", pid: 7, ...wait });
const typesOf = (event) => toKubeEvents(event).map(({ type }) => type);

function logged(event) {
  const lines = [];
  createLogSink(pino(LOG_FORMAT, { write: (line) => lines.push(line) }), linuxHost)(event);
  return JSON.parse(lines[0]);
}

it("logs the level as a word, and the time in RFC 3339", () => {
  const time = expect.stringMatching(/^\d{4}-\d\d-\d\dT[\d:.]+Z$/);
  expect(logged({ event: "sighted" })).toMatchObject({ level: "info", time });
});

describe("a run that is slow but at work", () => {
  it.each(["module_busy", "worker_busy"])("warns nobody as %s, and is not called stalled", (reason) => {
    const event = stall({ reason, peers: ["10.0.0.1:443"], connection: "moving", silentSeconds: 33 });
    const { level, msg, nextStep } = logged(event);
    expect([level, typesOf(event)]).toEqual(["info", ["Normal"]]);
    expect(msg).toMatch(/is slow: .* 10\.0\.0\.1:443 on which data is moving, last 33s ago/);
    expect(msg + nextStep + toKubeEvents(event)[0].message).not.toContain("stalled");
  });

  it("warns nobody when it ends, even in a failure, unlike a run that was stalled", () => {
    const over = { event: "stall_over", resource, outcome: "failed" };
    const slow = { ...over, wasOnlySlow: true };
    expect([typesOf(slow), typesOf(over)]).toEqual([["Normal"], ["Warning"]]);
    expect(JSON.stringify(logged(slow))).not.toMatch(/stalled|wasOnlySlow/);
  });
});

describe("a stall", () => {
  it("is a warning, which says what waits for the run", () => {
    const event = stall({ reason: "module_network", peers: ["10.0.0.1:443"], connection: "silent" });
    expect([logged(event).level, typesOf(event)]).toEqual(["warn", ["Warning"]]);
    expect(logged(event).msg).toContain("changes to the resource, and its deletion, wait for this run");
  });

  it.for([{ reason: "no_runner" }, { reason: "other", resource: undefined }])("holds up no resource in %j", (wait) => {
    expect(logged(stall(wait)).msg).not.toContain("wait for this run");
  });

  it("advises an abort only with its condition", () => {
    expect(logged(stall({ reason: "worker_lock" })).nextStep).toMatch(/safe to repeat: ansible-watchdog abort AWX/);
  });

  it("names a turbo-mode server, and advises no abort", () => {
    const program = { name: "python3", pid: 42 };
    const { msg, nextStep } = logged(stall({ reason: "module_network", detail: "turbo_server", program }));
    expect(msg).toContain("waits for a turbo-mode server (pid 42)");
    expect(nextStep).not.toContain("abort");
  });

  it("leaves a module that has probably finished to cure", () => {
    const { msg, nextStep } = logged(stall({ reason: "exit_hang", detail: "result_not_seen" }));
    expect(msg).toContain("probably finished");
    expect(nextStep).toMatch(/sidecar will not end the module.*: ansible-watchdog cure AWX\/prod\/demo$/);
  });
});

it.for([
  [{ event: "hang_outcome", outcome: "dry_run", resource }, "cure AWX/prod/demo --force"],
  [{ event: "hang_outcome", outcome: "excluded", job: "77" }, "cure 77"],
  [stall({ reason: "module_lock" }), "ps AWX/prod/demo"],
])("names the real resource in the advice %#", ([event, command]) => {
  const { msg, nextStep = "" } = logged(event);
  expect(msg + nextStep).toContain(`"ansible-watchdog ${command}"`);
});

it.for([
  [{ attempts: 8 }, /the task ran out of its 8 attempts/],
  [{ item: 2 }, /item 2 of the task's loop failed/],
  [{ item: 2, attempts: 8, cause: "rescued" }, /retries; item 2 of the task's loop ran out of its 8 attempts/],
])("says where a task with %j failed", ([fields, expected]) => {
  expect(logged({ event: "run_failed", outcome: "failed", runSeconds: 1, resource, ...fields }).msg).toMatch(expected);
});

it.for([
  [{ problem: "needs_token", port: "8443" }, /https:\/\/127\.0\.0\.1:8443\/metrics/],
  [{ problem: "disabled" }, /--metrics-addr.* exits if it has both/],
  [{ problem: "failed", error: "HTTP 500" }, /tokenreviews/],
])("warns with a fix, and says what is unknown, when the operator's metrics give %j", ([problem, fix]) => {
  expect(logged({ event: "cannot_read_operator_metrics", problem })).toMatchObject({
    level: "warn",
    problem: problem.problem,
    fix: expect.stringMatching(fix),
    msg: expect.stringContaining("cannot tell the leader from a standby"),
  });
});

it("says that a larger inotify queue needs a restart", () => {
  expect(logged({ event: "cannot_see_results", problem: "overflow" }).msg).toMatch(/max_queued_events.*restart/);
});
