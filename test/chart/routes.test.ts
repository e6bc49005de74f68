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
  RELEASED,
  readYaml,
  SHAPES,
  viaCsvPatch,
  viaKustomize,
  viaParentChart,
  viaPatch,
} from "./routes.ts";

const image = { repository: "ansible-watchdog" };
const podOf = (deployment) => deployment.spec.template.spec;
const names = (list) => list.map(({ name }) => name);
const defined = podOf(viaParentChart({ image }));

const [plain, crowded] = SHAPES.map(({ deployment }) => deployment);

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
  { route: "the ClusterServiceVersion patch", add: (deployment) => viaCsvPatch(deployment, "add.tpl") },
])("$route", ({ add }) => {
  it("gives the same pod as the chart's templates", () => {
    expect(podOf(add(operatorDeployment()))).toEqual(defined);
  });

  it.each(SHAPES)("puts the sidecar last beside $shape, and keeps all else", ({ deployment }) => {
    const { containers, volumes = [] } = podOf(deployment);
    const pod = podOf(add(deployment));
    expect(pod.containers).toEqual([...containers, byName(defined.containers)]);
    expect(names(pod.volumes).sort()).toEqual(["ansible-watchdog", ...names(volumes)]);
  });
});

describe.each([
  { route: "the patch", via: viaPatch, type: "yaml" },
  { route: "the ClusterServiceVersion patch", via: viaCsvPatch, type: "tpl" },
])("$route", ({ via, type }) => {
  it("changes nothing when applied again", () => {
    const once = via(crowded, `add.${type}`);
    expect(via(once, `add.${type}`)).toEqual(once);
  });

  it("can be undone", () => {
    for (const deployment of [plain, crowded]) {
      const undone = via(via(deployment, `add.${type}`), `remove.${type}`);
      // The API server drops an empty list.
      expect({ volumes: [], ...podOf(undone) }).toEqual({ volumes: [], ...podOf(deployment) });
    }
  });
});

describe("the patch for a root operator", () => {
  it("gives the same pod as the chart's templates", () => {
    const root = viaParentChart({ image, sidecar: { runAsUser: 0 } });
    expect(podOf(viaPatch(viaPatch(operatorDeployment(), "add.yaml"), "root.yaml"))).toEqual(podOf(root));
  });
});

describe("the patch of release 0.2.0", () => {
  it("made a sidecar that differs from today's only in its image", () => {
    const { containers, volumes } = podOf(viaPatch(plain, "add.yaml", { directory: RELEASED }));
    expect(byName(containers)).toEqual({ ...byName(defined.containers), image: "ansible-watchdog:0.2.0" });
    expect(volumes).toEqual(defined.volumes);
  });
});

describe("the pod spec for AWX jobs", () => {
  it("keeps the worker first and alone, beside the chart's native sidecar with the worker's uid", () => {
    const { spec } = readYaml("examples/awx-job-pod/pod-spec.yaml");
    const sidecar = { native: true, runAsUser: 1000, runAsGroup: 0 };
    expect(names(spec.containers)).toEqual(["worker"]);
    expect(spec.initContainers).toEqual([byName(podOf(viaParentChart({ image, sidecar })).containers)]);
    expect(spec).toMatchObject({ shareProcessNamespace: true, volumes: defined.volumes });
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
    expect(sidecarWith({ sidecar: { runAsUser: 0 } }).securityContext).toMatchObject({
      runAsNonRoot: false,
      capabilities: { drop: ["ALL"], add: ["SYS_PTRACE"] },
    });
  });

  it("can choose the capabilities", () => {
    const capabilities = { drop: [] };
    expect(sidecarWith({ sidecar: { runAsUser: 0, capabilities } }).securityContext.capabilities).toEqual(capabilities);
  });

  it.each([
    ["gracePeriod", "30s,k8s=2s,kubernetes.core.k8s_info=1m30s", "GRACE_PERIOD"],
    ["restlessGracePeriod", "5m", "RESTLESS_GRACE_PERIOD"],
    ["restlessGracePeriod", "off", "RESTLESS_GRACE_PERIOD"],
    ["stacks", "off", "STACKS"],
    ["kubeEvents", "on", "KUBE_EVENTS"],
  ])("passes on %s: %s, which Helm may read as a boolean", (name, value, variable) => {
    const { env } = sidecarWith({ sidecar: { settings: { [name]: value } } });
    const asBoolean = name === "restlessGracePeriod" ? value : { on: "true", off: "false" }[value];
    expect([value, asBoolean]).toContain(byName(env, `ANSIBLE_WATCHDOG_${variable}`).value);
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
