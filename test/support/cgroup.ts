import { existsSync, mkdtempSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";

const ROOT = "/sys/fs/cgroup";
const PERIOD_US = 100_000;

/** A new CPU cgroup, of either version. It holds only what is started through `enter`. */
export class CpuGroup {
  #v2 = existsSync(`${ROOT}/cgroup.controllers`);
  #dir;

  constructor() {
    if (process.getuid() !== 0) throw new Error("this test makes a cgroup: run `npm run test:root` as root");
    this.#dir = mkdtempSync(`${ROOT}${this.#v2 ? "" : "/cpu"}/watchdog-test-`);
    if (existsSync(`${this.#dir}/cpu.max`) || existsSync(`${this.#dir}/cpu.cfs_quota_us`)) return;
    this.remove();
    throw new Error(`this test needs CPU limits: add +cpu to ${ROOT}/cgroup.subtree_control`);
  }

  enter(argv) {
    return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', `${this.#dir}/cgroup.procs`, ...argv];
  }

  /** Undefined lifts the limit. */
  limit(millicores) {
    const quota = millicores && (millicores * PERIOD_US) / 1000;
    if (this.#v2) return writeFileSync(`${this.#dir}/cpu.max`, `${quota ?? "max"} ${PERIOD_US}`);
    writeFileSync(`${this.#dir}/cpu.cfs_period_us`, String(PERIOD_US));
    writeFileSync(`${this.#dir}/cpu.cfs_quota_us`, String(quota ?? -1));
  }

  throttledSeconds() {
    return (Number(/nr_throttled (\d+)/.exec(readFileSync(`${this.#dir}/cpu.stat`, "utf8"))[1]) * PERIOD_US) / 1e6;
  }

  isEmpty() {
    return readFileSync(`${this.#dir}/cgroup.procs`, "utf8") === "";
  }

  remove() {
    rmdirSync(this.#dir);
  }
}
