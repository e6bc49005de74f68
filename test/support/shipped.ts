import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { cpus, release, totalmem } from "node:os";
import { REPO } from "./sandbox.ts";
import { CLI, Watchdog } from "./watchdog.ts";

export const ENTRYPOINT = JSON.parse(/^ENTRYPOINT (.*)/m.exec(readFileSync(`${REPO}Dockerfile`, "utf8"))[1]);

export const shippedCommand = (cli = CLI) => [process.env.NODE24, ...ENTRYPOINT.slice(1, -1), cli];

/** Starts the command as the image does. With no --root-pid it may signal anything, so it needs a PID namespace. */
export function startShipped(args = [], env = {}, cli = CLI) {
  if (!process.env.NODE24 || process.ppid !== 1) throw new Error("start this with `npm run bench` or `npm run soak`");
  return Watchdog.start(args, { command: shippedCommand(cli), env });
}

/** Its own time is in the scheduler's nanoseconds, as ticks are too coarse for a millicore. Its ended children count. */
export function cpuMs(pid) {
  const threadNs = (tid) => Number.parseInt(readFileSync(`/proc/${pid}/task/${tid}/schedstat`, "utf8"), 10);
  const [userTicks, systemTicks] = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1).split(" ").slice(13);
  const childrenMs = (Number(userTicks) + Number(systemTicks)) * 10;
  return readdirSync(`/proc/${pid}/task`).reduce((sum, tid) => sum + threadNs(tid), 0) / 1e6 + childrenMs;
}

/** `field` is VmRSS, VmHWM or RssAnon. */
export function memoryMiB(pid, field) {
  return Number(new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) / 1024;
}

export function describeMachine() {
  const node = execFileSync(process.env.NODE24, ["--version"], { encoding: "utf8" }).trim();
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  return `${cpus().length} cores (${cpus()[0].model.trim()}), ${memory}, Linux ${release()}, Node ${node}`;
}

export function printTable(rows) {
  const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => String(row[column]).length)));
  const line = (cells) => `| ${cells.map((cell, column) => String(cell).padEnd(widths[column])).join(" | ")} |`;
  console.log([rows[0], widths.map((width) => "-".repeat(width)), ...rows.slice(1)].map(line).join("\n"));
}

/** Exits 2 unless the option is a whole number of at least `min`. */
export function wholeNumber(options, name, min = 1) {
  if (/^\d+$/.test(options[name]) && Number(options[name]) >= min) return Number(options[name]);
  console.error(`--${name}: "${options[name]}" is not valid; it takes a whole number from ${min}`);
  process.exit(2);
}

/** Exits 2 unless the option is one of these words. */
export function oneOf(options, name, words) {
  if (words.includes(options[name])) return options[name];
  console.error(`--${name}: "${options[name]}" is not valid; it takes ${words.join(" or ")}`);
  process.exit(2);
}
