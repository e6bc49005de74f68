import { writeFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { stringify } from "yaml";
import {
  byName,
  CHART,
  HELMS,
  inTemporaryDirectory,
  offline,
  RELEASED,
  readYaml,
  template,
  viaParentChart,
} from "./routes.ts";

const POLICY = "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy";
const APIS = [POLICY, "monitoring.coreos.com/v1/PodMonitor", "monitoring.coreos.com/v1/PrometheusRule"];
const image = { repository: "ansible-watchdog" };
const enabled = true;
const ruleFile = readYaml(`${CHART}/files/alerts.yaml`);
const alertNames = ruleFile.groups[0].rules.map(({ alert }) => alert);

describe.each(HELMS)("the chart under $name", ({ name, helm }) => {
  const render = (values, apis = APIS) => template(values, { helm, apis });
  const rulesWith = (values) => render({ prometheusRule: { enabled, ...values } })[0].spec.groups[0].rules;
  const find = (rules, name) => rules.find(({ alert }) => alert === name);

  it("is tested with that major version", () => {
    expect(offline(helm, ["version", "--short"])).toMatch(new RegExp(`^v?${name.at(-1)}\\.`));
  });

  it("passes lint --strict", () => {
    for (const args of [[], ["--set", "dashboard.enabled=true"]]) {
      expect(offline(helm, ["lint", "--strict", CHART, ...args])).toContain("0 chart(s) failed");
    }
  });

  it("renders nothing by default, and so needs no image and no CRD", () => {
    expect(render({}, [])).toEqual([]);
  });

  it("holds no RBAC, webhook or workload with injection and all monitoring on", () => {
    const parts = ["injection", "podMonitor", "prometheusRule", "dashboard"].map((part) => [part, { enabled }]);
    const kinds = render({ image, ...Object.fromEntries(parts) }).map(({ kind }) => kind);
    expect(kinds.sort()).toEqual([
      "ConfigMap",
      "MutatingAdmissionPolicy",
      "MutatingAdmissionPolicyBinding",
      "PodMonitor",
      "PrometheusRule",
    ]);
  });

  it.each([
    ["injection", "needs the MutatingAdmissionPolicy API"],
    ["podMonitor", "needs the Prometheus operator's PodMonitor CRD"],
    ["prometheusRule", "needs the Prometheus operator's PrometheusRule CRD"],
  ])("says which API %s lacks", (part, message) => {
    expect(() => render({ image, [part]: { enabled } }, [])).toThrow(`${part}.enabled ${message}`);
  });

  it("asks for an image when injection is on", () => {
    expect(() => render({ injection: { enabled } })).toThrow("image.repository is required");
  });

  it("takes the stable policy API where the cluster has it", () => {
    const resources = render({ image, injection: { enabled } }, [POLICY, POLICY.replace("v1beta1", "v1")]);
    expect(resources.map(({ apiVersion }) => apiVersion)).toEqual(Array(2).fill("admissionregistration.k8s.io/v1"));
  });

  it.each([
    ["injecton", { injecton: { enabled } }],
    ["repository", { image: { repository: "watchdog:1.0" } }],
    ["grace", { sidecar: { settings: { grace: "30s" } } }],
    ["gracePeriod", { sidecar: { settings: { gracePeriod: "soon" } } }],
    ["gracePeriod", { sidecar: { settings: { gracePeriod: "0s" } } }],
    ["gracePeriod", { sidecar: { settings: { gracePeriod: "30s,k8s" } } }],
    ["restlessGracePeriod", { sidecar: { settings: { restlessGracePeriod: true } } }],
    ["stacks", { sidecar: { settings: { stacks: "maybe" } } }],
    ["operatorMetrics", { sidecar: { settings: { operatorMetrics: "https://example.com/metrics" } } }],
    ["serviceAccounts", { eventsRole: { serviceAccounts: ["a/b/c"] } }],
    ["interval", { sidecar: { settings: { interval: "10ms" } } }],
    ["stallAfter", { sidecar: { settings: { stallAfter: "5m,AWXBackup" } } }],
    ["abortReason", { sidecar: { settings: { abortReason: ["deadlock"] } } }],
    ["port", { sidecar: { port: 80 } }],
    ["memory", { sidecar: { resources: { limits: { memory: "128MB" } } } }],
    ["NoSuchAlert", { prometheusRule: { alerts: { NoSuchAlert: { for: "1m" } } } }],
    ["threshold", { prometheusRule: { alerts: { AnsibleWatchdogBlind: { threshold: 1 } } } }],
  ])("refuses a wrong %s", (key, values) => {
    expect(() => render(values)).toThrow(new RegExp(`schema[^]*${key}`));
  });

  it("lets the named service accounts get the operator's metrics, and nothing else", () => {
    const [role, binding] = render({ metricsRole: { enabled, serviceAccounts: ["eda/manager"] } });
    expect([role.kind, role.rules]).toEqual(["ClusterRole", [{ nonResourceURLs: ["/metrics"], verbs: ["get"] }]]);
    expect(binding.roleRef.name).toBe(role.metadata.name);
    expect(binding.subjects).toEqual([{ kind: "ServiceAccount", name: "manager", namespace: "eda" }]);
    expect(() => render({ metricsRole: { enabled } })).toThrow("metricsRole.serviceAccounts");
  });

  it("takes every value of release 0.2.0", () => {
    const kinds = render(readYaml(`${RELEASED}/values.yaml`)).map(({ kind }) => kind);
    expect(kinds.sort()).toEqual([
      "ConfigMap",
      "MutatingAdmissionPolicy",
      "MutatingAdmissionPolicyBinding",
      "PodMonitor",
      "PrometheusRule",
      "Role",
      "RoleBinding",
    ]);
  });

  it("grants Events and nothing else, to the accounts and in the namespaces that it is given", () => {
    const grant = (values) => render({ eventsRole: { enabled, serviceAccounts: ["ours", "other/theirs"], ...values } });
    const places = (values) =>
      grant(values)
        .map(({ kind, metadata }) => `${kind} ${metadata.namespace ?? "-"}`)
        .sort();
    expect(places({})).toEqual(["Role operators", "RoleBinding operators"]);
    expect(places({ namespaces: ["a", "default"] })).toEqual([
      "Role a",
      "Role default",
      "RoleBinding a",
      "RoleBinding default",
    ]);
    expect(places({ allNamespaces: true })).toEqual(["ClusterRole -", "ClusterRoleBinding -"]);

    for (const [role, binding] of [grant({}), grant({ allNamespaces: true })]) {
      expect(role.rules).toEqual([{ apiGroups: [""], resources: ["events"], verbs: ["create", "patch"] }]);
      expect(binding.roleRef).toMatchObject({ kind: role.kind, name: role.metadata.name });
      expect(binding.subjects).toEqual([
        { kind: "ServiceAccount", name: "ours", namespace: "operators" },
        { kind: "ServiceAccount", name: "theirs", namespace: "other" },
      ]);
    }
    expect(() => render({ eventsRole: { enabled } })).toThrow("needs eventsRole.serviceAccounts");
  });

  it("monitors the sidecar's port, wherever it injects", () => {
    const sidecar = byName(viaParentChart({ image }, helm).spec.template.spec.containers);
    const [{ spec, metadata }] = render({ podMonitor: { enabled, labels: { release: "prometheus" } } });
    expect(metadata.labels.release).toBe("prometheus");
    expect(spec.namespaceSelector.matchNames).toEqual(["operators"]);
    expect(spec.podMetricsEndpoints).toMatchObject([
      { port: sidecar.ports[0].name, relabelings: [{ regex: sidecar.name }] },
    ]);

    const [wider] = render({ podMonitor: { enabled }, injection: { namespaces: ["a", "b"] } });
    expect(wider.spec.namespaceSelector.matchNames).toEqual(["a", "b"]);
  });

  it("ships the rule file and the dashboard unchanged", () => {
    expect(render({ prometheusRule: { enabled } })[0].spec).toEqual(ruleFile);
    const [{ data, metadata }] = render({ dashboard: { enabled } });
    expect(JSON.parse(data["ansible-watchdog.json"])).toEqual(readYaml(`${CHART}/files/dashboard.json`));
    expect(metadata.labels.grafana_dashboard).toBe("1");
  });

  it("changes thresholds, times, labels and links, and leaves valid rules", () => {
    const rules = rulesWith({
      alertLabels: { team: "platform" },
      runbookBaseUrl: "https://example.com/watchdog/",
      alerts: {
        AnsibleReconcileFailing: { threshold: 5, for: "1h", labels: { severity: "critical" } },
        AnsibleModulesKilledOften: { threshold: 0 },
      },
    });
    expect(find(rules, "AnsibleReconcileFailing")).toMatchObject({
      expr: expect.stringMatching(/\) < 5$/),
      for: "1h",
      labels: { severity: "critical", team: "platform" },
      annotations: { runbook_url: "https://example.com/watchdog/docs/runbook.md#ansiblereconcilefailing" },
    });
    expect(find(rules, "AnsibleModulesKilledOften")).toMatchObject({
      expr: expect.stringMatching(/^\(increase\(ansible_watchdog_kills_total\[1h\]\).*\) > 0$/),
      labels: { severity: "warning", team: "platform" },
    });
    const output = inTemporaryDirectory((directory) => {
      writeFileSync(`${directory}/rules.yaml`, stringify({ groups: [{ name: "changed", rules }] }));
      return offline("promtool", ["check", "rules", `${directory}/rules.yaml`]);
    });
    expect(output).toContain(`SUCCESS: ${alertNames.length} rules found`);
  });

  it("can switch off any alert", () => {
    const alerts = Object.fromEntries(alertNames.map((alert, index) => [alert, { enabled: index === 0 }]));
    expect(rulesWith({ alerts }).map(({ alert }) => alert)).toEqual(alertNames.slice(0, 1));
  });
});
