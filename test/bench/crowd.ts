import { readdirSync } from "node:fs";
import { named } from "../support/operator.ts";
import { memoryMiB, startShipped } from "../support/shipped.ts";
import { startStandIns } from "../support/stand-ins.ts";
import { signal, until } from "../support/wait.ts";

const HANGS = 300;
const GRACE_SECONDS = 30;
const [CURED_WITHIN_SECONDS, LOGGED_WITHIN_SECONDS] = [45, 5];
/** By Kind. The real runs stall as the first stacks of the hangs are read, and again as the hangs are ended. */
const STALL_SECONDS = { Early: 4, Late: GRACE_SECONDS + 3 };

/** All modules hang in the same moment, while two real runs deadlock. Returns a row for the report. */
export async function measureCrowd(box) {
  const runs = await startStandIns(box, HANGS);
  const thresholds = Object.entries(STALL_SECONDS).map(([kind, seconds]) => `${kind}=${seconds}s`);
  const watchdog = await startShipped(["--stall-after", `1h,${thresholds}`]);
  const gates = Object.keys(STALL_SECONDS).map((kind) => ({ kind, ...box.scenario("work_lock") }));
  await until(
    "all to have unpacked",
    () => readdirSync(box.tmp).filter((name) => name.includes("_payload_")).length === HANGS,
  );
  const modules = await watchdog.modules();
  for (const { kind, task } of gates)
    await box.reconcile([task, { deadlock: {} }], { resource: named("demo").resource.replace("AWX", kind) });
  const gatePids = await Promise.all(gates.map(({ pid }) => pid()));

  const hungAt = Date.now();
  for (const pid of gatePids) signal(pid, "SIGUSR1");
  for (const { pid } of modules) signal(pid, "SIGUSR2");
  const context = () => `${watchdog.events("hang").length} were cured`;
  await until("the cures", () => runs.every(({ exit }) => exit !== undefined), { timeoutMs: 300_000, context });
  const lateSeconds = (Math.max(...watchdog.events("hang").map(({ time }) => time)) - hungAt) / 1000 - GRACE_SECONDS;
  const cured = watchdog.events("hang").filter(({ proof }) => proof === "stack").length;
  const waits = [];
  for (const { kind } of gates) {
    const isDeadlock = ({ resource, reason }) => resource.kind === kind && reason === "worker_lock";
    const { quietSeconds, where } = await watchdog.record("stall", isDeadlock);
    waits.push(where ? quietSeconds - STALL_SECONDS[kind] : Number.POSITIVE_INFINITY);
  }
  const peakMiB = memoryMiB(watchdog.child.pid, "VmHWM");
  await watchdog.stop();
  const isMet =
    cured === HANGS &&
    runs.every(({ exit }) => exit === 0) &&
    lateSeconds <= CURED_WITHIN_SECONDS &&
    Math.max(...waits) <= LOGGED_WITHIN_SECONDS;
  return [
    HANGS,
    cured,
    `${lateSeconds.toFixed(1)} s`,
    waits.length,
    `${Math.max(...waits).toFixed(1)} s`,
    `${peakMiB.toFixed(1)} MiB`,
    `${CURED_WITHIN_SECONDS} s; ${LOGGED_WITHIN_SECONDS} s`,
    isMet ? "yes" : "NO",
  ];
}
