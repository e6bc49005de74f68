// Each route as the docs give it. The chart's named templates are the route of sidecar.test.ts.
import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { byName, operatorDeployment, readYaml, viaKustomize } from "../chart/routes.ts";
import { eventually, IMAGE, image, Namespace } from "./cluster.ts";
import { Operator, PROMPTLY_MS, UNDISTURBED } from "./operator.ts";

const names = (list) => list.map(({ name }) => name);

describe.concurrent("a hang is cured by a sidecar that came", () => {
  it("from the kustomize component, with the default settings", async (context) => {
    const namespace = await Namespace.for(context);
    const images = [{ name: "ansible-watchdog", newName: image.repository, newTag: image.tag }];
    await namespace.apply(viaKustomize([operatorDeployment()], { images })[0]);
    const operator = await Operator.in(namespace);
    await operator.expectCure();
    expect(await operator.health()).toEqual(UNDISTURBED);
  });

  it("from the patch, which can be undone", async (context) => {
    const namespace = await Namespace.for(context);
    const template = async () => (await namespace.get("deployment/operator")).spec.template;
    await namespace.apply(operatorDeployment());
    const before = await template();

    const patch = readFileSync("examples/patch/add.yaml", "utf8").replaceAll(/image: .*/g, `image: ${IMAGE}`);
    await namespace.kubectl("patch", "deployment/operator", "-p", patch);
    const operator = await Operator.in(namespace);
    expect(names(operator.spec.containers)).toEqual(["manager", "ansible-watchdog"]);
    await operator.expectCure();

    await namespace.kubectl("patch", "deployment/operator", "--patch-file", "examples/patch/remove.yaml");
    expect(await template()).toEqual(before);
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
  ])("by injection, as $shape with the operator's own uid and gid", async ({ native, list }, context) => {
    const namespace = await Namespace.for(context);
    await namespace.install({
      image,
      injection: { enabled: true },
      sidecar: { native, settings: { gracePeriod: "2s" } },
    });
    const deployment = operatorDeployment();
    const { metadata, spec } = deployment.spec.template;
    metadata.annotations["ansible-watchdog/inject"] = "true";
    Object.assign(spec.securityContext, { supplementalGroups: [0] });
    Object.assign(spec.containers[0].securityContext, { runAsUser: 2000, runAsGroup: 3000 });

    // The API server takes a moment to load a policy.
    const admitted = async () => (await namespace.admit({ metadata: { ...metadata, name: "probe" }, spec })).spec;
    await eventually(async () => expect(byName((await admitted())[list])).toBeDefined());
    await namespace.apply(deployment);
    const operator = await Operator.in(namespace);
    await operator.expectCure();

    await namespace.uninstall();
    await eventually(async () => expect(byName((await admitted())[list])).toBeUndefined());
    expect(await operator.health()).toEqual(UNDISTURBED);
  });
});
