import { cpSync } from "node:fs";
import { test } from "vitest";
import { REPO, Sandbox } from "./sandbox.ts";
import { readIfThere, until } from "./wait.ts";
import { execute, FAST, Watchdog } from "./watchdog.ts";

/** Like Kubernetes' pause: PID 1, which only reaps. */
const PAUSE = `
import signal
open("/proc/self/comm", "w").write("pause")
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.pause()`;

/** Each container covers /tmp with its own, so the tools of a checkout in /tmp are mounted there again. */
const TOOLS = process.env.TOOLS_DIR ?? `${REPO}.cache/tools`;
const keepingTools = (cover) =>
  TOOLS.startsWith("/tmp/")
    ? `cd '${TOOLS}' && ${cover} && mkdir -p '${TOOLS}' && mount --no-canonicalize --bind . '${TOOLS}' && cd "$OLDPWD"`
    : cover;

/** A PID namespace with "containers" in it: each has a /tmp of its own, a user, and no capabilities. */
export class Pod {
  // Not in /tmp, which each container covers with its own.
  box = new Sandbox("/var/tmp");
  cli = [process.execPath, this.box.path("dist/cli.js")];
  #pause;
  #watchdogs = [];

  async start() {
    if (process.getuid() !== 0) throw new Error("these tests make namespaces: run `npm run test:root` as root");
    for (const name of ["dist", "package.json"]) cpSync(REPO + name, this.box.path(name), { recursive: true });
    const unshare = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"];
    const { pid, output } = await this.box.spawn([...unshare, "python3", "-c", PAUSE]);
    const children = () => readIfThere(`/proc/${pid}/task/${pid}/children`)?.trim();
    await until("the pod", () => readIfThere(`/proc/${children()}/comm`) === "pause\n", { context: output });
    this.#pause = children();
    // The operator sees the sandbox's tmp as /tmp, and only there.
    this.box.env.TMPDIR = "";
    this.box.asSeenInside = (text) => text.replaceAll(this.box.tmp, "/tmp");
    this.box.enter = (argv) => this.container("1001:0", argv, { tmp: this.box.tmp });
    const check = 'for program; do command -v "$program" >/dev/null || echo "$program"; done';
    const { stdout, stderr } = await execute(
      this.container("1001:0", ["sh", "-c", check, "sh", this.cli[0], "ansible-runner", "py-spy", "ss"]),
    );
    if (stdout || stderr)
      throw new Error(
        `a pod needs tools that user 1001 can read, in ${TOOLS} or outside /tmp. It lacks:\n${stdout}${stderr}`,
      );
    return this;
  }

  /** As root, with all capabilities. */
  inside(argv) {
    return ["nsenter", "--target", this.#pause, "--pid", "--mount", `--wd=${this.box.dir}`, ...argv];
  }

  /** Its /tmp is the directory `tmp`, or else empty and read-only. `prepare` is a script that runs as root first. */
  container(user, argv, { tmp, prepare = "true" } = {}) {
    const mounts = tmp
      ? keepingTools(`mount --bind ${tmp} /tmp`)
      : `${keepingTools("mount -t tmpfs tmpfs /tmp")} && mount -o remount,ro /tmp`;
    const [uid, gid] = user.split(":");
    const drop = [
      "setpriv",
      `--reuid=${uid}`,
      `--regid=${gid}`,
      "--clear-groups",
      "--bounding-set=-all",
      "--no-new-privs",
    ];
    return this.inside([
      "unshare",
      "--mount",
      "sh",
      "-c",
      `${mounts} && ${prepare} && exec "$@"`,
      "sh",
      ...drop,
      ...argv,
    ]);
  }

  async watch(user = "1001:0", args = [], command = this.container(user, this.cli)) {
    this.#watchdogs.push(await Watchdog.start([...FAST, ...args], { command }));
    return this.#watchdogs.at(-1);
  }

  exec(user, args) {
    return execute(this.container(user, [...this.cli, ...args]));
  }

  async kill(pid, signal) {
    return (await execute(this.inside(["sh", "-c", `kill -${signal} ${pid}`]))).status === 0;
  }

  async close() {
    await this.box.close();
    await Promise.all(this.#watchdogs.map((watchdog) => watchdog.stop()));
  }
}

export const itIn = (Kind) =>
  test.extend({
    pod: async ({ task: _ }, use) => {
      const pod = new Kind();
      try {
        await use(await pod.start());
      } finally {
        await pod.close();
      }
    },
  });

export const it = itIn(Pod);
