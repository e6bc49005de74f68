import { describe, expect, it } from "vitest";
import { byName, KUSTOMIZES, operatorDeployment, viaKustomize } from "./routes.ts";

const SCAFFOLD = { "control-plane": "controller-manager" };
const ADVICE = "the target in ansible-watchdog/kustomization.yaml must select exactly one Deployment";

function deployment(name, labels) {
  const { spec, ...rest } = operatorDeployment();
  const template = { ...spec.template, metadata: { labels: { app: name } } };
  return {
    ...rest,
    metadata: { name, ...(labels && { labels }) },
    spec: { selector: { matchLabels: { app: name } }, template },
  };
}

/** The edit that the guide describes. */
const named = (name) => (text) => text.replace(/^( +)labelSelector: .*/m, `$1name: ${name}`);

const withSidecar = (resources) =>
  resources.filter(({ spec }) => byName(spec.template?.spec.containers)).map(({ metadata }) => metadata.name);

describe.each(KUSTOMIZES)("the component under $name", ({ command }) => {
  const build = (resources, edit) =>
    viaKustomize(resources, {}, { command, copies: edit && { "ansible-watchdog": edit } });
  const webhook = deployment("operator-webhook");

  it("takes the Deployment with operator-sdk's label, and changes nothing but its pod", () => {
    const operator = deployment("operator", SCAFFOLD);
    const built = build([operator, webhook]);
    expect(withSidecar(built)).toEqual(["operator"]);
    const template = { ...operator.spec.template, spec: expect.anything() };
    expect(built).toEqual([{ ...operator, spec: { ...operator.spec, template } }, webhook]);
  });

  it.each([
    ["no labels", undefined],
    ["other labels", { app: "operator" }],
    ["the same labels as another", SCAFFOLD],
  ])("takes only the named Deployment, which has %s", (_, labels) => {
    const other = deployment("operator-webhook", labels);
    const built = build([deployment("operator", labels), other], named("operator"));
    expect(withSidecar(built)).toEqual(["operator"]);
    expect(built).toContainEqual(other);
  });

  it.each([
    ["the only Deployment lacks the label", [deployment("operator")], undefined],
    ["no Deployment has the label", [deployment("operator"), webhook], undefined],
    ["no Deployment has the name", [deployment("operator", SCAFFOLD)], named("opertor")],
  ])("fails with advice if %s", (_, resources, edit) => {
    expect(() => build(resources, edit)).toThrow(new RegExp(`nothing selected.*${ADVICE}`));
  });

  it("fails with advice if a second Deployment has the label too", () => {
    const resources = [deployment("operator", SCAFFOLD), deployment("ui", SCAFFOLD)];
    expect(() => build(resources)).toThrow(new RegExp(`multiple matches.*${ADVICE}`));
  });

  it("serves two operators, with a copy for each", () => {
    const resources = [deployment("first", SCAFFOLD), deployment("second", SCAFFOLD), webhook];
    const copies = { first: named("first"), second: named("second") };
    expect(withSidecar(viaKustomize(resources, {}, { command, copies }))).toEqual(["first", "second"]);
  });

  it.each(["operator", "awx-operator"])("finds a prefixed Deployment as %s, and keeps references to it", (name) => {
    const autoscaler = {
      apiVersion: "autoscaling/v2",
      kind: "HorizontalPodAutoscaler",
      metadata: { name: "operator" },
      spec: { scaleTargetRef: { apiVersion: "apps/v1", kind: "Deployment", name: "operator" } },
    };
    const built = viaKustomize(
      [deployment("operator"), autoscaler],
      { namePrefix: "my-", namespace: "mine", images: [{ name: "ansible-watchdog", newName: "mine/watchdog" }] },
      { command, copies: { "ansible-watchdog": named(name) }, base: { namePrefix: "awx-", namespace: "awx" } },
    );
    expect(built).toMatchObject([
      { apiVersion: "apps/v1", metadata: { name: "my-awx-operator", namespace: "mine" } },
      { spec: { scaleTargetRef: { name: "my-awx-operator" } } },
    ]);
    expect(byName(built[0].spec.template.spec.containers).image).toMatch(/^mine\/watchdog:/);
  });
});
