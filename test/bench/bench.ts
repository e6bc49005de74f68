// What the shipped command costs beside process-exporter, and how promptly it cures. Exits 1 if a target is missed.
import { parseArgs } from "node:util";
import { Sandbox } from "../support/sandbox.ts";
import { describeMachine, printTable, wholeNumber } from "../support/shipped.ts";
import { readLimitMiB } from "./command-memory.ts";
import { measureCost } from "./cost.ts";
import { measureCrowd } from "./crowd.ts";
import { measureDelay } from "./delay.ts";
import { LOADS } from "./loads.ts";

const { values } = parseArgs({
  options: { seconds: { type: "string", default: "60" }, only: { type: "string", multiple: true, default: [""] } },
});
const CROWD = "300 hangs at once";
const SECONDS = wholeNumber(values, "seconds", 15);
const isChosen = (name) => values.only.some((part) => name.includes(part));
const chosen = LOADS.filter(({ name }) => isChosen(name));
if (chosen.length === 0 && !["delay", CROWD].some(isChosen)) {
  console.error(
    `--only: it takes a part of one of these: ${[...LOADS.map(({ name }) => name), CROWD, "delay"].join("; ")}`,
  );
  process.exit(2);
}

async function inSandbox(name, measure) {
  console.error(`measuring ${name}...`);
  const box = new Sandbox();
  try {
    return await measure(box);
  } finally {
    await box.close();
  }
}

const mib = (value) => `${value.toFixed(1)} MiB`;

function costRow({ name, targets, against }) {
  const own = figures.get(name);
  const { cpu, exporterCpu } = own;
  const missed = targets.filter(([, meets]) => !meets(own, figures.get(against))).map(([words]) => words);
  return [
    name,
    `${cpu.toFixed(2)} m`,
    `${exporterCpu.toFixed(1)} m`,
    cpu < exporterCpu ? `1/${(exporterCpu / cpu).toFixed(1)}` : "",
    `${own.helperRuns} in ${own.scans}`,
    mib(own.peakMiB),
    mib(own.exporterMiB),
    targets.map(([words]) => words).join("; "),
    missed.length === 0 ? "yes" : `NO: ${missed.join("; ")}`,
  ];
}

/** The sidecar and `ps` may each have a helper running. */
function memoryRow([name, { peakMiB, ps }]) {
  const { psMiB, historyMiB, helperMiB } = ps;
  const [total, limit] = [peakMiB + Math.max(psMiB, historyMiB) + 2 * helperMiB, readLimitMiB()];
  return [name, ...[peakMiB, psMiB, historyMiB, 2 * helperMiB, total, limit].map(mib), total <= limit ? "yes" : "NO"];
}

function report(title, header, rows) {
  if (rows.length === 0) return;
  console.log(`\n${title}\n`);
  printTable([header, ...rows]);
  if (rows.some((row) => row.at(-1) !== "yes")) process.exitCode = 1;
}

const figures = new Map();
const loads = LOADS.filter((load) => chosen.includes(load) || chosen.some(({ against }) => against === load.name));
for (const load of loads) {
  figures.set(load.name, await inSandbox(load.name, (box) => measureCost(load, box, SECONDS)));
  console.error(costRow(load).join(" | "));
  if (!load.probed) continue;
  const { slowestProbeMs, scansOver } = figures.get(load.name);
  const slow = [0.1, 0.25, 0.5].map((seconds) => `${scansOver(seconds)} over ${seconds} s`);
  console.error(`slowest probe: ${Math.round(slowestProbeMs)} ms; scans: ${slow.join(", ")}`);
}
const crowds = isChosen(CROWD) ? [await inSandbox(CROWD, measureCrowd)] : [];
const delays = isChosen("delay") ? [await inSandbox("the delay", measureDelay)] : [];

console.log(`\n${describeMachine()}; ${SECONDS} s per load.`);
report(
  "With stacks on. CPU includes py-spy and ss, and m is millicores:",
  ["Load", "CPU", "Exporter's CPU", "Ratio", "Helper runs in scans", "Peak RSS", "Exporter's RSS", "At most", "Met"],
  loads.map(costRow),
);
report(
  "Peak memory of the container while `ps` or `history` runs in it:",
  ["Load", "Sidecar", "ps", "history", "Two py-spy", "Together", "Limit", "Met"],
  [...figures].filter(([, { ps }]) => ps).map(memoryRow),
);
report(
  "Many hangs at once, with stacks on:",
  [
    "Hangs",
    "Cured",
    "Last cure after its grace",
    "Stall records",
    "Longest wait of a record",
    "Peak RSS",
    "Target",
    "Met",
  ],
  crowds,
);
report(
  "Delay from the end of grace to the cure, scanning once a second:",
  ["Hangs", "Best", "Median", "Worst", "Target", "Met"],
  delays,
);
