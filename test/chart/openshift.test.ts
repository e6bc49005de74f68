// OpenShift's anyuid SCC refuses any seccomp profile. Each route must be able to leave out that field and no other.
import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { parse } from "yaml";
import {
  byName,
  HELMS,
  offline,
  operatorDeployment,
  template,
  viaCsvPatch,
  viaKustomize,
  viaParentChart,
  viaPatch,
} from "./routes.ts";

const image = { repository: "ansible-watchdog" };
const podOf = (deployment) => deployment.spec.template.spec;
const sidecarOf = (pod) => byName(pod.containers) ?? byName(pod.initContainers);
/** The API server reads a null field as an absent one. */
const withoutNulls = (object) => JSON.parse(JSON.stringify(object), (_, value) => value ?? undefined);

function expectOnlyProfileGone(pod, defaultPod) {
  const expected = structuredClone(defaultPod);
  expect(sidecarOf(expected).securityContext.seccompProfile).toEqual({ type: "RuntimeDefault" });
  delete sidecarOf(expected).securityContext.seccompProfile;
  expect(withoutNulls(pod)).toEqual(expected);
}

/** The edit that the guide's command for this file makes with sed. */
function editInGuide(file) {
  const commands = readFileSync("docs/guides/platforms.md", "utf8").match(/^```sh$[^`]*/gm);
  const command = commands.find((text) => text.includes(file));
  const [, script] = /sed -e '([^']*)'/.exec(command);
  return (text) => offline("sed", ["-e", script], text);
}

const deleteMarkedLine = (text) => text.replace(/^.*# On OpenShift, delete this line\.\n/m, "");

describe("the seccomp profile can be left out of", () => {
  const patched = viaPatch(operatorDeployment(), "add.yaml");
  const patch = (deployment) => viaPatch(deployment, "add.yaml", { edit: editInGuide("examples/patch/add.yaml") });

  it("the patch", () => {
    expectOnlyProfileGone(podOf(patch(operatorDeployment())), podOf(patched));
  });

  it("the patch, where the sidecar already has a profile", () => {
    expectOnlyProfileGone(podOf(patch(patched)), podOf(patched));
  });

  it("the patch for a root operator, along with the capability that anyuid refuses", () => {
    const root = viaPatch(patch(operatorDeployment()), "root.yaml", { edit: editInGuide("examples/patch/root.yaml") });
    expect(withoutNulls(sidecarOf(podOf(root)).securityContext)).toEqual({
      allowPrivilegeEscalation: false,
      readOnlyRootFilesystem: true,
      runAsNonRoot: false,
      runAsUser: 0,
    });
  });

  it("the ClusterServiceVersion patch", () => {
    const add = (options) => podOf(viaCsvPatch(operatorDeployment(), "add.tpl", options));
    expectOnlyProfileGone(add({ edit: editInGuide("examples/olm/add.tpl") }), add({}));
  });

  it("the kustomize component", () => {
    const add = (options) => podOf(viaKustomize([operatorDeployment()], {}, options)[0]);
    expectOnlyProfileGone(add({ copies: { "ansible-watchdog": deleteMarkedLine } }), add({}));
  });

  it.each([
    ["awx-operator-helm/values.yaml", (values) => podOf(values["operator-controller"])],
    ["awx-job-pod/pod-spec.yaml", ({ spec }) => spec],
  ])("%s", (file, podIn) => {
    const text = readFileSync(`examples/${file}`, "utf8");
    expectOnlyProfileGone(podIn(parse(deleteMarkedLine(text))), podIn(parse(text)));
  });

  describe.each(HELMS)("the chart under $name:", ({ helm }) => {
    it("the template for a parent chart", () => {
      const add = (sidecar) => podOf(viaParentChart({ image, sidecar }, helm));
      expectOnlyProfileGone(add({ omitSeccompProfile: true }), add({}));
    });

    it("the admission policy", () => {
      const apis = ["admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"];
      const policy = (sidecar) => template({ image, sidecar, injection: { enabled: true } }, { helm, apis });
      const expected = JSON.stringify(policy({})).replace(/, \\"seccompProfile\\": dyn\(\{[^}]*\}\)/, "");
      expect(JSON.stringify(policy({}))).toContain("RuntimeDefault");
      expect(expected).not.toMatch(/seccomp/i);
      expect(policy({ omitSeccompProfile: true })).toEqual(JSON.parse(expected));
    });
  });
});
