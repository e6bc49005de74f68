import { describe, expect, it } from "vitest";
import { renderSnapshot } from "../../../src/cli/text/ps-text.ts";
import { Operator, RESOURCES } from "../../sim/ansible.ts";
import { MINUTE, SECOND, SimPod } from "../../sim/pod.ts";

// What the operator's own metrics add, on the simulated host.

const AUTO = { "operator-metrics": "auto" };
const DEMO = "AWX/prod/demo";
const failing = (pod) =>
  pod.snapshot().failing.map(({ resource, consecutiveFailures }) => [resource.name, consecutiveFailures]);

function serving(metrics = {}, operator = {}) {
  const pod = new SimPod(operator);
  pod.operator.serve(metrics);
  return pod.watch(AUTO);
}

async function reconcile(pod, result, times = 1, after = (_count) => {}) {
  for (let count = 1; count <= times; count++) {
    const run = pod.operator.reconcile();
    run.startTask();
    await pod.pass(2500);
    run.end(result);
    after(count);
    await pod.pass(200);
  }
}

describe("a failing resource", () => {
  async function failingPod(metrics = {}) {
    const pod = serving(metrics);
    await reconcile(pod, "failed", 3);
    await pod.pass(20 * SECOND);
    expect(failing(pod)).toEqual([["demo", 3]]);
    return pod;
  }

  it("is reported for as long as the operator lists it", async () => {
    const pod = await failingPod();
    await pod.pass(60 * MINUTE);
    expect(failing(pod)).toEqual([["demo", 3]]);
  });

  it("is not reported by a standby", async () => {
    const pod = await failingPod();
    pod.operator.serve({ leader: false });
    await pod.pass(20 * SECOND);
    expect(failing(pod)).toEqual([]);
    expect((await pod.status(DEMO)).known).toEqual([]);
  });

  it.each([
    ["its artifacts have gone with the container", true],
    ["its artifacts are on a volume", false],
  ])("is not reported after a failover, when %s", async (_, areArtifactsLost) => {
    const pod = await failingPod();
    pod.machine.exit(pod.operator.process);
    if (areArtifactsLost) pod.machine.remove("/tmp/ansible-operator");
    await pod.pass(5 * SECOND);
    // Its metrics are closed, so nothing says that it is a standby.
    pod.operator = new Operator(pod.machine);
    await pod.pass(20 * SECOND);
    expect([pod.snapshot().operator.up, failing(pod)]).toEqual([true, []]);
  });

  it("starts from nothing once its artifacts have gone", async () => {
    const pod = await failingPod();
    pod.machine.remove(RESOURCES);
    await reconcile(pod, "failed");
    await pod.pass(20 * SECOND);
    expect(failing(pod)).toEqual([["demo", 1]]);
  });

  it("is deleted once it has left the operator's list", async () => {
    const pod = await failingPod();
    pod.operator.serve({ names: [] });
    await pod.pass(20 * SECOND);
    expect(await pod.status(DEMO)).toMatchObject({ failing: [], atRest: [{ deleted: true }] });
  });

  it("counts, and is not called deleted, if a selector hides it from that list", async () => {
    const pod = await failingPod({ names: ["other"] });
    pod.operator.reconcile();
    expect((await pod.status(DEMO)).runs).toMatchObject([{ deleted: false }]);
  });
});

it("reports a run that reached no host until its resource has run again, though the metrics are closed", async () => {
  const pod = new SimPod().watch(AUTO);
  await reconcile(pod, "unreachable");
  await pod.pass(120 * MINUTE);
  expect(pod.snapshot().failing).toMatchObject([{ cause: "unreachable" }]);
  await reconcile(pod, "changed");
  await pod.pass(20 * SECOND);
  expect(failing(pod)).toEqual([]);
});

describe("an error of the operator", () => {
  const errorsOf = (pod) => pod.told("operator_errors").reduce((sum, { errors }) => sum + errors, 0);

  it.each([
    ["a run that has just failed", 0, 0],
    ["a run that failed half a minute ago", 30 * SECOND, 0],
    ["a run that failed minutes ago", 3 * MINUTE, 1],
  ])("beside %s", async (_, delayMs, unexplained) => {
    const pod = serving();
    await pod.pass(20 * SECOND);
    await reconcile(pod, "failed");
    await pod.pass(delayMs);
    pod.operator.serve({ errors: 1 });
    await pod.pass(2 * MINUTE);
    expect(errorsOf(pod)).toBe(unexplained);
  });

  it("counts only if the metrics could be read just before, and ps then shows it", async () => {
    const pod = serving({ errors: 7 });
    await pod.pass(20 * SECOND);
    pod.operator.reply.status = 500;
    await pod.pass(MINUTE);
    for (const errors of [20, 22]) {
      pod.operator.serve({ errors });
      await pod.pass(MINUTE);
    }
    expect(errorsOf(pod)).toBe(2);
    expect(renderSnapshot(pod.snapshot(), false)).toContain("the operator had 2 errors that no failed run explains");
  });

  it("after a finalizer leaves the resource shown as being deleted", async () => {
    const pod = serving();
    pod.operator.handOver({ deletionTimestamp: "now" });
    await reconcile(pod, "changed", 1, () => pod.operator.serve({ errors: 1 }));
    expect(renderSnapshot(await pod.status(DEMO), true)).toContain("demo: being deleted");
  });

  it.each([
    ["after each successful run means that the runs are no loop", (runs) => runs, 0],
    ["now and then does not hide a loop", (runs) => Math.floor(runs / 8), 1],
  ])("%s", async (_, errorsAfter, loops) => {
    const pod = serving();
    await reconcile(pod, "changed", 40, (runs) => pod.operator.serve({ errors: errorsAfter(runs) }));
    expect(pod.told("looping")).toHaveLength(loops);
  });
});

describe("the operator's metrics", () => {
  it("are logged as closed once for each cause, and not while the operator starts", async () => {
    const pod = new SimPod().watch(AUTO);
    await pod.pass(5 * SECOND);
    await pod.status();
    pod.operator.serve();
    await pod.pass(MINUTE);
    expect([pod.snapshot().canReadOperatorMetrics, pod.told("cannot_read_operator_metrics")]).toEqual([true, []]);
    for (const status of [401, 200, 401, 101]) {
      pod.operator.reply.status = status;
      await pod.pass(MINUTE);
      expect(pod.snapshot().canReadOperatorMetrics).toBe(status === 200);
    }
    expect(pod.told("cannot_read_operator_metrics").map(({ problem }) => problem.problem)).toEqual([
      "needs_token",
      "failed",
    ]);
    pod.operator.serve();
    expect((await pod.status()).canReadOperatorMetrics).toBe(true);
  });

  it("have no gauge and no record with --operator-metrics off", async () => {
    const pod = new SimPod().watch({ "operator-metrics": "off" });
    await pod.pass(MINUTE);
    expect(pod.snapshot()).toMatchObject({ operator: { up: true }, canReadOperatorMetrics: undefined });
    expect(pod.events).toEqual([]);
  });

  it("leave nothing behind of Kinds that have gone", async () => {
    const pod = serving();
    for (let round = 0; round < 20; round++) {
      const labels = (index) => `group="g",kind="K${round}x${index}",name="a",version="v1"`;
      pod.operator.serve({
        more: Array.from({ length: 300 }, (_, index) => `resource_created_at_seconds{${labels(index)}} 1`),
      });
      await pod.pass(15 * SECOND);
    }
    const { slots, errors, list } = pod.watchdog.last.workload;
    expect([slots.size, errors.size, list.resources.size]).toEqual([100, 100, 301]);
  });

  it.each([
    ["--leader-elect", false],
    ["--enable-leader-election=True", false],
    ["--leader-elect=false", undefined],
    ["--leader-election-id=awx", undefined],
  ])("of an old operator with %s and no controller give %s for whether it leads", async (flag, leader) => {
    const pod = serving({}, { argv: ["ansible-operator", "run", flag] });
    pod.operator.reply.body = 'rest_client_requests_total{code="200"} 4\n';
    expect((await pod.status()).operator.leader).toBe(leader);
  });
});
