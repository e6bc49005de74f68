import { describe, expect, it } from "vitest";
import { decide } from "../../../src/hangs/rule.ts";
import { MINUTE, SECOND, settingsOf } from "../../sim/pod.ts";

// Each gate of the kill rule, closed alone on a module that would otherwise be ended.

const HUNG = {
  name: "k8s",
  underRootPid: true,
  unreadable: undefined,
  launch: "plain",
  isWrapper: true,
  stack: "nothing",
  stdout: "written",
  payload: "gone",
  isFinalizing: false,
  work: "none",
  hasChildProgram: false,
  hasForks: false,
  hadChild: false,
  hasTimer: false,
  awaitsAnswer: false,
  idleMs: 30 * SECOND,
  stillMs: 30 * SECOND,
};

const decideOn = (change, flags = {}, dryRun = false) => decide({ ...HUNG, ...change }, settingsOf(flags), dryRun);

describe("the kill rule", () => {
  it.each([
    {},
    { stdout: "written_earlier" },
    { stdout: "unknown", isFinalizing: true },
    { stack: "shutdown", stdout: "unknown", payload: "present" },
    { stack: "shutdown", stdout: "unwatched" },
    { stack: "shutdown", hadChild: true },
    { stack: "no_wrapper", stdout: "unknown" },
    { stack: "no_wrapper", payload: "present", isFinalizing: true },
    { isFinalizing: true, hadChild: true },
    { name: undefined },
  ])("ends a still module after its grace period, given %j", (change) => {
    expect(decideOn(change)).toMatchObject({ gate: "hung", plan: "kill", kind: "still" });
  });

  it.each([
    [{ underRootPid: false }, "scope", "outside_root"],
    [{ unreadable: "EIO" }, "scope", "unreadable"],
    [{ launch: undefined }, "scope", "not_launched"],
    [{ isWrapper: false }, "scope", "no_wrapper"],
    [{ isWrapper: undefined }, "scope", "no_wrapper"],
    [{ stack: "work" }, "proof", "stack_shows_work"],
    [{ stdout: "empty" }, "proof", "no_result"],
    [{ stdout: "empty", stack: "shutdown", isFinalizing: true }, "proof", "no_result"],
    [{ payload: "present" }, "proof", "payload"],
    [{ stack: "no_wrapper", payload: "present" }, "proof", "payload"],
    [{ stack: "no_wrapper", payload: "unknown" }, "proof", "payload"],
    [{ payload: "unpacking" }, "proof", "payload"],
    [{ payload: "unknown" }, "proof", "payload"],
    [{ stdout: "unwatched", isFinalizing: true }, "proof", "unwatched"],
    [{ stdout: "unknown" }, "proof", "write_not_seen"],
    [{ work: undefined }, "idleness", "first_reading"],
    [{ work: "traffic" }, "idleness", "traffic"],
    [{ hasChildProgram: true }, "idleness", "program"],
  ])("never ends one with %j", (change, gate, why) => {
    expect(decideOn({ ...change, idleMs: 1e9, stillMs: 1e9 })).toEqual({ gate, why });
  });

  it("waits for the whole grace period", () => {
    expect(decideOn({ idleMs: 29_999, stillMs: 29_999 })).toMatchObject({ gate: "grace", leftMs: 1 });
  });

  it.each([
    [{ stillMs: 0 }, undefined],
    [{ awaitsAnswer: true }, "answer"],
    [{ hasTimer: true }, "timer"],
    [{ hasForks: true }, "forks"],
    [{ hadChild: true }, "had_child"],
    [{ hadChild: true, stack: "no_wrapper" }, "had_child"],
  ])("waits for the restless grace period given %j", (change, pending) => {
    const after = (idleMs, flags) => decideOn({ idleMs, stillMs: idleMs, ...change }, flags);
    expect(after(5 * MINUTE - 1)).toEqual({ gate: "grace", leftMs: 1, pending });
    expect(after(5 * MINUTE)).toEqual({ gate: "hung", plan: "kill", kind: "restless", pending });
    expect(after(1e9, { "restless-grace-period": "off" }).gate).toBe("grace");
  });

  it.each(["k8s", "my.k8s", undefined])("gives the module %s no less than its own grace period", (name) => {
    const flags = { "grace-period": "30s,k8s=10m", "restless-grace-period": "1m" };
    expect(decideOn({ name, idleMs: 9 * MINUTE, stillMs: 9 * MINUTE }, flags)).toMatchObject({ leftMs: MINUTE });
  });

  it.each([
    [{ name: "K8s" }, "k8s", "excluded"],
    [{ name: "db.backup" }, "db.backup", "excluded"],
    [{ name: undefined }, "helm", "excluded"],
    [{ name: "k8s" }, "helm", "kill"],
  ])("given %j and --exclude-module %s, plans: %s", (change, excluded, plan) => {
    expect(decideOn(change, { "exclude-module": excluded }).plan).toBe(plan);
  });

  it("plans no kill in dry run", () => {
    expect(decideOn({}, {}, true).plan).toBe("dry_run");
  });
});
