// Four real reconciles under ansible-runner: two hang at exit, one is slow but healthy, and one deadlocks.
import { Sandbox } from "../../test/support/sandbox.ts";
import { cli, Watchdog } from "../../test/support/watchdog.ts";

const started = performance.now();
const say = (topic, text) =>
  console.log(`${((performance.now() - started) / 1000).toFixed(0).padStart(3)}s  ${topic.padEnd(8)} ${text}`);
const indent = (text) => console.log(`\n${text.trimEnd().replace(/^(?=.)/gm, "      ")}\n`);
const recap = (run) =>
  run
    .output()
    .match(/ok=\d+\s+changed=\d+.*?failed=\d+/)[0]
    .replace(/\s+/g, " ");

const box = new Sandbox();
const settings = ["--root-pid", String(box.operator.pid), "--stall-after", "8s,AWXBackup=2h"];
const startWatchdog = (...more) =>
  Watchdog.start([...settings, "--grace-period", "3s", "--interval", "250ms", ...more]);
let watchdog = await startWatchdog();
const cleanUp = () => Promise.all([watchdog.stop(), box.close()]);
process.once("SIGINT", () => cleanUp().then(() => process.exit(130)));

async function showCure(hang, run) {
  const proof =
    hang.proof === "stack"
      ? "Its stack shows that Python is exiting"
      : "It was seen to write to stdout, its payload directory is gone";
  say("proof", `${proof}, and it was idle for ${hang.idleSeconds.toFixed(1)}s.`);
  const { outcome } = await watchdog.record("hang_outcome");
  say("kill", `Pid ${hang.pid} in task "${hang.task?.name}": ${outcome}, and confirmed gone.`);
  await run.succeeds();
  say("success", `The playbook went on with the module's own result: ${recap(run)}`);
}

try {
  say("start", "The watchdog runs with a grace period of 3s, and sees only this demo's processes.");

  const resource = (kind, name) => ({ resource: `awx.ansible.com/v1beta1/${kind}/prod/${name}` });
  const hanging = box.scenario("hang_del", { name: "Apply the deployment" });
  const slow = box.scenario("work_pool", { name: "Dump the database", environment: { TMPDIR: box.mkdir("backup") } });
  const [hung, healthy, deadlocked] = await Promise.all([
    box.reconcile(hanging.tasks, resource("AWX", "demo")),
    box.reconcile(slow.tasks, resource("AWXBackup", "nightly")),
    box.reconcile([{ name: "Look up the admin password", deadlock: {} }], resource("AWXRestore", "rollback")),
  ]);

  say("hang", `AWX prod/demo: module pid ${await hanging.pid()} prints its result, then deadlocks in __del__.`);
  const hang = await watchdog.record("hang");
  if (hang.where) say("line", `It waits in ${hang.where}.`);
  else say("line", "Unknown: Python stacks cannot be read here. `ansible-watchdog doctor` says why.");
  await showCure(hang, hung);

  const stall = await watchdog.record("stall", (record) => record.reason === "worker_lock");
  say(
    "stall",
    `${stall.resource.kind} prod/${stall.resource.name} is stuck in the middle of a task. \`ansible-watchdog ps\`:`,
  );
  const sidecar = [...settings, "--listen", new URL(watchdog.url).host];
  indent((await cli(["ps", ...sidecar])).stdout);

  const abort = ["abort", "AWXRestore/prod/rollback"];
  say("abort", `\`ansible-watchdog ${abort.join(" ")}\` ends that run alone, so that the operator retries it:`);
  const aborted = await cli([...abort, ...sidecar]);
  if (aborted.status !== 0) throw new Error(`abort failed: ${aborted.stderr}`);
  indent(aborted.stdout);
  await deadlocked.ended();

  process.kill(await slow.pid(), "SIGUSR1");
  await healthy.succeeds();
  say("spared", `AWXBackup prod/nightly also sat on a futex, mid-work, and was left alone: ${recap(healthy)}`);

  await watchdog.reaches("reconciles_total", { outcome: "successful" }, 2);
  say("metrics", "From /metrics:");
  const shown = /^ansible_watchdog_(hangs_total|kills_total|reconcile_stalled|reconciles_total).* [1-9]\d*$/gm;
  indent((await watchdog.get("/metrics")).match(shown).join("\n"));

  await watchdog.stop();
  watchdog = await startWatchdog("--stacks", "off");
  say("restart", "The watchdog now runs with --stacks off, as it must on a node that forbids ptrace.");
  const joining = box.scenario("hang_thread", { name: "Create the route" });
  const again = await box.reconcile(joining.tasks, resource("AWX", "demo"));
  say("hang", `AWX prod/demo: module pid ${await joining.pid()} prints its result, then waits for a leftover thread.`);
  await showCure(await watchdog.record("hang"), again);
} finally {
  await cleanUp();
}
