import { deepEqual, ok } from "node:assert/strict";
import { freePort } from "../support/ports.ts";
import { cpuMs, memoryMiB, startShipped } from "../support/shipped.ts";
import { sleep, until } from "../support/wait.ts";
import { measureCommands } from "./command-memory.ts";

const SCRAPE_SECONDS = 15;
/** A load with runs warms up for longer, since modules that began before the watchdog cost it more at first. */
const WARM_UP_SECONDS = { idle: 4, busy: 14 };
/** The measurement begins this long after an inspection, so that the next one falls well inside it. */
const PHASE_SECONDS = 3;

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

/** A watchdog that saw nothing would be cheap too. */
async function checkSight(watchdog, { resources, runs = 0, stalls = 0 }) {
  const status = await watchdog.status();
  const seen = {
    canInspect: status.canInspect,
    resources: status.operator?.resources,
    runs: status.runs.length,
    stalls: new Set(watchdog.events("stall").map(({ job }) => job)).size,
    hangs: watchdog.events("hang"),
  };
  deepEqual(seen, { canInspect: true, resources, runs, stalls, hangs: [] });
}

/** The figures of each variant of a load. CPU is in millicores. */
export async function measureCost(load, box, seconds, otherCli) {
  await load.start(box);
  const exporter = await startExporter(box);
  const rows = [];
  for (const variant of load.variants ?? [{}])
    rows.push(await measure({ ...load, ...variant }, box, exporter, seconds, otherCli));
  return rows;
}

async function measure(load, box, exporter, wantedSeconds, otherCli) {
  // The manifests always set --dry-run-file.
  const args = ["--dry-run-file", box.write("dry-run", ""), ...(load.args ?? [])];
  const watchdog = await startShipped(args);
  const watchdogs = [watchdog, ...(otherCli ? [await startShipped(args, {}, otherCli)] : [])];
  const drive = async (seconds) => {
    const start = performance.now();
    for (let tick = 0; tick < seconds; tick++) {
      const scrapes = tick % SCRAPE_SECONDS === 0 ? watchdogs.map((one) => one.get("/metrics")) : [];
      await Promise.all([exporter.look(), ...scrapes]);
      await sleep(Math.max(0, start + (tick + 1) * 1000 - performance.now()));
    }
    return (performance.now() - start) / 1000;
  };
  const readCpuMs = () => [exporter.pid, ...watchdogs.map(({ child }) => child.pid)].map(cpuMs);
  const hasAllStalls = () => new Set(watchdog.events("stall").map(({ job }) => job)).size >= (load.stalls ?? 0);

  await drive(load.isIdle ? WARM_UP_SECONDS.idle : WARM_UP_SECONDS.busy);
  await until("every stall", hasAllStalls, { timeoutMs: 300_000 });
  // A watchdog's start creates processes, so its next inspection reads every process. /status triggers that one now.
  await watchdog.status();
  await drive(PHASE_SECONDS);
  const passesBefore = await watchdog.value("scan_duration_seconds_count");
  const before = readCpuMs();
  // An idle load costs so little that a single scrape or collection would decide its figure.
  const seconds = await drive(load.isIdle ? 2 * wantedSeconds : wantedSeconds);
  const [exporterCpu, cpu, otherCpu] = readCpuMs().map((ms, index) => (ms - before[index]) / seconds);
  const passes = (await watchdog.value("scan_duration_seconds_count")) - passesBefore;
  ok(passes >= 0.9 * seconds, `the watchdog was starved: ${passes} passes in ${seconds} s`);
  const peakMiB = memoryMiB(watchdog.child.pid, "VmHWM");
  await checkSight(watchdog, load);
  for (const one of watchdogs) await one.stop();
  const commands = load.withCommands && (await measureCommands(load.runs ?? 0));
  return { ...load, cpu, otherCpu, exporterCpu, peakMiB, commands };
}
