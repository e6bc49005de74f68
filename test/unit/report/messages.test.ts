import { describe, expect, it } from "vitest";
import { describeEvent } from "../../../src/report/messages/records.ts";
import { describeWait } from "../../../src/report/messages/stalls.ts";

const resource = { group: "awx.ansible.com", version: "v1beta1", kind: "AWX", namespace: "prod", name: "demo" };

describe("the advice on a stall", () => {
  it("says when the container is throttled, and still ends in the command to paste", () => {
    const { summary, nextStep } = describeWait({ reason: "no_worker", cpuThrottled: 0.8 }, { resource, job: "1" });
    expect(summary).toContain("CPU limit 80% of the time");
    expect(nextStep).toMatch(/raise .* CPU limit.*: ansible-watchdog abort AWX\/prod\/demo$/);
    expect(JSON.stringify(describeWait({ reason: "no_worker" }, { resource }))).not.toContain("CPU limit");
  });

  it("promises a retry only where an operator gives one", () => {
    const wait = { reason: "worker_lock", pid: 7 };
    expect(describeWait(wait, { resource, job: "1" }).nextStep).toContain("starts again");
    expect(describeWait(wait, { job: "77" }).nextStep).toMatch(/then fails: ansible-watchdog abort 77$/);
  });

  it("gives no command for a name that a shell would act on", () => {
    expect(describeWait({ reason: "worker_lock", pid: 7 }, { job: "1; reboot" }).nextStep).not.toContain("reboot");
  });

  it("does not suspect a deadlock while data is moving", () => {
    const wait = { reason: "module_lock", module: "k8s_cp", pid: 7, peers: ["10.0.0.1:443"] };
    expect(describeWait({ ...wait, connection: "moving" }, {}).nextStep).not.toContain("deadlock");
    expect(describeWait({ ...wait, connection: "silent" }, {}).nextStep).toContain("deadlock");
  });
});

describe("a record's sentence, which Kubernetes Events carry too", () => {
  const task = { name: "Log in with hunter2", action: "uri", path: "main.yml:3" };

  it.for([
    { event: "stall", reason: "retrying", attempts: 3, task },
    { event: "run_failed", outcome: "failed", cause: "rescued", runSeconds: 1, task },
    { event: "looping", runs: 10, changedTasks: [task] },
    { event: "operator_died", pid: 1, runs: [{ resource, task }] },
  ])("names no task for $event", (event) => {
    expect(describeEvent({ resource, ...event })).not.toContain("hunter2");
  });
});
