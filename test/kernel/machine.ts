import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { startOperator } from "../support/operator.ts";
import { itIn, Pod } from "../support/pod.ts";

// These tests change the kernel's settings and run it out of memory.
if (!readFileSync("/proc/cmdline", "utf8").includes("watchdog_test_machine")) {
  throw new Error("these tests belong in an emulated machine: run `npm run test:kernel`");
}

export const USER = "1001:0";
export const GRACE_MS = 2000;

/** A pod whose containers each have a cgroup and see only that, as under Kubernetes on cgroup v2. */
class LimitedPod extends Pod {
  cgroup(path) {
    return `/sys/fs/cgroup/${basename(this.box.dir)}/${path}`;
  }

  /** Makes a container's cgroup, and returns the script that enters it. `limits` maps its files to their values. */
  #makeCgroup(name, limits = {}) {
    mkdirSync(this.cgroup(name), { recursive: true });
    writeFileSync(this.cgroup("cgroup.subtree_control"), "+cpu +memory");
    for (const [file, value] of Object.entries(limits)) writeFileSync(this.cgroup(`${name}/${file}`), String(value));
    const remount = 'umount /sys/fs/cgroup && mount -t cgroup2 -o ro cgroup2 /sys/fs/cgroup && exec "$@"';
    return `echo 0 >${this.cgroup(name)}/cgroup.procs && set -- unshare --cgroup sh -c '${remount}' sh "$@"`;
  }

  spawnIn(name, argv, limits) {
    this.box.enter = (inner) => this.container(USER, inner, { prepare: this.#makeCgroup(name, limits) });
    return this.box.spawn(argv);
  }

  /** The operator runs the tasks so many times. */
  startOperator(tasks, times = 1, limits = {}) {
    const prepare = this.#makeCgroup("operator", limits);
    this.box.enter = (argv) => this.container(USER, argv, { tmp: this.box.tmp, prepare });
    return startOperator(this.box, [{ tasks, times }]);
  }

  startSidecar(args = []) {
    const command = this.container(USER, this.cli, { prepare: this.#makeCgroup("sidecar") });
    return this.watch(USER, ["--grace-period", `${GRACE_MS}ms`, "--interval", "500ms", ...args], command);
  }
}

export const it = itIn(LimitedPod);
