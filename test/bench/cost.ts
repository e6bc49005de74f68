import { deepEqual, ok } from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { freePort } from "../support/ports.ts";
import { cpuMs, memoryMiB, startShipped } from "../support/shipped.ts";
import { readIfThere, sleep, until } from "../support/wait.ts";
import { measureCommands } from "./command-memory.ts";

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

/** A PATH on which py-spy and ss add a byte to a file at each call. */
function countHelpers(box) {
  const calls = box.write("helper-calls", "");
  for (const program of ["py-spy", "ss"]) {
    const real = execFileSync("sh", ["-c", `command -v ${program}`], { encoding: "utf8" }).trim();
    box.write(`counted/${program}`, `#!/bin/sh\necho >>'${calls}'\nexec '${real}' "$@"\n`, 0o755);
  }
  return { PATH: `${box.path("counted")}:${process.env.PATH}`, count: () => readIfThere(calls).length };
}

/** A watchdog that saw nothing would be cheap too. */
async function checkSight(watchdog, { resources, runs = 0, stalls = 0, stalledTask }) {
  const seen = {
    canInspect: await watchdog.value("can_inspect"),
    canReadStacks: await watchdog.value("can_read_stacks"),
    resources: (await watchdog.status()).operator?.resources,
    runs: (await watchdog.status()).runs.length,
    stalls: new Set(watchdog.events("stall").map(({ job }) => job)).size,
    stalledTask: stalledTask && watchdog.events("stall")[0]?.task?.name,
    hangs: watchdog.events("hang"),
  };
  deepEqual(seen, { canInspect: 1, canReadStacks: 1, resources, runs, stalls, stalledTask, hangs: [] });
}

/** The figures of one load. CPU is in millicores, and includes the helper programs. */
export async function measureCost(load, box, defaultSeconds) {
  const { pace = 1, longer = 1, warmUpSeconds = 15, args = [] } = load;
  await load.start(box);
  const exporter = await startExporter(box);
  const helpers = countHelpers(box);
  // The manifests always set this.
  const dryRun = ["--dry-run-file", box.write("dry-run", "")];
  const watchdog = await startShipped([...dryRun, "--interval", `${1000 / pace}ms`, ...args], { PATH: helpers.PATH });
  let slowestProbeMs = 0;
  const probe = async () => {
    const start = performance.now();
    ok((await watchdog.get("/healthz")) === "ok");
    slowestProbeMs = Math.max(slowestProbeMs, performance.now() - start);
  };
  const drive = async (seconds) => {
    const start = performance.now();
    for (let tick = 0; tick < seconds * pace; tick++) {
      const scrape = tick % SCRAPE_SECONDS === 0 && watchdog.get("/metrics");
      await Promise.all([tick % pace === 0 && exporter.look(), scrape, load.probed && probe()]);
      await sleep(Math.max(0, start + ((tick + 1) * 1000) / pace - performance.now()));
    }
    return (performance.now() - start) / 1000;
  };
  const read = async () => [
    cpuMs(watchdog.child.pid),
    cpuMs(exporter.pid),
    helpers.count(),
    await watchdog.value("scan_duration_seconds_count"),
  ];
  await drive(warmUpSeconds);
  const before = await read();
  const seconds = await drive(load.seconds ?? defaultSeconds * longer);
  const [ourMs, theirMs, helperRuns, scans] = (await read()).map((value, index) => value - before[index]);
  const [peakMiB, exporterMiB] = [watchdog.child.pid, exporter.pid].map((pid) => memoryMiB(pid, "VmHWM"));
  const buckets = await watchdog.series("scan_duration_seconds_bucket");
  const scansOver = (limit) =>
    buckets.at(-1).value - buckets.findLast(({ labels }) => Number(labels.le) <= limit).value;
  await checkSight(watchdog, load);
  ok(pace > 1 || scans >= 0.9 * seconds, `the watchdog was starved: ${scans} scans in ${seconds} s`);
  const ps = load.withPs && (await measureCommands(load.runs ?? 0));
  await watchdog.stop();
  const [cpu, exporterCpu] = [ourMs / (pace === 1 ? seconds : scans), theirMs / seconds];
  return { cpu, exporterCpu, peakMiB, exporterMiB, seconds, scans, scansOver, helperRuns, slowestProbeMs, ps };
}
