// What the shipped command costs beside process-exporter, and how promptly it cures. Exits 1 if a target is missed.
import { deepEqual } from "node:assert/strict";
import { statSync } from "node:fs";
import { parseArgs } from "node:util";
import { freePort } from "../support/ports.ts";
import { Sandbox } from "../support/sandbox.ts";
import { cpuMs, describeMachine, memoryMiB, printTable, startShipped, wholeNumber } from "../support/shipped.ts";
import { isRunning, sleep, until } from "../support/wait.ts";
import { LOADS, MAX_RSS_MIB } from "./loads.ts";

const { values } = parseArgs({
  options: { seconds: { type: "string", default: "60" }, only: { type: "string", default: "" } },
});
const SECONDS = wholeNumber(values, "seconds", 15);
const WARM_UP_SECONDS = 15;
const SCRAPE_SECONDS = 15;

async function startExporter(box) {
  const address = `127.0.0.1:${await freePort()}`;
  const config = box.write(
    "exporter.yml",
    JSON.stringify({ process_names: [{ name: "module", cmdline: ["AnsiballZ_"] }] }),
  );
  const { pid } = await box.spawn([
    "prometheus-process-exporter",
    "-config.path",
    config,
    "-web.listen-address",
    address,
  ]);
  // It looks at the processes when it is scraped.
  const look = async () => (await fetch(`http://${address}/metrics`)).text();
  await until("process-exporter", () => look().catch(() => false));
  return { pid, look };
}

async function measureCost(load, box) {
  await load.start(box);
  const exporter = await startExporter(box);
  // The manifests always set this.
  const watchdog = await startShipped(["--dry-run-file", box.write("dry-run", ""), ...(load.args ?? [])]);
  const drive = async (seconds) => {
    const start = performance.now();
    for (let second = 0; second < seconds; second++) {
      await Promise.all([exporter.look(), second % SCRAPE_SECONDS === 0 && watchdog.get("/metrics")]);
      await sleep(Math.max(0, start + (second + 1) * 1000 - performance.now()));
    }
    return (performance.now() - start) / 1000;
  };
  await drive(WARM_UP_SECONDS);
  const pids = [watchdog.child.pid, exporter.pid];
  const before = pids.map(cpuMs);
  const seconds = await drive(SECONDS);
  const [ours, theirs] = pids.map((pid, index) => (cpuMs(pid) - before[index]) / seconds);
  const [ourPeak, theirPeak] = pids.map((pid) => memoryMiB(pid, "VmHWM"));
  // A watchdog that saw nothing would be cheap too.
  const runs = (await watchdog.series("reconcile_memory_bytes")).length;
  deepEqual(
    [await watchdog.value("can_inspect"), runs, watchdog.events("stall")[0]?.task?.name],
    [1, load.runs ?? 0, load.stalledTask],
  );
  const scans = await watchdog.series("scan_duration_seconds_bucket");
  const slowScans = scans.at(-1).value - scans.find(({ labels }) => labels.le === "0.1").value;
  await watchdog.stop();
  const met = load.meets(ours, theirs, slowScans) && (load.anyMemory || ourPeak <= MAX_RSS_MIB);
  const cpu = [
    `${ours.toFixed(2)} m`,
    `${theirs.toFixed(1)} m`,
    ours < theirs ? `1/${(theirs / ours).toFixed(1)}` : "",
    load.target,
  ];
  return [load.name, ...cpu, `${ourPeak.toFixed(1)} MiB`, `${theirPeak.toFixed(1)} MiB`, met ? "yes" : "NO"];
}

/** From the end of grace, counted from just before the module prints its result, until its process is gone. */
async function measureDelay(box) {
  const graceMs = 3000;
  const watchdog = await startShipped(["--grace-period", `${graceMs}ms`]);
  const lanes = Array.from({ length: 4 }, async (_, lane) => {
    const environment = { TMPDIR: box.mkdir(`lane-${lane}`) };
    // Work of uneven length, or each hang would begin in step with the scan that cured the last.
    const hang = (index) => box.scenario("hang_after_work", { seconds: (index * 0.37 + lane * 0.25) % 1, environment });
    const modules = Array.from({ length: 10 }, (_, index) => hang(index));
    const run = await box.reconcile(modules.flatMap(({ tasks }) => tasks));
    const delays = [];
    for (const module of modules) {
      const pid = await module.pid();
      await until("the cure", () => !isRunning(pid), { everyMs: 5 });
      delays.push(Date.now() - statSync(`${module.mark}.pid`).mtimeMs - graceMs);
    }
    await run.succeeds();
    return delays;
  });
  const delays = (await Promise.all(lanes)).flat().sort((a, b) => a - b);
  await watchdog.stop();
  const figures = [delays[0], delays[delays.length >> 1], delays.at(-1)].map((ms) => `${Math.round(ms)} ms`);
  return [delays.length, ...figures, "0 to 2 intervals", delays[0] >= 0 && delays.at(-1) <= 2000 ? "yes" : "NO"];
}

async function inSandbox(name, measure) {
  console.error(`measuring ${name}...`);
  const box = new Sandbox();
  try {
    const row = await measure(box);
    if (row.at(-1) !== "yes") process.exitCode = 1;
    return row;
  } finally {
    await box.close();
  }
}

const costs = [];
for (const load of LOADS.filter(({ name }) => name.includes(values.only))) {
  costs.push(await inSandbox(load.name, (box) => measureCost(load, box)));
}
const delay = "delay".includes(values.only) && (await inSandbox("the delay", measureDelay));

console.log(`\n${describeMachine()}; ${SECONDS} s per load. m is millicores.\n`);
printTable([["Load", "CPU", "Exporter's CPU", "Ratio", "Target", "Peak RSS", "Exporter's RSS", "Met"], ...costs]);
if (delay) {
  console.log("\nDelay from the end of grace to the cure, scanning once a second:\n");
  printTable([["Hangs", "Best", "Median", "Worst", "Target", "Met"], delay]);
}
