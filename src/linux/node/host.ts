import { closeSync, readdirSync, readlinkSync } from "node:fs";
import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import pidusage from "pidusage";
import { attempt, type Clocks, type Host, type Timer, type Usage } from "../host.ts";
import { createTimeSlicer } from "../time.ts";
import { linuxFiles } from "./files.ts";
import { httpsRequest, localGet, localPost } from "./http.ts";
import { findProgram, runProgram } from "./tools.ts";

const clocks: Omit<Clocks, "yieldIfDue"> = {
  monotonicMs: () => performance.now(),
  wallMs: () => Date.now(),
  timer,
  sleep: (ms) => (ms > 0 ? sleep(ms) : setImmediate()),
};

export const linuxHost: Host = {
  ...linuxFiles,
  self: {
    pid: process.pid,
    uid: process.getuid?.() ?? -1,
    gid: process.getgid?.() ?? -1,
    script: Buffer.from(fileURLToPath(import.meta.url)).toString("latin1"),
  },
  ...clocks,
  yieldIfDue: createTimeSlicer(clocks),
  signal: (pid, signal) => void process.kill(pid, signal),
  hasTool: (name) => findProgram(name) !== undefined,
  run: runProgram,
  usage: measureUsage,
  request: httpsRequest,
  get: localGet,
  post: localPost,
};

function timer(callback: () => void): Timer {
  let timeout: NodeJS.Timeout | undefined;
  return {
    set(delayMs) {
      clearTimeout(timeout);
      timeout = setTimeout(callback, delayMs);
    },
    clear: () => clearTimeout(timeout),
  };
}

/** CPU time is averaged over at least this long, as a younger process would give a wild figure. */
const MIN_SPAN_MS = 200;

/** Measurements run one at a time, since each ends by closing all the files that pidusage has open. */
let queue: Promise<unknown> = Promise.resolve();

function measureUsage(pid: number): Promise<Usage | undefined> {
  const usage = queue.then(() => measure(pid));
  queue = usage;
  return usage;
}

async function measure(pid: number): Promise<Usage | undefined> {
  // Without a shell, pidusage would print stack traces.
  process.env.PIDUSAGE_SILENT = "1";
  const result = await pidusage(pid, { maxage: 60_000 }).catch(() => undefined);
  releasePidusage();
  if (!result || !Number.isFinite(result.ctime + result.memory)) return undefined;
  // The `cpu` field of pidusage is 0 on a first sample.
  const cores = result.ctime / Math.max(result.elapsed, MIN_SPAN_MS);
  return { cpuCores: Math.round(cores * 1000) / 1000, memoryBytes: result.memory };
}

/**
 * pidusage keeps /proc/PID/stat open for a minute, fails on a pid that is reused meanwhile, and leaks the descriptor
 * when a process dies between open and read. So its cache is cleared, and its descriptors are closed here.
 * The watchdog reads such files synchronously, so none of its own descriptors can match.
 */
function releasePidusage(): void {
  pidusage.clear();
  for (const fd of attempt(() => readdirSync("/proc/self/fd").map(Number)) ?? []) {
    attempt(() => /^\/proc\/\d+\/stat\b/.test(readlinkSync(`/proc/self/fd/${fd}`)) && closeSync(fd));
  }
}
