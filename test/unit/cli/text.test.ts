import { describe, expect, it } from "vitest";
import { renderOperator, renderWhatIsOff } from "../../../src/cli/text/operator-text.ts";
import { renderSnapshot } from "../../../src/cli/text/ps-text.ts";
import { describeWait } from "../../../src/report/messages/stalls.ts";

const resource = { group: "awx.ansible.com", version: "v1beta1", kind: "AWX", namespace: "prod", name: "demo" };
const HEALTHY = {
  source: "sidecar",
  operator: { up: true, forSeconds: 600 },
  ...{ canReadStacks: true, canSeeResults: true, canSeeLockWaits: true, canMeasureTraffic: true, dryRun: false },
  ...{ runs: [], failing: [], looping: [], otherModules: [], helpers: [], slots: [], waiting: [], operatorErrors: [] },
  processes: {},
};
const FAILING = { resource, job: "4", outcome: "failed", runSeconds: 9, consecutiveFailures: 3, endedSecondsAgo: 125 };

const ps = (fields, isNamed = false) => renderSnapshot({ ...HEALTHY, ...fields }, isNamed);

/** A run that is stalled if it has a `wait`. */
function run(wait, fields = {}) {
  const advised = { reason: "other", module: "k8s", pid: 11, ...wait };
  return {
    ...{ resource, job: "5", pid: 10, ageSeconds: 400, quietSeconds: wait ? 360 : 2, memoryBytes: 0, cpuCores: 0 },
    stalled: wait !== undefined,
    wait: { ...advised, ...describeWait(advised, { resource: fields.resource ?? resource }) },
    processes: [{ pid: 10, parentPid: 1, role: "runner", state: "S" }],
    modules: [],
    ...fields,
  };
}

describe("ps", () => {
  it("says first that dry run is on", () => {
    expect(ps({ dryRun: true })).toMatch(/^Dry run is on/);
    expect(ps({})).not.toContain("Dry run");
  });

  it("has one block for a resource that fails and runs again, and says how long ago it failed", () => {
    expect(ps({ runs: [run()], failing: [FAILING] }).split("\n\n")[1]).toBe(`AWX prod/demo: FAILING, 3 runs in a row
  why   job 4 failed 2m5s ago, after 9s
  next  See Ansible's output in the operator's log. For the error's text: ansible-watchdog history AWX/prod/demo --errors
  also  running now, last progress 2s ago
  run   job 5, running for 6m40s, 0 MiB, 0 cores`);
  });

  it("heads a resource's block with its stall, and keeps another resource apart", () => {
    const other = run(undefined, { resource: { ...resource, name: "other" } });
    const text = ps({ runs: [run({ reason: "worker_lock" }), other], failing: [FAILING] });
    expect(text.match(/^(AWX \S+| {2}also ) \w+/gm)).toEqual([
      "AWX prod/demo: STALLED",
      "  also  FAILING",
      "AWX prod/other: last",
    ]);
    expect(text).toContain("note  changes to the resource, and its deletion, wait for this run");
  });

  it("shows a process tree only for a run that is stalled or named, but always a module that hangs", () => {
    const texts = [ps({ runs: [run()] }), ps({ runs: [run()] }, true), ps({ runs: [run({ reason: "other" })] })];
    expect(texts.map((text) => text.includes("10 runner"))).toEqual([false, true, true]);
    const modules = [
      { pid: 11, module: "k8s", reason: "hangs", looksHealthy: false },
      { pid: 12, module: "uri", looksHealthy: true },
    ];
    expect(ps({ runs: [run(undefined, { modules })] }).match(/\d+ module .*/g)).toEqual(["11 module k8s: hangs"]);
  });

  it("calls a run that is at work slow, and does not count it as stalled", () => {
    const text = ps({ runs: [run({ reason: "module_busy" })] });
    expect(text).toContain("demo: SLOW, no progress for 6m0s (module_busy)");
    expect(text).toContain("1 reconcile, 0 stalled, 1 slow.");
  });

  it("offers an abort with its condition, and none for a turbo-mode server or a module that cure can end", () => {
    const textOf = (wait) => ps({ runs: [run(wait)] });
    expect(textOf({ reason: "module_lock" })).toMatch(/abort AWX\/prod\/demo\n.*safe to repeat/);
    const clusterScoped = run({ reason: "module_lock" }, { resource: { ...resource, namespace: "" } });
    expect(ps({ runs: [clusterScoped] })).toMatch(/abort AWX\/demo$/m);
    expect(textOf({ reason: "module_network", detail: "turbo_server" })).not.toContain("abort");
    expect(textOf({ reason: "exit_hang", detail: "result_not_seen" })).not.toContain("abort");
  });

  it("does not claim that a resource which the operator does not list is deleted", () => {
    for (const fields of [{ atRest: [{ resource, deleted: true }] }, { runs: [run(undefined, { deleted: true })] }])
      expect(ps(fields, true)).toContain("not listed: deleted, or hidden by a selector");
  });
});

describe("doctor", () => {
  it("sends nobody to a leader that may not exist just after a rollout", () => {
    const advice = (forSeconds) =>
      renderOperator({ operator: { up: true, leader: false, forSeconds }, slots: [] }).at(-1);
    expect(advice(10)).toContain("may still hold the lease");
    expect([10, 600].map((seconds) => advice(seconds).includes("Ask the leader"))).toEqual([false, true]);
  });

  it("lists what is off", () => {
    expect(renderWhatIsOff(HEALTHY)).toBe("Nothing is known to be off.");
    expect(renderWhatIsOff({ ...HEALTHY, canReadStacks: false, operator: { up: true, metricsProblem: {} } })).toBe(
      "What is off: reading Python stacks; reading the operator's own metrics.",
    );
  });
});
