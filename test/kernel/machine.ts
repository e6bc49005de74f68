import { execFileSync } from "node:child_process";
import { appendFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { test } from "vitest";
import { Pod } from "../support/pod.ts";
import { AWX, REPO } from "../support/sandbox.ts";
import { readIfThere, until } from "../support/wait.ts";

// These tests change the kernel's settings and run it out of memory.
if (!readFileSync("/proc/cmdline", "utf8").includes("watchdog_test_machine")) {
  throw new Error("these tests belong in an emulated machine: run `npm run test:kernel`");
}

export const USER = "1001:0";
export const GRACE_SECONDS = 2;

/** A pod whose containers each have a cgroup and see only that, as under Kubernetes on cgroup v2. */
class NodePod extends Pod {
  #cgroups = `/sys/fs/cgroup/${basename(this.box.dir)}`;
  #jobs = 0;
  #operator;

  async start() {
    await super.start();
    mkdirSync(this.#cgroups);
    writeFileSync(`${this.#cgroups}/cgroup.subtree_control`, "+cpu +memory");
    this.box.write("library/hog.py", readFileSync(`${REPO}test/kernel/hog.py`));
    this.box.enter = (argv) => argv;
    return this;
  }

  /** The argv that runs a command in a new container. `limits` maps the files of its cgroup to their values. */
  limited(name, argv, limits = {}, mounts = "mount -t tmpfs -o ro tmpfs /tmp") {
    const cgroup = `${this.#cgroups}/${name}`;
    mkdirSync(cgroup);
    for (const [file, value] of Object.entries(limits)) writeFileSync(`${cgroup}/${file}`, String(value));
    const remount = 'umount /sys/fs/cgroup && mount -t cgroup2 -o ro cgroup2 /sys/fs/cgroup && exec "$@"';
    const enter = `echo 0 >${cgroup}/cgroup.procs && set -- unshare --cgroup sh -c '${remount}' sh "$@"`;
    return this.container(USER, argv, `${mounts} && ${enter}`);
  }

  /** The kernel's own count. */
  oomKills(name) {
    return Number(/^oom_kill (\d+)/m.exec(readFileSync(`${this.#cgroups}/${name}/memory.events`, "utf8"))[1]);
  }

  async startOperator(limits = {}) {
    const { box } = this;
    execFileSync("mkfifo", ["-m", "666", box.path("requests")]);
    const argv = ["python3", box.write("manager", readFileSync(`${REPO}test/kernel/manager.py`)), box.path("requests")];
    this.#operator = await box.spawn(this.limited("operator", argv, limits, `mount --bind ${box.tmp} /tmp`));
    await until("the operator", () => this.#operator.output().includes("ready"), { context: this.#operator.output });
    return this.#operator;
  }

  startSidecar(args = []) {
    const timers = ["--grace-period", `${GRACE_SECONDS}s`, "--interval", "500ms"];
    return this.watch(USER, [...timers, ...args], this.limited("sidecar", this.cli));
  }

  /** Has the operator run the tasks. `ended` gives the runner's exit status. */
  reconcile(tasks) {
    const job = String(4_000_000_000 + ++this.#jobs);
    this.box.mkdir(`tmp/ansible-operator/runner/${AWX}`);
    const dir = `/tmp/ansible-operator/runner/${AWX}`;
    const argv = ["ansible-runner", "run", dir, "-p", this.box.writePlaybook(tasks), "-i", job];
    appendFileSync(this.box.path("requests"), `${JSON.stringify({ job, argv })}\n`);
    const { output } = this.#operator;
    const status = () => new RegExp(`ended ${job} (\\S+)`).exec(output())?.[1];
    return { job, output, ended: async () => Number(await until("the run to end", status, { context: output })) };
  }

  /** Starts a run whose module takes all memory on SIGUSR1, and waits until the watchdog knows its task. */
  async startHog(watchdog) {
    const mark = this.box.path("hog.pid");
    const run = this.reconcile([{ name: "Take memory", hog: { mark } }]);
    const pid = Number(await until("the module", () => readIfThere(mark), { context: run.output }));
    await watchdog.until("the task", async () => {
      const [view] = (await watchdog.status()).runs;
      return view?.task?.name === "Take memory" && view.modules.length > 0;
    });
    return { ...run, pid };
  }
}

export const it = test.extend({
  pod: async ({ task: _ }, use) => {
    const pod = new NodePod();
    try {
      await use(await pod.start());
    } finally {
      await pod.close();
    }
  },
});
