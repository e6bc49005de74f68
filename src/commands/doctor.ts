import { attempt } from "../proc/files.ts";
import { describeBlindness } from "../report/words.ts";
import { Scanner } from "../track/scanner.ts";
import { type Blindness, checkSight } from "../track/sight.ts";
import type { Settings } from "./settings.ts";

/** In order: a check means nothing once an earlier one has failed, but for the last two. */
const CHECKS: [name: string, fails: (blindness: Blindness) => boolean][] = [
  ["the kernel shows what processes wait for", ({ problem }) => problem === "foreign_proc" || problem === "no_wchan"],
  ["other containers are visible", ({ problem }) => problem === "alone"],
  ["their processes can be read", (blindness) => blindness.problem === "denied" && !blindness.canRead],
  ["their processes can be signalled", (blindness) => blindness.problem === "denied" && !blindness.canSignal],
];

export function doctor(settings: Settings): { text: string; healthy: boolean } {
  const scanner = new Scanner(settings);
  // If /proc cannot even be listed, the first check says so.
  attempt(() => scanner.scan(0));
  const blindness = checkSight(scanner.inventory, true);
  const lines: string[] = [];
  for (const [name, fails] of CHECKS) {
    const failed = blindness !== undefined && fails(blindness);
    lines.push(`${failed ? "FAIL" : "ok  "}  ${name}`);
    if (failed && blindness.problem !== "denied") break;
  }
  const advice = blindness && describeBlindness(blindness);
  const closing = advice
    ? [`Problem: ${advice.summary}.`, `Fix: ${advice.nextStep}`]
    : [`The watchdog can work here. Reconciles running now: ${scanner.runs.all().length}.`];
  return { text: `${[...lines, "", ...closing].join("\n")}\n`, healthy: !blindness };
}
