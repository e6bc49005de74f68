// Renders each way of installing the sidecar. The cluster tests use these too.
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { parse, parseAllDocuments, stringify } from "yaml";

export const CHART = "charts/ansible-watchdog";
/** Files of release 0.2.0, which users still hold. */
export const RELEASED = "test/chart/released";
const DEPLOYMENT = "test/cluster/operator/deployment.yaml";
export const HELMS = [
  { name: "Helm 3", helm: "helm" },
  { name: "Helm 4", helm: process.env.HELM4 ?? "helm4" },
];

export const readYaml = (path) => parse(readFileSync(path, "utf8"));
export const operatorDeployment = () => readYaml(DEPLOYMENT);
export const byName = (list, name = "ansible-watchdog") => list?.find((item) => item.name === name);

const documents = (text) => parseAllDocuments(text).flatMap((document) => document.toJS() ?? []);

/** Runs a tool with no kube context within its reach. */
export function offline(program, args, input = "") {
  const env = { ...process.env, KUBECONFIG: "/dev/null" };
  try {
    return execFileSync(program, args, { input, env, encoding: "utf8", stdio: "pipe" });
  } catch (error) {
    if (error.code === "ENOENT") throw new Error(`${program} is missing; "npm run test:chart" fetches it`);
    throw new Error(error.stdout + error.stderr);
  }
}

export function inTemporaryDirectory(use) {
  const directory = mkdtempSync(join(tmpdir(), "watchdog-chart-"));
  try {
    return use(directory);
  } finally {
    rmSync(directory, { recursive: true });
  }
}

export function template(values, { helm = "helm", chart = CHART, apis = [] } = {}) {
  const args = ["template", "release", chart, "-n", "operators", "-f", "-", ...apis.flatMap((api) => ["-a", api])];
  return documents(offline(helm, args, stringify(values)));
}

/** What an operator's own chart adds after the last of its containers. */
const INCLUDES = `{{- $watchdog := index .Subcharts "ansible-watchdog" }}
        - {{- include "ansible-watchdog.container" $watchdog | nindent 10 }}
      volumes:
        - {{- include "ansible-watchdog.volume" $watchdog | nindent 10 }}
      shareProcessNamespace: true
`;

export function viaParentChart(values, helm = "helm") {
  return inTemporaryDirectory((chart) => {
    const dependencies = [{ name: "ansible-watchdog", version: "*" }];
    writeFileSync(
      `${chart}/Chart.yaml`,
      stringify({ apiVersion: "v2", name: "operator", version: "1.0.0", dependencies }),
    );
    mkdirSync(`${chart}/templates`);
    writeFileSync(`${chart}/templates/deployment.yaml`, readFileSync(DEPLOYMENT, "utf8") + INCLUDES);
    cpSync(CHART, join(chart, CHART), { recursive: true });
    return template({ global: { team: "a" }, "ansible-watchdog": values }, { helm, chart })[0];
  });
}

export const KUSTOMIZES = [
  { name: "kustomize", command: ["kustomize", "build"] },
  { name: "kubectl kustomize", command: ["kubectl", "kustomize"] },
];

const unchanged = (text) => text;

/** `copies` names each copy of the component, with the edit that the user makes to the text of its files. */
export function viaKustomize(resources, kustomization = {}, options = {}) {
  const { copies = { "ansible-watchdog": unchanged }, command = KUSTOMIZES[0].command, base = {} } = options;
  return inTemporaryDirectory((directory) => {
    const write = (file, text) => {
      mkdirSync(dirname(join(directory, file)), { recursive: true });
      writeFileSync(join(directory, file), text);
    };
    for (const [copy, edit] of Object.entries(copies)) {
      for (const file of readdirSync("examples/kustomize")) {
        write(`${copy}/${file}`, edit(readFileSync(`examples/kustomize/${file}`, "utf8")));
      }
    }
    write("base/resources.yaml", resources.map((resource) => stringify(resource)).join("---\n"));
    write("base/kustomization.yaml", stringify({ resources: ["resources.yaml"], ...base }));
    write("kustomization.yaml", stringify({ resources: ["base"], components: Object.keys(copies), ...kustomization }));
    return documents(offline(command[0], [command[1], directory]));
  });
}

const patchLocally = (resource, ...args) =>
  offline("kubectl", ["patch", "--local", "-f", "-", ...args], stringify(resource));

export function viaPatch(deployment, file, { directory = "examples/patch", edit = unchanged } = {}) {
  const patch = edit(readFileSync(`${directory}/${file}`, "utf8"));
  return JSON.parse(patchLocally(deployment, "-o", "json", "-p", patch));
}

export function viaCsvPatch(deployment, file, { edit = unchanged } = {}) {
  const csv = {
    apiVersion: "operators.coreos.com/v1alpha1",
    kind: "ClusterServiceVersion",
    metadata: { name: "operator.v1" },
    spec: { install: { spec: { deployments: [{ name: "operator", spec: deployment.spec }] } } },
  };
  // An empty patch stands in for "kubectl get".
  const patch = patchLocally(csv, "--type=merge", "-p", "{}", "-o", `go-template-file=examples/olm/${file}`);
  const patched = JSON.parse(patchLocally(csv, "--type=json", "-p", edit(patch), "-o", "json"));
  return { ...deployment, spec: patched.spec.install.spec.deployments[0].spec };
}

/** Deployments with the container names of real operators, alone and behind a proxy, with and without volumes. */
export const SHAPES = [
  "manager",
  "awx-manager",
  "eda-manager",
  "awx-resource-manager",
  "galaxy-operator",
  "tackle-operator",
  "operator",
].flatMap((name) =>
  [false, true].map((crowded) => {
    const deployment = operatorDeployment();
    const pod = deployment.spec.template.spec;
    pod.containers[0].name = name;
    if (crowded) {
      pod.containers.unshift({ name: "kube-rbac-proxy", image: "proxy" });
      pod.volumes = [{ name: "scratch", emptyDir: {} }];
    }
    return { shape: crowded ? `${name} with a proxy and a volume` : `${name} alone`, deployment };
  }),
);
