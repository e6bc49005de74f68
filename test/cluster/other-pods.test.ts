// Pods that are not an operator with a sidecar.
import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { byName, operatorDeployment, readYaml } from "../chart/routes.ts";
import { eventually, IMAGE, Namespace, run } from "./cluster.ts";
import { FINALIZER } from "./lines.ts";
import { CONTAINER, Operator } from "./operator.ts";

describe.concurrent("an operator with no sidecar", () => {
  it("hangs; kubectl debug shows the Python line, and then cures it with no restart", async (context) => {
    const operator = await Operator.for(context, operatorDeployment());
    const { namespace } = operator;
    const debug = (name, ...args) =>
      namespace.kubectl(
        "debug",
        operator.name,
        `--image=${IMAGE}`,
        `--target=${CONTAINER}`,
        "--profile=restricted",
        "-c",
        name,
        ...args,
      );
    const exitCode = (name) =>
      eventually(async () => {
        const { state } = byName((await namespace.get("pod", operator.name)).status.ephemeralContainerStatuses, name);
        expect(state).toHaveProperty("terminated");
        return state.terminated.exitCode;
      });

    const pid = await operator.reconcile("stuck", "hang_del");
    await debug("look", "--", "ansible-watchdog", "ps", `widget/${namespace.name}/stuck`);
    expect(await exitCode("look")).toBe(0);
    const output = await namespace.kubectl("logs", operator.name, "-c", "look");
    for (const text of [`${namespace.name}/stuck`, "Apply the widget", `${pid}`, "finished"])
      expect(output).toContain(text);
    expect(output).toMatch(FINALIZER);
    expect(await operator.state("stuck")).toBe("running");

    await debug("watchdog", "--env=ANSIBLE_WATCHDOG_GRACE_PERIOD=2s");
    await operator.expectSuccess("stuck");
    expect(await operator.record("hang_outcome", "watchdog")).toMatchObject({ outcome: "killed" });

    const stop = /-- sh -c '(kill .*)'/.exec(readFileSync("docs/guides/other-routes.md", "utf8"))[1];
    await operator.exec(CONTAINER, "sh", "-c", stop);
    expect(await exitCode("watchdog")).toBe(0);
    expect(await operator.health()).toEqual({ ready: true, restarts: { [CONTAINER]: 0 } });
  });
});

describe.concurrent("an AWX job's pod", () => {
  it("has its hang cured, and completes", async (context) => {
    const namespace = await Namespace.for(context, "baseline");
    const pod = readYaml("examples/awx-job-pod/pod-spec.yaml");
    const [sidecar] = pod.spec.initContainers;
    sidecar.image = IMAGE;
    sidecar.env.push({ name: "ANSIBLE_WATCHDOG_GRACE_PERIOD", value: "2s" });
    // What AWX and the execution environment's image add.
    pod.metadata = { name: "job", labels: { "control-plane": "job" } };
    pod.spec.restartPolicy = "Never";
    Object.assign(pod.spec.containers[0], {
      image: "localhost/test-operator:test",
      command: ["tini", "-s", "--"],
      securityContext: { runAsUser: 1000, runAsGroup: 0 },
      stdin: true,
      stdinOnce: true,
    });
    await namespace.apply(pod);
    await namespace.kubectl("wait", "pod/job", "--for=condition=Ready", "--timeout=180s");

    const transmit = `mkdir -p /tmp/job/project /tmp/job/env && cp -r job.yaml library /tmp/job/project &&
      echo '{"JOB_ID": "42"}' >/tmp/job/env/envvars && ansible-runner transmit /tmp/job -p job.yaml -i 42`;
    const job = await namespace.kubectl("exec", "job", "-c", "worker", "--", "sh", "-c", transmit);
    await run("kubectl", ["-n", namespace.name, "attach", "-i", "job", "-c", "worker"], job);
    await namespace.kubectl("wait", "pod/job", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=180s");

    expect(await namespace.kubectl("logs", "job", "-c", "worker")).toContain('"status": "successful"');
    const records = await new Operator(namespace, pod).records();
    expect(records.find(({ event }) => event === "hang")).toMatchObject({
      job: "42",
      where: expect.stringMatching(FINALIZER),
    });
    expect(records.find(({ event }) => event === "hang_outcome")).toMatchObject({ outcome: "killed" });
    const warnings = records.filter(({ level }) => level !== "info").map(({ event }) => event);
    expect(warnings.filter((event) => !event.startsWith("hang"))).toEqual([]);
  });
});
