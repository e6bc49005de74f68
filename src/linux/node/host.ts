import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import type { Host, Timer } from "../host.ts";
import { linuxFiles } from "./files.ts";
import { httpsRequest, localGet, localPost } from "./http.ts";
import { findProgram, runProgram } from "./tools.ts";
import { measureUsage } from "./usage.ts";

export const linuxHost: Host = {
  ...linuxFiles,
  self: {
    pid: process.pid,
    uid: process.getuid?.() ?? -1,
    gid: process.getgid?.() ?? -1,
    script: Buffer.from(fileURLToPath(import.meta.url)).toString("latin1"),
  },
  monotonicMs: () => performance.now(),
  wallMs: () => Date.now(),
  timer,
  sleep: (ms) => (ms > 0 ? sleep(ms) : setImmediate()),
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
