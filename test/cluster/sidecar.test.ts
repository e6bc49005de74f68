import { describe, expect, it } from "vitest";
import { readYaml, viaParentChart } from "../chart/routes.ts";
import { eventually, image } from "./cluster.ts";
import { CONTAINER, Operator, PROMPTLY_MS, UNDISTURBED } from "./operator.ts";

const settings = { gracePeriod: "2s", stallAfter: "5s" };
const SCANS_IN_THREE_GRACE_PERIODS = 6;

async function start(context, change = (_pod) => {}, sidecar = { settings }) {
  const deployment = viaParentChart({ image, sidecar });
  change(deployment.spec.template.spec);
  return Operator.for(context, deployment);
}

describe.concurrent("the sidecar", () => {
  it("cures a hang, spares and names a stalled run beside it, and lets the pod go promptly", async (context) => {
    const operator = await start(context);
    const slow = await operator.reconcile("slow", "work_lock");
    await operator.expectCure();
    const resource = { kind: "Widget", resource_namespace: operator.namespace.name, resource_name: "slow" };
    await operator.expectMetric("reconcile_stalled", { ...resource, reason: "module_lock" }, 1);
    await operator.expectMetric("reconciles_total", { kind: "Widget", outcome: "successful" }, 1);
    await eventually(async () =>
      expect(await operator.metric("reconcile_memory_bytes", resource)).toBeGreaterThan(10e6),
    );
    expect(await operator.records()).toContainEqual(
      expect.objectContaining({ event: "hang_outcome", outcome: "killed" }),
    );

    // Two people at once, within the sidecar's memory limit.
    const [ps, doctor] = await Promise.all([operator.watchdog("ps"), operator.watchdog("doctor")]);
    expect(ps).toContain(`${operator.namespace.name}/slow`);
    expect(ps).toContain("module_lock");
    expect(doctor).not.toMatch(/shareProcessNamespace|runAs/);
    await expect(operator.fetch(9742, "/status")).rejects.toThrow(/forbidden/i);

    await operator.signal("USR1", slow);
    await operator.expectSuccess("slow");
    expect(await operator.health()).toEqual(UNDISTURBED);
    expect(await operator.terminate()).toBeLessThan(PROMPTLY_MS);
  });

  it("works with an arbitrary uid for the whole pod, and follows the dry-run annotation with no restart", async (context) => {
    const operator = await start(context, (pod) => {
      Object.assign(pod.securityContext, { runAsUser: 1000680000, fsGroup: 1000680000 });
    });
    expect(await operator.exec(CONTAINER, "id", "-u")).toBe("1000680000\n");
    const annotate = (value) =>
      operator.namespace.kubectl("annotate", "pod", operator.name, "--overwrite", `ansible-watchdog/dry-run=${value}`);
    await operator.expectMetric("dry_run", {}, 0);

    await annotate(true);
    await operator.expectMetric("dry_run", {}, 1);
    await operator.reconcile("hung", "hang_thread");
    await operator.expectMetric("modules", { state: "hung" }, 1);
    await operator.scans(SCANS_IN_THREE_GRACE_PERIODS);
    expect(await operator.state("hung")).toBe("running");
    expect(await operator.metric("kills_total")).toBe(0);

    await annotate(false);
    await operator.expectSuccess("hung");
    await operator.expectMetric("kills_total", {}, 1);
    expect(await operator.health()).toEqual(UNDISTURBED);
  });

  it("accepts every setting that the chart offers", async (context) => {
    const offered = readYaml("charts/ansible-watchdog/values.schema.json").properties.sidecar.properties.settings;
    const all = {
      ...settings,
      gracePeriod: "30s,k8s=2s",
      restlessGracePeriod: false,
      stacks: false,
      kubeEvents: true,
      operatorMetrics: "https://127.0.0.1:8443/metrics",
      dryRun: true,
      interval: "500ms",
      excludeModule: ["k8s", "k8s_exec"],
      abortAfter: "1h30m,Widget=off",
      abortReason: offered.properties.abortReason.items.enum,
      logLevel: "info",
    };
    expect(Object.keys(all).sort()).toEqual(Object.keys(offered.properties).sort());

    const operator = await start(context, undefined, { settings: all });
    await operator.expectMetric("dry_run", {}, 1);
    await operator.expectMetric("can_read_stacks", {}, 0);
    // The watchdog warns by name of a variable that it does not know.
    expect(JSON.stringify(await operator.records())).not.toContain("ANSIBLE_WATCHDOG_");
  });
});
