// Drives the test operator's pod from outside, as a user would.
import { expect } from "vitest";
import { byName } from "../chart/routes.ts";
import { eventually } from "./cluster.ts";

export class Operator {
  constructor(namespace, pod) {
    this.namespace = namespace;
    this.name = pod.metadata.name;
    this.spec = pod.spec;
  }

  /** Waits until the deployment's current pod is ready. */
  static async in(namespace) {
    await namespace.kubectl("rollout", "status", "deployment/operator", "--timeout=120s");
    const { items } = await namespace.get("pods");
    const operator = new Operator(
      namespace,
      items.find((pod) => !pod.metadata.deletionTimestamp),
    );
    if (byName(operator.spec.volumes)) await eventually(() => operator.metric("build_info"));
    return operator;
  }

  /** The API server passes these requests on to the pod's address. */
  #url = (port, path) => `/api/v1/namespaces/${this.namespace.name}/pods/${this.name}:${port}/proxy${path}`;
  fetch = (port, path) => this.namespace.kubectl("get", "--raw", this.#url(port, path));
  widget = async (name) => JSON.parse(await this.fetch(6789, `/widgets/${name}`));
  exec = (container, ...command) => this.namespace.kubectl("exec", this.name, "-c", container, "--", ...command);
  watchdog = (...args) => this.exec("ansible-watchdog", "ansible-watchdog", ...args);
  signal = (signal, pid) => this.exec("manager", "sh", "-c", `kill -${signal} ${pid}`);

  /** Starts a run, and returns its module's pid once that hangs or works. */
  async reconcile(name, mode) {
    await this.namespace.kubectl("create", "--raw", this.#url(6789, `/widgets/${name}/${mode}`), "-f", "/dev/null");
    return eventually(async () => {
      const { module } = await this.widget(name);
      expect(module, `the pid of ${name}'s module`).toBeTruthy();
      return Number(module);
    });
  }

  async outcome(name) {
    return eventually(async () => {
      const { status } = await this.widget(name);
      expect(status).not.toBe("running");
      return status;
    });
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

  async expectCure(name = "hung", mode = "hang_del") {
    await this.reconcile(name, mode);
    expect(await this.outcome(name)).toBe("successful");
    await this.expectMetric("kills_total", {}, 1);
  }

  async records() {
    const lines = (await this.namespace.kubectl("logs", this.name, "-c", "ansible-watchdog")).trim().split("\n");
    return lines.map((line) => JSON.parse(line));
  }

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
    await this.namespace.kubectl("delete", "pod", this.name);
    return performance.now() - start;
  }
}

export const UNDISTURBED = { ready: true, restarts: { manager: 0, "ansible-watchdog": 0 } };

/** The kubelet gives a container that ignores SIGTERM thirty seconds. */
export const PROMPTLY_MS = 10_000;
