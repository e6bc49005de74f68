import { existsSync, mkdtempSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";

const ROOT = "/sys/fs/cgroup";
const PERIOD_US = 100_000;
/** The file that holds each controller's limit, in version 2 and in version 1. */
const LIMIT_FILES = { cpu: ["cpu.max", "cpu.cfs_quota_us"], memory: ["memory.max", "memory.limit_in_bytes"] };

/** A new cgroup, of either version, for the controller "cpu" or "memory". It holds what is started through `enter`. */
export class Cgroup {
  #v2 = existsSync(`${ROOT}/cgroup.controllers`);
  #dir;
  #limitFile;

  constructor(controller) {
    if (process.getuid() !== 0) throw new Error("this test makes a cgroup: run `npm run test:root` as root");
    this.#dir = mkdtempSync(`${ROOT}${this.#v2 ? "" : `/${controller}`}/watchdog-test-`);
    this.#limitFile = `${this.#dir}/${LIMIT_FILES[controller][this.#v2 ? 0 : 1]}`;
    if (existsSync(this.#limitFile)) return;
    this.remove();
    throw new Error(`this test needs ${controller} limits: add +${controller} to ${ROOT}/cgroup.subtree_control`);
  }

  enter(argv) {
    return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', `${this.#dir}/cgroup.procs`, ...argv];
  }

  /** Undefined lifts the limit. */
  limitCpu(millicores) {
    const quota = millicores && (millicores * PERIOD_US) / 1000;
    if (this.#v2) return writeFileSync(this.#limitFile, `${quota ?? "max"} ${PERIOD_US}`);
    writeFileSync(`${this.#dir}/cpu.cfs_period_us`, String(PERIOD_US));
    writeFileSync(this.#limitFile, String(quota ?? -1));
  }

  /** With no swap, as in a pod. */
  limitMemory(bytes) {
    writeFileSync(this.#limitFile, String(bytes));
    const swap = `${this.#dir}/${this.#v2 ? "memory.swap.max" : "memory.swappiness"}`;
    if (existsSync(swap)) writeFileSync(swap, "0");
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
