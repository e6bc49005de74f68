// What the API server makes of pods under the chart's policy. No pod here is started.
import { beforeAll, describe, expect, it } from "vitest";
import { byName, HELMS, operatorDeployment, viaParentChart } from "../chart/routes.ts";
import { eventually, image, Namespace } from "./cluster.ts";

const INJECT = "ansible-watchdog/inject";
const sidecar = { settings: { stallAfter: "5m,AWXBackup=2h", dryRun: true } };
const container = (name, more = {}) => ({ name, image: "operator", ...more });
const names = (list) => list.map(({ name }) => name);

/** Opted in by label, unless `metadata` says otherwise. */
const pod = (spec = {}, metadata = {}) => ({
  metadata: { name: "operator", labels: { [INJECT]: "true" }, ...metadata },
  spec: { containers: [container("manager")], ...spec },
});

async function injectInto(namespace, injection = {}, helm = "helm") {
  await namespace.install({ image, sidecar, injection: { enabled: true, ...injection } }, helm);
  await eventually(async () => expect((await namespace.admit(pod())).spec.containers).toHaveLength(2));
}

describe("injection", () => {
  let namespace = new Namespace();
  const admit = async (...args) => (await namespace.admit(pod(...args))).spec;
  const securityContext = async (...args) => byName((await admit(...args)).containers).securityContext;

  beforeAll(async () => {
    namespace = await Namespace.create("privileged");
    await injectInto(namespace);
    return () => namespace.delete();
  });

  it("gives the same pod as the chart's templates", async () => {
    const injected = await admit(operatorDeployment().spec.template.spec);
    const included = await admit(viaParentChart({ image, sidecar }).spec.template.spec, { labels: {} });
    // The service account's token is mounted under a random name.
    const comparable = ({ shareProcessNamespace, containers, volumes }) => ({
      shareProcessNamespace,
      order: names(containers),
      sidecar: { ...byName(containers), volumeMounts: byName(byName(containers).volumeMounts) },
      volume: byName(volumes),
    });
    expect(comparable(injected)).toEqual(comparable(included));
  });

  it("gives the sidecar the service account's token, if the pod has it", async () => {
    const mounts = async (spec) =>
      byName((await admit(spec)).containers).volumeMounts.map(({ mountPath }) => mountPath);
    expect(await mounts({})).toEqual(["/etc/ansible-watchdog", "/var/run/secrets/kubernetes.io/serviceaccount"]);
    expect(await mounts({ automountServiceAccountToken: false })).toEqual(["/etc/ansible-watchdog"]);
  });

  it("copes with a pod that has no volumes", async () => {
    expect(names((await admit({ automountServiceAccountToken: false })).volumes)).toEqual(["ansible-watchdog"]);
  });

  it.each([
    ["did not opt in", {}, { labels: null }],
    ["opted out", {}, { labels: { [INJECT]: "false" } }],
    ["has a sidecar already", { containers: [container("manager"), container("ansible-watchdog")] }, {}],
    ["has a native sidecar already", { initContainers: [container("ansible-watchdog")] }, {}],
    ["has a volume of our name", { volumes: [{ name: "ansible-watchdog", emptyDir: {} }] }, {}],
    ["uses our port", { containers: [container("manager", { ports: [{ containerPort: 9742 }] })] }, {}],
    ["is in the host's PID namespace", { hostPID: true }, {}],
    ["is on the host's network", { hostNetwork: true }, {}],
  ])("leaves alone a pod that %s", async (_, spec, metadata) => {
    const admitted = await admit(spec, metadata);
    expect(names(admitted.containers)).toEqual(names(pod(spec).spec.containers));
    expect(admitted.shareProcessNamespace).toBeUndefined();
  });

  it("leaves other namespaces alone", async (context) => {
    const other = await Namespace.for(context, "privileged");
    expect(names((await other.admit(pod())).spec.containers)).toEqual(["manager"]);
  });

  it.each([
    ["the default container", { "kubectl.kubernetes.io/default-container": "manager" }, 1000680000, 0],
    ["the first container, if none is the default", {}, 65532, 65532],
    [
      "the first container, if the default does not exist",
      { "kubectl.kubernetes.io/default-container": "x" },
      65532,
      65532,
    ],
  ])("copies the uid and gid of %s", async (_, annotations, runAsUser, runAsGroup) => {
    const containers = [
      container("proxy", { securityContext: { runAsUser: 65532, runAsGroup: 65532 } }),
      container("manager", { securityContext: { runAsUser: 1000680000, runAsGroup: 0 } }),
    ];
    expect(await securityContext({ containers }, { annotations })).toMatchObject({
      runAsUser,
      runAsGroup,
      runAsNonRoot: true,
    });
  });

  it.each([
    ["its container", { containers: [container("manager", { securityContext: { runAsUser: 0 } })] }],
    ["the pod", { securityContext: { runAsUser: 0 } }],
  ])("lets the sidecar start beside an operator that %s makes root", async (_, spec) => {
    expect((await securityContext(spec)).runAsNonRoot).toBe(false);
  });

  it.each([
    ["the runtime's defaults", { runAsUser: 0 }, {}],
    ["its own", { runAsUser: 0, capabilities: { drop: ["ALL"], add: ["CHOWN"] } }, { drop: ["ALL"], add: ["CHOWN"] }],
    ["all, being privileged", { runAsUser: 0, privileged: true }, { drop: ["ALL"], add: ["SYS_PTRACE"] }],
    ["more, but is not root", { runAsUser: 1001, capabilities: { add: ["CHOWN"] } }, { drop: ["ALL"] }],
  ])("gives the capabilities needed beside an operator that has %s", async (_, operator, capabilities) => {
    const containers = [container("manager", { securityContext: operator })];
    expect((await securityContext({ containers })).capabilities).toEqual(capabilities);
  });
});

describe("a policy", () => {
  it("covers the namespaces it is given, and adds the pull secrets that a pod lacks", async (context) => {
    const [namespace, other] = [await Namespace.for(context, "privileged"), await Namespace.for(context, "privileged")];
    const injection = { namespaces: [namespace.name, other.name], imagePullSecrets: ["ours", "shared"] };
    await injectInto(namespace, injection, HELMS[1].helm);

    const secrets = async (spec) => names((await other.admit(pod(spec))).spec.imagePullSecrets);
    expect(await secrets({})).toEqual(["ours", "shared"]);
    expect(await secrets({ imagePullSecrets: [{ name: "theirs" }, { name: "shared" }] })).toEqual([
      "theirs",
      "shared",
      "ours",
    ]);
  });

  it("that breaks lets the pod in without a sidecar", async (context) => {
    const namespace = await Namespace.for(context, "privileged");
    await injectInto(namespace);
    const broken = [{ op: "replace", path: "/spec/variables/0/expression", value: "object.spec.containers[9].name" }];
    const policy = `mutatingadmissionpolicy/watchdog-ansible-watchdog.${namespace.name}`;
    await namespace.kubectl("patch", policy, "--type=json", "-p", JSON.stringify(broken));

    const { spec } = await eventually(async () => {
      const admitted = await namespace.admit(pod());
      expect(names(admitted.spec.containers)).toEqual(["manager"]);
      return admitted;
    });
    expect(spec.shareProcessNamespace).toBeUndefined();
  });
});

describe.each(HELMS)("$name", ({ helm }) => {
  it("installs the chart with no image and no Prometheus operator, and says what to do next", async (context) => {
    const namespace = await Namespace.for(context);
    expect(await namespace.install({ dashboard: { enabled: true } }, helm)).toContain("adds the sidecar to no pod");
    expect((await namespace.get("configmaps", "-l", "grafana_dashboard=1")).items).toHaveLength(1);
  });
});
