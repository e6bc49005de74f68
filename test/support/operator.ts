import { AWX, REPO } from "./sandbox.ts";

/**
 * Starts an operator that has the real one's name, and runs each of `resources`:
 * `{ tasks, resource, times, pause }`, with `pause` in seconds between its runs.
 */
export function startOperator(box, resources, { args = [], env = {}, prefix = [] } = {}) {
  const plan = resources.map(({ tasks, resource = AWX, times = 1, pause = 0 }, index) => {
    const dir = box.mkdir(`tmp/ansible-operator/runner/${resource}`);
    return {
      argv: ["ansible-runner", "run", dir, "--rotate-artifacts", "20", "-p", box.writePlaybook(tasks)],
      extravars: `${box.mkdir(`tmp/ansible-operator/runner/${resource}/env`)}/extravars`,
      jobs: Array.from({ length: times }, (_, run) => String(5_000_000_000 + index * 1000 + run)),
      pause,
    };
  });
  const file = box.write(`plan-${crypto.randomUUID()}.json`, JSON.stringify(plan));
  return box.spawn([...prefix, `${REPO}test/fixtures/ansible-operator`, file, ...args], env);
}

/** The options for a reconcile of this resource in the namespace prod. */
export const named = (name, kind = "AWX") => ({ resource: `awx.ansible.com/v1beta1/${kind}/prod/${name}` });

/** Matches the records and views of the resource of this name. */
export const about = (name) => (record) => record.resource?.name === name;
