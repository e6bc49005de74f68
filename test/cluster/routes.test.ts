// The routes as the docs give them. on-call.test.ts has the patch, and sidecar.test.ts the chart's named templates.
// test/chart shows that kustomize and OLM give the same pod as those two.
import { describe, expect, it } from "vitest";
import { byName, operatorDeployment, readYaml, viaPatch } from "../chart/routes.ts";
import { eventually, IMAGE, image, Namespace } from "./cluster.ts";
import { Operator, PROMPTLY_MS, UNDISTURBED } from "./operator.ts";

/** With the runtime's default capabilities. */
function runAsRoot(pod) {
  delete pod.securityContext;
  pod.containers[0].securityContext = { runAsUser: 0 };
}

async function wouldInject(namespace, { metadata, spec }) {
  const admitted = await namespace.admit({ metadata: { ...metadata, name: "probe" }, spec });
  return admitted.spec.shareProcessNamespace === true;
}

async function inject(namespace, deployment) {
  deployment.spec.template.metadata.annotations = { "ansible-watchdog/inject": "true" };
  // The API server takes a moment to load a policy.
  await eventually(async () => expect(await wouldInject(namespace, deployment.spec.template)).toBe(true));
  await namespace.apply(deployment);
  return Operator.in(namespace);
}

describe.concurrent("a hang is cured by a sidecar that came", () => {
  it("from the patches for a root operator", async (context) => {
    const deployment = viaPatch(viaPatch(operatorDeployment(), "add.yaml"), "root.yaml");
    const pod = deployment.spec.template.spec;
    runAsRoot(pod);
    byName(pod.containers).image = IMAGE;
    byName(pod.containers).env.push({ name: "ANSIBLE_WATCHDOG_GRACE_PERIOD", value: "2s" });
    const operator = await Operator.for(context, deployment, "privileged");
    await operator.expectCure();
    await operator.watchdog("doctor");
  });

  it("by injection beside a root operator, under Pod Security baseline", async (context) => {
    const namespace = await Namespace.for(context, "baseline");
    await namespace.install({ image, injection: { enabled: true }, sidecar: { settings: { gracePeriod: "2s" } } });
    const deployment = operatorDeployment();
    runAsRoot(deployment.spec.template.spec);
    const operator = await inject(namespace, deployment);
    await operator.expectCure();
    await operator.watchdog("doctor");
  });

  it("as a native sidecar, from the values for awx-operator's chart", async (context) => {
    const namespace = await Namespace.for(context);
    const { spec } = readYaml("examples/awx-operator-helm/values.yaml")["operator-controller"].spec.template;
    byName(spec.initContainers).image = IMAGE;
    const deployment = operatorDeployment();
    Object.assign(deployment.spec.template.spec, spec);
    await namespace.apply(deployment);

    const operator = await Operator.in(namespace);
    await operator.expectCure();
    expect(await operator.health()).toEqual(UNDISTURBED);
    expect(await operator.terminate()).toBeLessThan(PROMPTLY_MS);
  });

  it.for([
    { shape: "an ordinary container", native: false, list: "containers" },
    { shape: "a native sidecar", native: true, list: "initContainers" },
  ])(
    "by injection, as $shape with the operator's own uid and gid, and an Event says so",
    async ({ native, list }, context) => {
      const namespace = await Namespace.for(context);
      await namespace.install({
        image,
        injection: { enabled: true },
        sidecar: { native, settings: { gracePeriod: "2s", kubeEvents: true } },
        eventsRole: { enabled: true, serviceAccounts: ["default"], allNamespaces: native },
      });
      const deployment = operatorDeployment();
      const { spec } = deployment.spec.template;
      Object.assign(spec.securityContext, { supplementalGroups: [0] });
      Object.assign(spec.containers[0].securityContext, { runAsUser: 2000, runAsGroup: 3000 });

      const operator = await inject(namespace, deployment);
      expect(byName(operator.spec[list])).toBeDefined();
      await operator.expectCure();
      expect(await operator.event("widget", "hung", "ModuleHangCured")).toContain("scenario");

      await namespace.uninstall();
      await eventually(async () => expect(await wouldInject(namespace, deployment.spec.template)).toBe(false));
      expect(await operator.health()).toEqual(UNDISTURBED);
    },
  );
});
