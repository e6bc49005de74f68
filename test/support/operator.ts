import { readFileSync, renameSync } from "node:fs";
import { freePort } from "./ports.ts";
import { AWX, REPO } from "./sandbox.ts";

/** Starts an operator that has the real one's name, and runs each of `resources`: `{ tasks, resource, times }`. */
export function startOperator(box, resources, { args = [], env = {}, prefix = [] } = {}) {
  const plan = resources.map(({ tasks, resource = AWX, times = 1 }, index) => {
    const dir = box.mkdir(`tmp/ansible-operator/runner/${resource}`);
    return {
      argv: ["ansible-runner", "run", dir, "--rotate-artifacts", "20", "-p", box.writePlaybook(tasks)],
      extravars: `${dir}/env/extravars`,
      variables: {},
      jobs: Array.from({ length: times }, (_, run) => String(5_000_000_000 + index * 1000 + run)),
    };
  });
  const lines = plan.map((line) => JSON.stringify(line)).join("\n");
  const file = box.write(`plan-${crypto.randomUUID()}`, box.asSeenInside(lines));
  // A copy, since a pod may not see the checkout.
  const program = box.write(
    `operator-${crypto.randomUUID()}/ansible-operator`,
    readFileSync(`${REPO}test/fixtures/ansible-operator`),
  );
  return box.spawn([...prefix, "python3", program, file, ...args], env);
}

/** The operator's own metrics for the Kind AWX, as the real one prints them. `names` are its resources in prod. */
export function metricsText({ names = [], leader = true, slots = 2, busy = 0, queued = 0, errors = 0 } = {}) {
  const controller = 'controller="awx-controller"';
  const ofLeader = [
    `controller_runtime_active_workers{${controller}} ${busy}`,
    `controller_runtime_max_concurrent_reconciles{${controller}} ${slots}`,
    `controller_runtime_reconcile_total{${controller},result="error"} ${errors}`,
    `controller_runtime_reconcile_total{${controller},result="success"} 6`,
    // About as many other series as the real one has.
    ...Array.from(
      { length: 300 },
      (_, le) => `workqueue_work_duration_seconds_bucket{${controller},name="awx",le="${le}"} 1`,
    ),
    ...names.map(
      (name) =>
        `resource_created_at_seconds{group="awx.ansible.com",kind="AWX",name="${name}",namespace="prod",version="v1beta1"} 1.7e+09`,
    ),
    `workqueue_depth{${controller},name="awx-controller"} ${queued}`,
  ];
  return [
    'ansible_operator_build_info{commit="unknown",version="unknown"} 1',
    `leader_election_master_status{name="awx-operator"} ${Number(leader)}`,
    ...(leader ? ofLeader : []),
    "",
  ].join("\n");
}

/** Like `startOperator`, with metrics. `serve` changes them: it takes the options of `metricsText`, or the whole reply. */
export async function startOperatorWithMetrics(box, resources, metrics, { args = [], env = {} } = {}) {
  const serve = (next) =>
    renameSync(box.write("metrics.new", typeof next === "string" ? next : metricsText(next)), box.path("metrics"));
  serve(metrics);
  const port = await freePort();
  const operator = await startOperator(box, resources, {
    args: ["--metrics-bind-address", `127.0.0.1:${port}`, ...args],
    env: { METRICS: box.path("metrics"), ...env },
  });
  return Object.assign(operator, { serve, port });
}

/** The options for a reconcile of this resource in the namespace prod. */
export const named = (name, kind = "AWX") => ({ resource: `awx.ansible.com/v1beta1/${kind}/prod/${name}` });

/** Matches the records and views of the resource of this name. */
export const about = (name) => (record) => record.resource?.name === name;
