// One operator under Pod Security "restricted", patched as the README says, through a bad night. The order matters.
import { afterEach, beforeAll, describe, expect, it } from "vitest";
import { operatorDeployment, readYaml } from "../chart/routes.ts";
import { ENTRYPOINT } from "../support/shipped.ts";
import { addPatch, eventually, Namespace } from "./cluster.ts";
import { DEADLOCK, FINALIZER } from "./lines.ts";
import { CONTAINER, Operator, UNDISTURBED } from "./operator.ts";

const LIMIT_BYTES = 512 * 2 ** 20;
let namespace = new Namespace();
let operator = Operator.prototype;

beforeAll(async () => {
  namespace = await Namespace.create();
  const deployment = operatorDeployment();
  deployment.spec.template.spec.containers[0].resources = { limits: { memory: LIMIT_BYTES } };
  await namespace.apply({ ...deployment, spec: { ...deployment.spec, replicas: 0 } });
  await namespace.install({
    eventsRole: { enabled: true, serviceAccounts: ["default"], namespaces: [namespace.name, "default"] },
  });
  await namespace.kubectl("patch", "deployment/operator", "-p", addPatch());
  const settings = ["GRACE_PERIOD=2s", "STALL_AFTER=10s", "KUBE_EVENTS=on"].map((one) => `ANSIBLE_WATCHDOG_${one}`);
  await namespace.kubectl("set", "env", "deployment/operator", "-c", "ansible-watchdog", ...settings);
  await namespace.kubectl("scale", "deployment/operator", "--replicas=1");
  operator = await Operator.in(namespace);
  return () => namespace.delete();
});

afterEach(async ({ task }) => {
  if (task.result.state === "fail") console.log(await namespace.describe());
});

describe("the image", () => {
  const node = async (code) =>
    JSON.parse(await operator.exec("ansible-watchdog", "node", "-p", `JSON.stringify(${code})`));

  it("holds the command, Node, py-spy and ss, runs as 1001:0, and has no shell or npm", async () => {
    expect(await operator.watchdog("--version")).toContain(readYaml("package.json").version);
    expect(await node("[process.getuid(), process.getgid(), parseInt(process.versions.node)]")).toEqual([1001, 0, 24]);
    const programs = `process.env.PATH.split(":").filter(fs.existsSync).flatMap((path) => fs.readdirSync(path))`;
    expect(await node(programs)).toEqual(["ansible-watchdog", "node", "py-spy", "ss"]);
    expect(await operator.exec("ansible-watchdog", "py-spy", "--version")).toBe("py-spy 0.4.2\n");
    const measure = `const client = net.connect(9742, "127.0.0.1");
    client.write("GET", () => {
      console.log(String(child_process.execFileSync("ss", ["-tieHn"])));
      client.destroy();
    })`;
    expect(await operator.exec("ansible-watchdog", "node", "-e", measure)).toContain("bytes_sent");
    const commandLines = await operator.exec(CONTAINER, "sh", "-c", "cat /proc/[0-9]*/cmdline || true");
    expect(commandLines).toContain(`${ENTRYPOINT.join("\0")}\0`);
  });

  it("holds the licences of all that it ships", async () => {
    const texts = await node(`Object.fromEntries(fs.readdirSync("/usr/share/licenses").map((name) => [name,
      fs.readdirSync("/usr/share/licenses/" + name).map((file) => fs.statSync("/usr/share/licenses/" + name + "/" + file).size)]))`);
    const packages = await node(`fs.readdirSync("/var/lib/dpkg/status.d")`);
    expect(packages).toEqual(expect.arrayContaining(["iproute2", "libc6", "libgcc-s1", "libmnl0", "libunwind8"]));
    for (const name of ["node", "py-spy", ...packages]) expect(Math.min(...texts[name]), name).toBeGreaterThan(100);
    expect(await node(`fs.readFileSync("/app/dist/THIRD-PARTY-LICENSES.txt", "utf8")`)).toContain(
      "Permission is hereby",
    );
    expect(await node(`require("/app/sbom.cdx.json").components.map(({ name }) => name)`)).toEqual(
      expect.arrayContaining(Object.keys(readYaml("package.json").dependencies)),
    );
  });
});

describe("a patched operator", () => {
  it("is still the default container, and passes doctor", async () => {
    expect(await namespace.kubectl("exec", "deployment/operator", "--", "printenv", "WATCH_NAMESPACE")).toContain(
      namespace.name,
    );
    await operator.watchdog("doctor");
    await operator.expectMetric("can_read_stacks", {}, 1);
  });

  it("has a hang cured, with its Python line in the log and in kubectl describe", async () => {
    await operator.expectCure();
    expect(await operator.record("hang")).toMatchObject({ proof: "stack", where: expect.stringMatching(FINALIZER) });
    expect(await operator.event("widget", "hung", "ModuleHangCured")).toMatch(FINALIZER);
    await operator.expectMetric("reconcile_slots", { kind: "Widget" }, 4);
  });

  it("gets Events on a cluster-scoped resource too", async () => {
    await operator.expectCure(namespace.name, "Gadget");
    expect(await operator.event("gadget", namespace.name, "ModuleHangCured")).toMatch(FINALIZER);
  });

  it("shows a deadlock's stack in ps, and abort ends the run", async () => {
    const resource = `Widget/${namespace.name}/locked`;
    await operator.apply("locked", "deadlock");
    await operator.expectMetric("reconcile_stalled", { resource_name: "locked", reason: "worker_lock" }, 1);
    expect(await operator.watchdog("ps", resource)).toMatch(DEADLOCK);
    expect(await operator.event("widget", "locked", "ReconcileStalled", DEADLOCK)).toContain("deadlock");

    expect(await operator.watchdog("ps")).toContain(`abort ${resource}`);
    await operator.watchdog("abort", resource);
    expect(await operator.record("abort")).toMatchObject({ by: "command" });
    await operator.expectMetric("reconciles_total", { kind: "Widget", outcome: "aborted" }, 1);
    expect(await operator.event("widget", "locked", "ReconcileAborted")).toContain('"abort" command');
    expect(await operator.health()).toEqual(UNDISTURBED);
  });

  it("has a real OOM kill tied to its run and task", async () => {
    const pid = await operator.reconcile("greedy", "work_hog");
    const ps = () => operator.watchdog("ps", `Widget/${namespace.name}/greedy`);
    await eventually(async () => expect(await ps()).toContain("task  Apply the widget"));
    await operator.signal("USR1", pid);
    expect(await operator.record("oom_kill")).toMatchObject({ limitBytes: LIMIT_BYTES });
    await eventually(async () => expect(await operator.metric("oom_kills_total")).toBeGreaterThan(0));
    expect(await operator.event("widget", "greedy", "OutOfMemory")).toContain("playbook.yaml:");
    expect((await operator.records()).filter(({ cause }) => cause === "oom_kill")).toMatchObject([
      {
        event: "run_failed",
        resource: { name: "greedy" },
        task: { name: "Apply the widget" },
        limitBytes: LIMIT_BYTES,
      },
    ]);
    expect(await operator.health()).toEqual(UNDISTURBED);
  });

  it("goes on being cured without the permission for Events, and the log names the fix once", async () => {
    const failures = async () => (await operator.records()).filter(({ event }) => event === "kube_events_failed");
    expect(await failures()).toEqual([]);
    await namespace.uninstall();
    await operator.expectCure("refused");
    await operator.expectCure("refused-again");
    await eventually(async () =>
      expect(await operator.metric("kube_events_total", { outcome: "failed" })).toBeGreaterThan(0),
    );
    expect(await failures()).toEqual([expect.objectContaining({ fix: expect.stringMatching(/create.*events/i) })]);
  });

  it("is killed for its own memory, and the log says which run was cut off", async () => {
    await operator.reconcile("slow", "work_lock");
    await operator.expectMetric("reconcile_stalled", { resource_name: "slow" }, 1);
    await operator.signal("USR1", await operator.pidOf("/tmp/plan"));

    const record = JSON.stringify(await operator.record("operator_died"));
    for (const text of ["slow", "Apply the widget", `${LIMIT_BYTES}`]) expect(record).toContain(text);
    await operator.expectMetric("reconciles_total", { kind: "Widget", outcome: "interrupted" }, 1);
    await eventually(async () =>
      expect(await operator.health()).toEqual({ ready: true, restarts: { ...UNDISTURBED.restarts, [CONTAINER]: 1 } }),
    );
    const { containerStatuses } = (await namespace.get("pod", operator.name)).status;
    expect(containerStatuses.find(({ name }) => name === CONTAINER).lastState.terminated.reason).toBe("OOMKilled");
    expect((await operator.records()).map(({ event }) => event)).not.toContain("blind");
  });
});
