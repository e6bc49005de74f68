import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { stringify } from "yaml";
import {
  byName,
  CHART,
  HELMS,
  inTemporaryDirectory,
  offline,
  operatorDeployment,
  readYaml,
  viaKustomize,
  viaParentChart,
  viaPatch,
} from "./routes.ts";

const image = { repository: "ansible-watchdog" };
const podOf = (deployment) => deployment.spec.template.spec;
const names = (list) => list.map(({ name }) => name);
const defined = podOf(viaParentChart({ image }));

/** As awx-operator is: a proxy first, the operator under another name. And a volume of its own. */
function crowdedDeployment() {
  const deployment = operatorDeployment();
  const pod = podOf(deployment);
  pod.containers = [
    { name: "kube-rbac-proxy", image: "proxy" },
    { ...pod.containers[0], name: "awx-manager" },
  ];
  pod.volumes = [{ name: "scratch", emptyDir: {} }];
  return deployment;
}

describe("the sidecar's definition", () => {
  const sidecar = byName(defined.containers);

  it("has no privilege, no writable root and no fixed user", () => {
    expect(sidecar.securityContext).toEqual({
      allowPrivilegeEscalation: false,
      capabilities: { drop: ["ALL"] },
      readOnlyRootFilesystem: true,
      runAsNonRoot: true,
      seccompProfile: { type: "RuntimeDefault" },
    });
  });

  it("has no probe that could make the pod unready, and tolerates minutes of failed liveness checks", () => {
    expect(Object.keys(sidecar).filter((key) => key.endsWith("Probe"))).toEqual(["livenessProbe"]);
    expect(sidecar.livenessProbe.periodSeconds * sidecar.livenessProbe.failureThreshold).toBeGreaterThanOrEqual(180);
  });

  it("carries the package's version, as the Dockerfile does", () => {
    const { version } = readYaml("package.json");
    expect(sidecar.image).toBe(`ansible-watchdog:${version}`);
    expect(readFileSync("Dockerfile", "utf8")).toContain(`ARG VERSION=${version}\n`);
  });
});

describe.each([
  { route: "the kustomize component", add: (deployment) => viaKustomize([deployment])[0] },
  { route: "the patch", add: (deployment) => viaPatch(deployment, "add.yaml") },
])("$route", ({ add }) => {
  it("gives the same pod as the chart's templates", () => {
    expect(podOf(add(operatorDeployment()))).toEqual(defined);
  });

  it("appends the sidecar last and keeps the pod's own containers and volumes", () => {
    const pod = podOf(add(crowdedDeployment()));
    expect(pod.containers).toEqual([...podOf(crowdedDeployment()).containers, byName(defined.containers)]);
    expect(names(pod.volumes).sort()).toEqual(["ansible-watchdog", "scratch"]);
  });
});

describe("the kustomize component", () => {
  it("leaves other deployments alone", () => {
    const other = { ...operatorDeployment(), metadata: { name: "other" } };
    expect(viaKustomize([operatorDeployment(), other])).toContainEqual(other);
  });
});

describe("the patch", () => {
  it("changes nothing when applied again", () => {
    const once = viaPatch(crowdedDeployment(), "add.yaml");
    expect(viaPatch(once, "add.yaml")).toEqual(once);
  });

  it("is undone by remove.yaml", () => {
    expect(viaPatch(viaPatch(crowdedDeployment(), "add.yaml"), "remove.yaml")).toEqual(crowdedDeployment());
  });
});

describe("the values for awx-operator's chart", () => {
  it("hold the chart's native sidecar, and no containers list that would replace the operator", () => {
    const sidecar = { native: true, settings: { stallAfter: "5m,AWXBackup=2h,AWXRestore=2h" } };
    expect(podOf(readYaml("examples/awx-operator-helm/values.yaml")["operator-controller"])).toEqual({
      shareProcessNamespace: true,
      initContainers: [byName(podOf(viaParentChart({ image, sidecar })).containers)],
      volumes: defined.volumes,
    });
  });
});

describe("the plain scrape job", () => {
  const sidecar = byName(defined.containers);
  const target = (pod, container, port, phase) => ({
    targets: [`${pod}:9742`],
    labels: {
      __meta_kubernetes_namespace: "awx",
      __meta_kubernetes_pod_name: pod,
      __meta_kubernetes_pod_container_name: container,
      __meta_kubernetes_pod_container_port_name: port,
      __meta_kubernetes_pod_phase: phase,
    },
  });

  it("loads the chart's rule file, and keeps only living sidecars, with their namespace and pod", () => {
    // Debian builds Prometheus without Kubernetes discovery, so what that would find is given here.
    const config = readYaml("examples/prometheus/prometheus.yaml");
    const [job] = config.scrape_configs;
    delete job.kubernetes_sd_configs;
    job.static_configs = [
      target("operator", sidecar.name, sidecar.ports[0].name, "Running"),
      target("evicted", sidecar.name, sidecar.ports[0].name, "Failed"),
      target("other", "manager", "https", "Running"),
    ];
    inTemporaryDirectory((directory) => {
      const file = `${directory}/prometheus.yaml`;
      cpSync(`${CHART}/files`, directory, { recursive: true });
      writeFileSync(file, stringify(config));
      expect(offline("promtool", ["check", "config", file])).toMatch(/SUCCESS: [1-9]\d* rules found/);
      const found = JSON.parse(offline("promtool", ["check", "service-discovery", "--timeout=2s", file, job.job_name]));
      expect(found.map(({ labels }) => labels).filter((labels) => labels?.job)).toMatchObject([
        { job: "ansible-watchdog", namespace: "awx", pod: "operator" },
      ]);
    });
  });
});

describe.each(HELMS)("a parent chart under $name", ({ helm }) => {
  const sidecarWith = (values) => byName(podOf(viaParentChart({ image, ...values }, helm)).containers);

  it("gets the same sidecar", () => {
    expect(sidecarWith({})).toEqual(byName(defined.containers));
  });

  it("is told that it needs an image", () => {
    expect(() => viaParentChart({}, helm)).toThrow("image.repository is required");
  });

  it("can pin the image by digest", () => {
    const digest = `sha256:${"a".repeat(64)}`;
    const repository = "localhost:5000/team/watchdog";
    expect(sidecarWith({ image: { repository, tag: "1", digest } }).image).toBe(`${repository}@${digest}`);
  });

  it("can set a large uid, group 0, or root", () => {
    const ids = { runAsUser: 1000680000, runAsGroup: 0 };
    expect(sidecarWith({ sidecar: ids }).securityContext).toMatchObject({ ...ids, runAsNonRoot: true });
    expect(sidecarWith({ sidecar: { runAsUser: 0 } }).securityContext.runAsNonRoot).toBe(false);
  });

  it("moves the listener and the probe with the port", () => {
    const { env, ports, livenessProbe } = sidecarWith({ sidecar: { port: 9800 } });
    expect(byName(env, "ANSIBLE_WATCHDOG_LISTEN").value).toBe(":9800");
    expect([ports[0].containerPort, livenessProbe.httpGet.port]).toEqual([9800, 9800]);
  });

  it("turns settings into variables", () => {
    const settings = { dryRun: false, gracePeriod: "1m30s", excludeModule: ["a", "b"] };
    expect(sidecarWith({ sidecar: { settings } }).env.slice(1)).toEqual([
      { name: "ANSIBLE_WATCHDOG_DRY_RUN", value: "false" },
      { name: "ANSIBLE_WATCHDOG_EXCLUDE_MODULE", value: "a,b" },
      { name: "ANSIBLE_WATCHDOG_GRACE_PERIOD", value: "1m30s" },
    ]);
  });
});
