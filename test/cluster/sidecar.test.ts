import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { byName, operatorDeployment, readYaml, viaParentChart } from "../chart/routes.ts";
import { eventually, IMAGE, image, Namespace } from "./cluster.ts";
import { Operator, PROMPTLY_MS, UNDISTURBED } from "./operator.ts";

const settings = { gracePeriod: "2s", stallAfter: "5s" };
const SEVERAL_GRACE_PERIODS_MS = 8000;

async function start(context, change = (_pod) => {}, sidecar = { settings }) {
  const namespace = await Namespace.for(context);
  const deployment = viaParentChart({ image, sidecar });
  change(deployment.spec.template.spec);
  await namespace.apply(deployment);
  return Operator.in(namespace);
}

describe.concurrent("without the sidecar", () => {
  it("a run hangs, and kubectl debug shows why with no restart", async (context) => {
    const namespace = await Namespace.for(context);
    await namespace.apply(operatorDeployment());
    const operator = await Operator.in(namespace);
    const pid = await operator.reconcile("stuck", "hang_del");
    await sleep(SEVERAL_GRACE_PERIODS_MS);

    const options = [`--image=${IMAGE}`, "--target=manager", "--profile=restricted", "--container=look"];
    await namespace.kubectl("debug", operator.name, ...options, "--", "ansible-watchdog", "ps");
    const ended = await eventually(async () => {
      const { status } = await namespace.get("pod", operator.name);
      expect(status.ephemeralContainerStatuses[0].state).toHaveProperty("terminated");
      return status.ephemeralContainerStatuses[0].state.terminated;
    });
    expect(ended.exitCode).toBe(0);
    const output = await namespace.kubectl("logs", operator.name, "-c", "look");
    for (const text of [`${namespace.name}/stuck`, "Apply the widget", `${pid}`, "finished"])
      expect(output).toContain(text);

    expect((await operator.widget("stuck")).status).toBe("running");
    expect(await operator.health()).toEqual({ ready: true, restarts: { manager: 0 } });
  });
});

describe.concurrent("the sidecar", () => {
  it("cures a hang, spares and names a stalled run beside it, and lets the pod go promptly", async (context) => {
    const operator = await start(context);
    const slow = await operator.reconcile("slow", "work_lock");
    await operator.expectCure();
    const resource = { kind: "Widget", resource_namespace: operator.namespace.name, resource_name: "slow" };
    await operator.expectMetric("reconcile_stalled", { ...resource, reason: "module_lock" }, 1);
    await operator.expectMetric("reconciles_total", { kind: "Widget", outcome: "successful" }, 1);
    expect(await operator.metric("reconcile_memory_bytes", resource)).toBeGreaterThan(10e6);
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
    expect(await operator.outcome("slow")).toBe("successful");
    expect(await operator.health()).toEqual(UNDISTURBED);
    expect(await operator.terminate()).toBeLessThan(PROMPTLY_MS);
  });

  it("works with an arbitrary uid for the whole pod", async (context) => {
    const operator = await start(context, (pod) => {
      Object.assign(pod.securityContext, { runAsUser: 1000680000, fsGroup: 1000680000 });
    });
    expect(await operator.exec("manager", "id", "-u")).toBe("1000680000\n");
    await operator.expectCure();
  });

  it("follows the dry-run annotation with no restart", async (context) => {
    const operator = await start(context);
    const annotate = (value) =>
      operator.namespace.kubectl("annotate", "pod", operator.name, "--overwrite", `ansible-watchdog/dry-run=${value}`);
    expect(await operator.metric("dry_run")).toBe(0);

    await annotate(true);
    await operator.expectMetric("dry_run", {}, 1);
    await operator.reconcile("hung", "hang_thread");
    await operator.expectMetric("modules", { state: "hung" }, 1);
    await sleep(SEVERAL_GRACE_PERIODS_MS);
    expect((await operator.widget("hung")).status).toBe("running");
    expect(await operator.metric("kills_total")).toBe(0);

    await annotate(false);
    expect(await operator.outcome("hung")).toBe("successful");
    await operator.expectMetric("kills_total", {}, 1);
    expect(await operator.health()).toEqual(UNDISTURBED);
  });

  it.for([
    {
      fix: "runAsGroup",
      change: (pod) => Object.assign(byName(pod.containers).securityContext, { runAsUser: 1001, runAsGroup: 1001 }),
    },
    {
      fix: "runAsUser",
      change: (pod) => Object.assign(byName(pod.containers).securityContext, { runAsUser: 1002, runAsGroup: 0 }),
    },
    { fix: "shareProcessNamespace", change: (pod) => Object.assign(pod, { shareProcessNamespace: false }) },
  ])("with a wrong $fix kills nothing, stays ready and names the fix", async ({ fix, change }, context) => {
    const operator = await start(context, change);
    await operator.reconcile("hung", "hang_del");
    await sleep(SEVERAL_GRACE_PERIODS_MS);

    expect((await operator.widget("hung")).status).toBe("running");
    expect(await operator.metric("kills_total")).toBe(0);
    expect(await operator.metric("can_inspect")).toBe(0);
    expect(await operator.fetch(9742, "/healthz")).toContain("ok");
    await expect(operator.watchdog("doctor")).rejects.toMatchObject({ code: 1, stdout: expect.stringContaining(fix) });
    expect(await operator.health()).toEqual(UNDISTURBED);
    expect(await operator.terminate()).toBeLessThan(PROMPTLY_MS);
  });

  it("can be killed without disturbing the operator, and resumes its work", async (context) => {
    const operator = await start(context);
    const slow = await operator.reconcile("slow", "work_lock");
    const commandLine = await operator.exec(
      "manager",
      "sh",
      "-c",
      "grep -lsz '^/app/dist/cli.js$' /proc/[0-9]*/cmdline || true",
    );
    await operator.signal("KILL", commandLine.match(/^\/proc\/(\d+)\/cmdline\n$/)[1]);

    const restarted = { ready: true, restarts: { manager: 0, "ansible-watchdog": 1 } };
    await eventually(async () => expect(await operator.health()).toEqual(restarted));
    await operator.expectCure();
    await operator.signal("USR1", slow);
    expect(await operator.outcome("slow")).toBe("successful");
    expect(await operator.health()).toEqual(restarted);
  });

  it("accepts every setting that the chart offers", async (context) => {
    const all = {
      ...settings,
      dryRun: true,
      interval: "500ms",
      excludeModule: ["k8s", "k8s_exec"],
      abortAfter: "1h30m,Widget=off",
      abortReason: ["worker_lock", "pipe_held"],
      logLevel: "info",
    };
    const offered = readYaml("charts/ansible-watchdog/values.schema.json").properties.sidecar.properties.settings;
    expect(Object.keys(all).sort()).toEqual(Object.keys(offered.properties).sort());

    const operator = await start(context, undefined, { settings: all });
    expect(await operator.metric("dry_run")).toBe(1);
    // The watchdog warns by name of a variable that it does not know.
    expect(JSON.stringify(await operator.records())).not.toContain("ANSIBLE_WATCHDOG_");
  });
});

describe.concurrent("the image", () => {
  it("holds the command and Node, runs as 1001:0 in lite mode, and has no shell or npm", async (context) => {
    const operator = await start(context);
    const node = async (code) =>
      JSON.parse(await operator.exec("ansible-watchdog", "node", "-p", `JSON.stringify(${code})`));

    expect(await operator.watchdog("--version")).toContain(readYaml("package.json").version);
    expect(await node("[process.getuid(), process.getgid(), parseInt(process.versions.node)]")).toEqual([1001, 0, 24]);
    const programs = `process.env.PATH.split(":").filter(fs.existsSync).flatMap((path) => fs.readdirSync(path))`;
    expect(await node(programs)).toEqual(["ansible-watchdog", "node"]);
    const commandLines = await operator.exec("manager", "sh", "-c", "cat /proc/[0-9]*/cmdline || true");
    expect(commandLines).toContain("node\0--lite-mode\0/app/dist/cli.js\0");
  });
});
