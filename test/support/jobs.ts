/**
 * Sends a job to `ansible-runner worker`, as AWX does to a job pod. The job is a list of tasks, or else the arguments for
 * `ansible-runner transmit`. It arrives once `before` has ended. `enter` can put the worker into a container.
 */
export async function startJob(box, job, { before = "true", env = {}, enter = (argv) => argv } = {}) {
  box.mkdir("job/project");
  if (Array.isArray(job)) box.writePlaybook(job, {}, "job/project/job.yml");
  // AWX keeps no copy of the output in the pod.
  box.write("job/env/settings", "suppress_output_file: true\n");
  const transmit = `ansible-runner transmit ${box.path("job")} -i 77 ${Array.isArray(job) ? "-p job.yml" : job}`;
  const script = `exec ansible-runner worker --private-data-dir=${box.path("runner")} < <(${before}; ${transmit})`;
  const plugins = { ANSIBLE_LIBRARY: box.path("library"), ANSIBLE_ACTION_PLUGINS: box.path("action_plugins") };
  return box.spawn(enter(["bash", "-c", script]), { ...plugins, ...env });
}
