// What the shipped command costs beside process-exporter, and how promptly it cures. Exits 1 if a target is missed.
import { parseArgs } from "node:util";
import { Sandbox } from "../support/sandbox.ts";
import { describeMachine, printTable, wholeNumber } from "../support/shipped.ts";
import { readLimitMiB } from "./command-memory.ts";
import { measureCost } from "./cost.ts";
import { measureCrowd, measureDelay } from "./cures.ts";
import { LOADS } from "./loads.ts";

const { values } = parseArgs({
  options: {
    seconds: { type: "string", default: "15" },
    only: { type: "string", multiple: true, default: [""] },
    // The dist/cli.js of another build, which then runs beside this one in each load.
    against: { type: "string" },
  },
});
const CURES = { "many hangs": measureCrowd, "delay of a cure": measureDelay };
const seconds = wholeNumber(values, "seconds", 15);
const isChosen = (name) => values.only.some((part) => name.includes(part));
const names = [...LOADS.map(({ name }) => name), ...Object.keys(CURES)];
if (!names.some(isChosen)) {
  console.error(`--only: it takes a part of one of these: ${names.join("; ")}`);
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

const missed = [];
const mib = (value) => `${value.toFixed(1)} MiB`;
const millicores = (value) => (value === undefined ? "" : `${value.toFixed(1)} m`);

/** Each target is its words, and whether it is met. Returns the table's cell. */
function judge(name, targets) {
  for (const [words, isMet] of targets) if (!isMet) missed.push(`${name}: ${words}`);
  return targets.map(([words, isMet]) => (isMet ? words : `MISSED: ${words}`)).join("; ");
}

function costRow({ name, targets, isIdle, ...figures }) {
  const { cpu, exporterCpu, otherCpu, peakMiB } = figures;
  const ofOther = isIdle && otherCpu !== undefined ? [["the other build's CPU", cpu <= otherCpu]] : [];
  const cell = judge(name, [...targets.map(([words, meets]) => [words, meets(figures)]), ...ofOther]);
  const share = cpu < exporterCpu ? `1/${(exporterCpu / cpu).toFixed(1)}` : "";
  return [name, millicores(cpu), millicores(otherCpu), millicores(exporterCpu), share, mib(peakMiB), cell];
}

/** The sidecar and `ps` may each have a py-spy running. */
function memoryRow({ name, peakMiB, commands: { psMiB, historyMiB, helperMiB } }) {
  const total = peakMiB + Math.max(psMiB, historyMiB) + 2 * helperMiB;
  const cell = judge(name, [[`${readLimitMiB()} MiB with a command`, total <= readLimitMiB()]]);
  return [name, ...[peakMiB, psMiB, historyMiB, 2 * helperMiB, total].map(mib), cell];
}

function report(title, header, rows) {
  if (rows.length === 0) return;
  console.log(`\n${title}\n`);
  printTable([header, ...rows]);
}

const costs = [];
for (const load of LOADS.filter(({ name }) => isChosen(name))) {
  costs.push(...(await inSandbox(load.name, (box) => measureCost(load, box, seconds, values.against))));
}
const cures = [];
for (const [name, measure] of Object.entries(CURES).filter(([name]) => isChosen(name))) {
  const { result, targets } = await inSandbox(name, measure);
  cures.push([name, result, judge(name, targets)]);
}

console.log(`\n${describeMachine()}; ${seconds} s per load, and twice that for an idle one.`);
report(
  "CPU includes py-spy and ss, and m is millicores:",
  ["Load", "CPU", "Other build's CPU", "Exporter's CPU", "Share", "Peak RSS", "At most"],
  costs.map(costRow),
);
report(
  "Peak memory of the container while `ps` or `history` runs in it:",
  ["Load", "Sidecar", "ps", "history", "Two py-spy", "Together", "At most"],
  costs.filter(({ commands }) => commands).map(memoryRow),
);
report("Cures, with stacks on:", ["Load", "Result", "Target"], cures);
console.log(missed.length > 0 ? `\nMissed:\n${missed.join("\n")}` : "\nEvery target is met.");
process.exitCode = missed.length > 0 ? 1 : 0;
