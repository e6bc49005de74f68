import { existsSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

export { sleep };

/** Polls until `probe` returns something truthy, and returns that. */
export async function until(what, probe, { timeoutMs = 60_000, everyMs = 50, context = () => "" } = {}) {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const value = await probe();
    if (value) return value;
    if (performance.now() > deadline) throw new Error(`timed out waiting for ${what}\n${await context()}`);
    await sleep(everyMs);
  }
}

export function readIfThere(path) {
  try {
    // Tests poll for many files at once, and an error costs far more than this check.
    return existsSync(path) ? readFileSync(path, "utf8") : undefined;
  } catch {
    return undefined;
  }
}

export function isRunning(pid) {
  return /\) [^ZX] /.test(readIfThere(`/proc/${pid}/stat`) ?? "");
}

export function signal(pid, name) {
  try {
    process.kill(pid, name);
  } catch (error) {
    if (error.code !== "ESRCH") throw error;
  }
}

/** Those that its main thread started, zombies too. */
export function childrenOf(pid) {
  return (readIfThere(`/proc/${pid}/task/${pid}/children`)?.match(/\d+/g) ?? []).map(Number);
}
