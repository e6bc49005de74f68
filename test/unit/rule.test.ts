import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { cpuExcess, findWork, usesCpu } from "../../src/detect/idle.ts";
import { observedMs } from "../../src/detect/observed-time.ts";
import { allAccountedFor, mayOwn } from "../../src/detect/ownership.ts";
import { judge } from "../../src/detect/verdict.ts";
import { holds } from "../support/property.ts";

describe("the kill rule", () => {
  const complete = fc.record({
    unreadable: fc.constant(undefined),
    launch: fc.constantFrom("plain", "pipelined", "async"),
    isWrapper: fc.constant(true),
    payload: fc.constant({ state: "gone" }),
    onFutex: fc.constant(true),
    work: fc.constant("none"),
  });
  const WITHOUT = {
    unreadable: ["EACCES", "EIO", ""],
    launch: [undefined],
    isWrapper: [false, undefined],
    payload: ["unpacking", "present", "deleted", "unknown"].map((state) => ({ state, directory: "d", error: "EIO" })),
    onFutex: [false],
    work: [undefined, "io", "cpu", "stopped", "network", "processes"],
  };
  const ms = fc.nat(100_000);

  it("says hung when all the evidence has held for the grace period, and not before", () => {
    holds(complete, ms, ms, (evidence, idleMs, graceMs) => {
      expect(judge(evidence, idleMs, graceMs).state).toBe(idleMs >= graceMs ? "hung" : "exiting");
    });
  });

  it.each(Object.keys(WITHOUT))("says working when only `%s` is taken away, however long the wait", (piece) => {
    holds(complete, fc.constantFrom(...WITHOUT[piece]), ms, ms, (evidence, lacking, graceMs, beyondMs) => {
      expect(judge({ ...evidence, [piece]: lacking }, graceMs + beyondMs, graceMs).state).toBe("working");
    });
  });
});

describe("work", () => {
  const sample = (threads, rest = {}) => ({
    members: "1@1",
    io: 5,
    cpuMs: 0,
    hasSocket: false,
    threads: new Map(threads.map(([state, sleeps], tid) => [tid, { state, sleeps }])),
    ...rest,
  });
  const socket = { hasSocket: true };

  it.each([
    ["nothing changed", sample([["S", 1]]), sample([["S", 1]]), undefined],
    ["a thread only woke", sample([["S", 1]]), sample([["R", 9]]), undefined],
    ["a socket is open and nothing woke", sample([["S", 1]], socket), sample([["S", 1]], socket), undefined],
    ["a thread woke beside a socket", sample([["S", 1]]), sample([["S", 2]], socket), "network"],
    ["a thread woke and closed its socket", sample([["S", 1]], socket), sample([["S", 2]]), "network"],
    ["a starved thread waits for the CPU", sample([["R", 1]]), sample([["R", 1]]), "cpu"],
    ["a byte was read", sample([["S", 1]]), sample([["S", 1]], { io: 6 }), "io"],
    ["a child came", sample([["S", 1]]), sample([["S", 1]], { members: "1@1 2@2" }), "processes"],
    ["a thread waits for a disk", sample([["S", 1]]), sample([["D", 1]]), "stopped"],
    ["a thread was stopped", sample([["T", 1]]), sample([["S", 1]]), "stopped"],
  ])("when %s", (_, before, after, expected) => {
    expect(findWork(before, after, 0)).toBe(expected);
  });

  /** Whether a steady share of a core, counted in whole ticks, shows as work within 30 s. */
  const shows = (share, intervalMs) => {
    const ticksMs = (ms) => Math.floor((ms * share) / 10) * 10;
    let excessMs = 0;
    for (let ms = intervalMs; ms <= 30_000; ms += intervalMs) {
      excessMs = cpuExcess(excessMs, ticksMs(ms) - ticksMs(ms - intervalMs), intervalMs);
      if (usesCpu(excessMs)) return true;
    }
    return false;
  };

  it("draws the line at 2% of a core, at any interval", () => {
    holds(
      fc.integer({ min: 50, max: 5000 }),
      fc.nat(19),
      fc.integer({ min: 23, max: 1000 }),
      (intervalMs, low, high) => {
        expect([shows(low / 1000, intervalMs), shows(high / 1000, intervalMs)]).toEqual([false, true]);
      },
    );
  });

  it("does not hold past CPU use against a module that has stopped", () => {
    expect(usesCpu(cpuExcess(cpuExcess(0, 60_000, 1000), 0, 50))).toBe(false);
  });
});

describe("observed time", () => {
  it("never exceeds the time that passed, and leaves out a gap", () => {
    holds(fc.integer({ min: 10, max: 3_600_000 }), fc.nat(), (plannedMs, lateMs) => {
      const counted = observedMs(plannedMs + lateMs, plannedMs);
      expect(counted).toBeGreaterThan(0);
      expect(counted).toBeLessThanOrEqual(Math.min(plannedMs + lateMs, plannedMs * 1.5 + 500));
    });
    expect([observedMs(1020, 1000), observedMs(60_000, 1000)]).toEqual([1020, 100]);
  });
});

describe("a payload directory", () => {
  it.each([
    ["its zip has the module", "k8s", 100, ["k8s"], true],
    ["its zip has another", "k8s", 100, ["k8s_info"], false],
    ["its zip is unreadable", "k8s", 100, undefined, true],
    ["the module is pipelined", undefined, 100, ["k8s_info"], true],
    ["the module is deprecated", "_k8s", 100, ["k8s"], true],
    ["it is older than the module", "k8s", 99, ["k8s"], false],
    ["its birth is unknown", "k8s", Number.POSITIVE_INFINITY, ["k8s"], true],
  ])("when %s", (_, fileName, bornByMs, modules, expected) => {
    expect(mayOwn({ fileName, notBeforeMs: 100 }, { name: "", bornByMs, modules })).toBe(expected);
  });

  it("is accounted for if its true owner is among the removers, and not if removers are too few", () => {
    holds(fc.array(fc.uniqueArray(fc.nat(7)), { minLength: 1, maxLength: 8 }), fc.nat(7), (others, split) => {
      const honest = others.map((list, owner) => [...list, owner]);
      expect(allAccountedFor(honest.slice(split), honest.slice(0, split))).toBe(true);
      expect(allAccountedFor(others.map((list) => list.filter((owner) => owner < others.length - 1)))).toBe(false);
    });
    expect(allAccountedFor([["busy"]], [["busy"]])).toBe(false);
  });
});
