// The cluster that test/cluster/run names, and no other.
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { vi } from "vitest";
import { stringify } from "yaml";
import { CHART } from "../chart/routes.ts";

const KUBECONFIG = process.env.TEST_KUBECONFIG;
if (!KUBECONFIG) throw new Error('no test cluster is named; run "npm run test:cluster"');

export const image = { repository: "localhost/ansible-watchdog", tag: "test" };
export const IMAGE = `${image.repository}:${image.tag}`;

/** What the docs do with sed. */
export const withImage = (text) => text.replaceAll(/image: .*/g, `image: ${IMAGE}`);
export const addPatch = () => withImage(readFileSync("examples/patch/add.yaml", "utf8"));

export const eventually = (check, timeout = 180_000) => vi.waitFor(check, { timeout, interval: 1000 });

/** Rejects with an error that has the exit status as `code`, and `stdout`. */
export function run(program, args, input = "") {
  return new Promise((resolve, reject) => {
    const child = execFile(program, args, { env: { ...process.env, KUBECONFIG } }, (error, stdout) =>
      error ? reject(Object.assign(error, { stdout })) : resolve(stdout),
    );
    // A program may exit without reading its input; its exit status tells the rest.
    child.stdin.on("error", () => {}).end(input);
  });
}

export class Namespace {
  name = `watchdog-test-${randomBytes(4).toString("hex")}`;
  #helm;

  static async create(level = "restricted") {
    const namespace = new Namespace();
    const labels = { "pod-security.kubernetes.io/enforce": level };
    await namespace.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace.name, labels } });
    await namespace.kubectl(
      "create",
      "clusterrolebinding",
      namespace.name,
      "--clusterrole=watchdog-test-operator",
      `--serviceaccount=${namespace.name}:default`,
    );
    await eventually(() => namespace.get("serviceaccount/default"));
    return namespace;
  }

  /** A namespace that goes when the test ends, and shows its pods first if the test failed. */
  static async for({ onTestFinished }, level = "restricted") {
    const namespace = await Namespace.create(level);
    onTestFinished(async ({ task }) => {
      if (task.result.state === "fail") console.log(await namespace.describe());
      await namespace.delete();
    });
    return namespace;
  }

  kubectl = (...args) => run("kubectl", ["-n", this.name, ...args]);
  get = async (...args) => JSON.parse(await this.kubectl("get", "-o", "json", ...args));
  apply = (resource) => run("kubectl", ["-n", this.name, "apply", "-f", "-"], JSON.stringify(resource));

  /** The pod as the API server would admit it. */
  async admit(pod) {
    const args = ["-n", this.name, "create", "--dry-run=server", "-o", "json", "-f", "-"];
    return JSON.parse(await run("kubectl", args, stringify({ apiVersion: "v1", kind: "Pod", ...pod })));
  }

  /** Installs our chart and returns what Helm prints. */
  async install(values, helm = "helm") {
    const output = await run(helm, ["install", "watchdog", CHART, "-n", this.name, "-f", "-"], stringify(values));
    this.#helm = helm;
    return output;
  }

  async uninstall() {
    if (this.#helm) await run(this.#helm, ["uninstall", "watchdog", "-n", this.name]);
    this.#helm = undefined;
  }

  async describe() {
    const logs = this.kubectl("logs", "-l", "control-plane", "--all-containers", "--prefix", "--tail=30").catch(String);
    return (await this.kubectl("get", "pods,events,widgets")) + (await logs);
  }

  async delete() {
    // The policy is cluster-scoped, and would outlive the namespace.
    await this.uninstall();
    await this.kubectl("delete", "gadgets", "-l", `operator=${this.name}`);
    // The namespace's own clean-up starts late, and the pod's runs would slow the next test.
    await this.kubectl("delete", "deployments", "--all", "--wait=false");
    await this.kubectl("delete", "clusterrolebinding,namespace", this.name, "--wait=false");
  }
}
