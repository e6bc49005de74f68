import { execFileSync } from "node:child_process";
import { cpSync } from "node:fs";
import { REPO } from "./sandbox.ts";

/** Also prints the interpreter, since `python3` may be a script that is slow to start. */
const PACK = `
import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as payload:
    payload.writestr("ansible/modules/k8s.py", "#" * 100000)
print(sys.executable)`;

/** Longer than any test: the modules then wait for a signal. */
const FOR_EVER = 1e9;

/** Starts stand-in reconciles, whose modules share a name and a TMPDIR and end together; see fixtures/stand_in. */
export async function startStandIns(box, count, { tasks = 1, periodSeconds = FOR_EVER } = {}) {
  const dir = box.mkdir("stand-in");
  const fixtures = `${REPO}test/fixtures/stand_in`;
  for (const name of ["ansible-runner", "ansible-playbook"]) cpSync(`${fixtures}/ansible.py`, `${dir}/${name}`);
  cpSync(`${fixtures}/AnsiballZ_k8s.py`, `${dir}/AnsiballZ_k8s.py`);
  const python = execFileSync("python3", ["-c", PACK, `${dir}/payload.zip`], { encoding: "utf8" }).trim();
  const env = { TASKS: String(tasks), PERIOD: String(periodSeconds) };
  const runs = [];
  for (let index = 0; index < count; index++) {
    const resource = `${box.tmp}/ansible-operator/runner/example.com/v1/Twin/prod/twin-${index}`;
    runs.push(await box.spawn([python, "-S", `${dir}/ansible-runner`, "run", resource, "-i", String(index)], env));
  }
  return runs;
}
