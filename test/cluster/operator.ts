// Drives the test operator's pod from outside, as a user would.
import { join } from "node:path";
import { expect } from "vitest";
import { byName } from "../chart/routes.ts";
import { eventually, Namespace } from "./cluster.ts";

export const CONTAINER = "widget-operator";

export class Operator {
  /** The artifacts of each resource's latest run. */
  #artifacts = new Map();

  constructor(namespace, pod) {
    this.namespace = namespace;
    this.name = pod.metadata.name;
    this.spec = pod.spec;
  }

  /** Waits until the deployment's current pod is ready. */
  static async in(namespace) {
    await namespace.kubectl("rollout", "status", "deployment/operator", "--timeout=180s");
    // An earlier pod would reconcile the same resources.
    const pod = await eventually(async () => {
      const { items } = await namespace.get("pods");
      expect(items).toHaveLength(1);
      return items[0];
    });
    const operator = new Operator(namespace, pod);
    if (byName(operator.spec.volumes)) await eventually(() => operator.metric("build_info"));
    return operator;
  }

  /** Deploys it in a namespace that goes when the test ends. */
  static async for(context, deployment, level = "restricted") {
    const namespace = await Namespace.for(context, level);
    await namespace.apply(deployment);
    return Operator.in(namespace);
  }

  /** The API server passes these requests on to the pod's address. */
  fetch = (port, path) =>
    this.namespace.kubectl(
      "get",
      "--raw",
      `/api/v1/namespaces/${this.namespace.name}/pods/${this.name}:${port}/proxy${path}`,
    );
  exec = (container, ...command) => this.namespace.kubectl("exec", this.name, "-c", container, "--", ...command);
  watchdog = (...args) => this.exec("ansible-watchdog", "ansible-watchdog", ...args);
  signal = (signal, pid) => this.exec(CONTAINER, "sh", "-c", `kill -${signal} ${pid}`);

  /** The one process that has this argument. */
  async pidOf(argument) {
    // The pattern goes by the environment, or this shell and its forks would match it.
    const script = `for pid in $(ls /proc | grep '^[0-9]'); do
      tr '\\0' '\\n' </proc/$pid/cmdline | grep -qxF "$WANTED" && echo $pid; done 2>/dev/null; true`;
    const found = await this.exec(CONTAINER, "env", `WANTED=${argument}`, "sh", "-c", script);
    expect(found).toMatch(/^\d+\n$/);
    return Number(found);
  }

  /** Creates a Widget, or a cluster-scoped Gadget, and has the operator run the playbook for it once. */
  async apply(name, mode, kind = "Widget") {
    const metadata = { name, labels: { operator: this.namespace.name } };
    await this.namespace.apply({ apiVersion: "test.example.com/v1", kind, metadata });
    const resource = await this.namespace.get(kind, name);
    const dir = join(
      "/tmp/ansible-operator/runner",
      resource.apiVersion,
      kind,
      resource.metadata.namespace ?? "",
      name,
    );
    const job = String(Date.now());
    const plan = JSON.stringify({
      argv: ["ansible-runner", "run", dir, "--rotate-artifacts", "20", "-p", "/opt/ansible/playbook.yaml"],
      extravars: `${dir}/env/extravars`,
      variables: { mode, ansible_operator_meta: { name }, [`_test_example_com_${kind.toLowerCase()}`]: resource },
      jobs: [job],
    });
    this.#artifacts.set(name, `${dir}/artifacts/${job}`);
    await this.exec(
      CONTAINER,
      "sh",
      "-c",
      'until [ -p /tmp/plan ]; do sleep 0.2; done; printf "%s\\n" "$0" >/tmp/plan',
      plan,
    );
  }

  /** Starts a run of the scenario module, and returns the module's pid once that hangs or works. */
  async reconcile(name, mode, kind = "Widget") {
    await this.apply(name, mode, kind);
    const script = 'until [ -e "$0" ]; do sleep 0.2; done; cat "$0"';
    return Number(await this.exec(CONTAINER, "timeout", "180", "sh", "-c", script, `/tmp/${name}.pid`));
  }

  /** The status that ansible-runner gave the resource's latest run, or "running". */
  state = (name) => this.exec(CONTAINER, "sh", "-c", 'cat "$0/status" || printf running', this.#artifacts.get(name));

  /** Waits for the run to succeed. Its last task made a ConfigMap with kubernetes.core. */
  async expectSuccess(name) {
    await eventually(async () => expect(await this.state(name)).toMatch(/^(successful|failed)$/), 480_000);
    expect(await this.state(name), await this.exec(CONTAINER, "cat", `${this.#artifacts.get(name)}/stdout`)).toBe(
      "successful",
    );
    expect((await this.namespace.get("configmap", name)).data).toHaveProperty("mode");
  }

  /** The value of the series that has these labels. */
  async metric(name, labels = {}) {
    const wanted = Object.entries(labels).map(([label, value]) => `${label}="${value}"`);
    const line = (await this.fetch(9742, "/metrics"))
      .split("\n")
      .find(
        (line) => line.split(/[{ ]/)[0] === `ansible_watchdog_${name}` && wanted.every((one) => line.includes(one)),
      );
    if (!line) throw new Error(`no series ansible_watchdog_${name}{${wanted}}`);
    return Number(line.split(" ").at(-1));
  }

  expectMetric = (name, labels, value) =>
    eventually(async () => expect(await this.metric(name, labels), name).toBe(value));

  /** Waits until the sidecar has made so many more scans. */
  async scans(count) {
    const target = (await this.metric("scan_duration_seconds_count")) + count;
    await eventually(async () =>
      expect(await this.metric("scan_duration_seconds_count")).toBeGreaterThanOrEqual(target),
    );
  }

  async expectCure(name = "hung", kind = "Widget") {
    const before = await eventually(() => this.metric("kills_total"));
    await this.reconcile(name, "hang_del", kind);
    await this.expectSuccess(name);
    await this.expectMetric("kills_total", {}, before + 1);
  }

  async records(container = "ansible-watchdog") {
    const lines = (await this.namespace.kubectl("logs", this.name, "-c", container)).trim().split("\n");
    return lines.map((line) => JSON.parse(line));
  }

  /** Waits for the first record of this event. */
  record = (event, container = "ansible-watchdog") =>
    eventually(async () => {
      const found = (await this.records(container)).find((record) => record.event === event);
      expect(found, `a record of ${event}`).toBeDefined();
      return found;
    });

  /** Waits until kubectl describe shows an Event of ours with this reason and text, and returns its line. */
  event = (kind, name, reason, text = /./) =>
    eventually(async () => {
      const described = await this.namespace.kubectl("describe", kind, name);
      const line = new RegExp(`^ +(Normal|Warning) +${reason} .* ansible-watchdog.*${text.source}.*`, "m");
      expect(described).toMatch(line);
      return line.exec(described)[0];
    });

  async health() {
    const { status } = await this.namespace.get("pod", this.name);
    const containers = [...status.containerStatuses, ...(status.initContainerStatuses ?? [])];
    return {
      ready: status.conditions.find(({ type }) => type === "Ready").status === "True",
      restarts: Object.fromEntries(containers.map(({ name, restartCount }) => [name, restartCount])),
    };
  }

  /** Deletes the pod and returns how many milliseconds it took to go. */
  async terminate() {
    const start = performance.now();
    await this.namespace.kubectl("delete", "pod", this.name, "--grace-period=180");
    return performance.now() - start;
  }
}

export const UNDISTURBED = { ready: true, restarts: { [CONTAINER]: 0, "ansible-watchdog": 0 } };

/** Far below the grace period of `terminate`, which a container that ignores SIGTERM would use up. */
export const PROMPTLY_MS = 90_000;
