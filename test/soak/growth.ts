import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { memoryMiB } from "../support/shipped.ts";
import { childrenOf, sleep } from "../support/wait.ts";
import { parseMetrics } from "../support/watchdog.ts";

const MAX_GROWTH_MIB = 4;

/** Without its TCP sockets: how many connections the soak's own client keeps open is chance. */
function countDescriptors(pid) {
  const rows = readFileSync(`/proc/${pid}/net/tcp`, "utf8").split("\n");
  const tcp = new Set(rows.map((row) => `socket:[${row.trim().split(/\s+/)[9]}]`));
  const isCounted = (fd) => {
    try {
      return !tcp.has(readlinkSync(`/proc/${pid}/fd/${fd}`));
    } catch {
      return false;
    }
  };
  return readdirSync(`/proc/${pid}/fd`).filter(isCounted).length;
}

/** What the watchdog holds once its runs have ended. */
export async function atRest(watchdog) {
  await sleep(2000);
  const { pid } = watchdog.child;
  const series = parseMetrics(await watchdog.get("/metrics"));
  // Which modules, phases and stall reasons have come up so far is chance, and capped.
  const steady = series.filter(({ name, labels }) => name !== "hangs_total" && !labels.reason);
  // The least of a few: a scan has files open for a moment.
  const counts = [];
  for (let look = 0; look < 5; look++) counts.push(await sleep(30, countDescriptors(pid)));
  return {
    rss: memoryMiB(pid, "VmRSS"),
    fds: Math.min(...counts),
    series: series.length,
    steady: steady.map(({ name, labels }) => name + JSON.stringify(labels)),
    children: childrenOf(pid).length,
  };
}

/** The first round only warms the heap. */
export function findGrowth([_warmUp, first, ...later]) {
  const growth = later.flatMap(({ rss, fds, steady, children }) => [
    rss - first.rss > MAX_GROWTH_MIB && "memory",
    fds > first.fds && "descriptors",
    steady.length > first.steady.length && `series: ${steady.filter((one) => !first.steady.includes(one)).join(" ")}`,
    children > 0 && "child processes",
  ]);
  return [...new Set(growth.filter(Boolean))].map((what) => `the watchdog grew in ${what}`);
}
