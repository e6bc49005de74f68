// Many more of the random interleavings than the unit tests play. Exits 1 on any harm; a missed cure is counted.
import { parseArgs } from "node:util";
import { wholeNumber } from "../support/shipped.ts";
import { playCases } from "./interleavings.ts";

const { values } = parseArgs({
  options: { cases: { type: "string", default: "20000" }, seed: { type: "string", default: "1" } },
});
const [cases, seed] = [wholeNumber(values, "cases"), wholeNumber(values, "seed", 0)];
const started = performance.now();
const { cures, excused, faults } = await playCases(seed, cases);
for (const fault of faults.slice(0, 3)) console.log(`${fault}\n`);
console.log(
  `${cases} cases from seed ${seed} in ${Math.round((performance.now() - started) / 1000)} s: ${cures} cures.`,
);
for (const [limit, count] of Object.entries(excused))
  console.log(`${count} signals within a documented limit: ${limit}`);
for (const kind of ["harm", "missed"]) {
  const seeds = faults.filter((fault) => fault.startsWith(kind)).map((fault) => /\d+/.exec(fault)[0]);
  console.log(`${kind}: ${seeds.length}${seeds.length > 0 ? `, with the seeds ${seeds.slice(0, 20).join(" ")}` : ""}`);
}
process.exitCode = faults.some((fault) => fault.startsWith("harm")) ? 1 : 0;
