// The one parent of all that a test starts, and so its --root-pid.
import { spawn } from "node:child_process";
import { closeSync, openSync } from "node:fs";

process.on("message", ({ id, argv, env, cwd, log }) => {
  const output = openSync(log, "a");
  const child = spawn(argv[0], argv.slice(1), { env, cwd, stdio: ["ignore", output, output] });
  child.on("error", (error) => process.send({ id, error: `${argv[0]}: ${error.code}` }));
  child.on("spawn", () => process.send({ id, pid: child.pid }));
  child.on("exit", (code, signal) => process.send({ id, exit: code ?? signal }));
  closeSync(output);
});
// The launcher has a session of its own, which Ctrl-C does not reach. So when the test's process exits, the launcher
// interrupts its own process group. SIGKILL would leave ansible-runner no chance to end its playbook.
process.on("disconnect", () => process.kill(-process.pid, "SIGINT"));
