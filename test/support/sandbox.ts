import { fork } from "node:child_process";
import { once } from "node:events";
import { chmodSync, cpSync, mkdirSync, mkdtempSync, readdirSync, realpathSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { Worker } from "node:worker_threads";
import { stringify } from "yaml";
import { readIfThere, signal, until } from "./wait.ts";

export const REPO = fileURLToPath(new URL("../..", import.meta.url));
export const AWX = "awx.ansible.com/v1beta1/AWX/prod/demo";

/** A template that calls a function of fixtures/lookup_plugins/waits.py. */
export const lookup = (...terms) => `{{ lookup('waits', ${terms.map((term) => JSON.stringify(term)).join(", ")}) }}`;

/** A directory of its own and a parent process, under which real Ansible runs. */
export class Sandbox {
  dir;
  /** The modules' TMPDIR, and the home of the operator's directory layout. */
  tmp;
  env;
  operator;
  /** Applied to each argv: a pod enters its container here. */
  enter = (argv) => argv;
  /** Gives the paths in a text as those processes see them. */
  asSeenInside = (text) => text;
  #count = 0;
  #listeners = new Map();
  #closers = [];

  constructor(parent = tmpdir()) {
    this.dir = realpathSync(mkdtempSync(join(parent, "watchdog-test-")));
    this.tmp = this.mkdir("tmp");
    chmodSync(this.dir, 0o777);
    // Ansible finds these beside the playbook.
    for (const name of ["library", "action_plugins", "lookup_plugins"]) {
      cpSync(join(REPO, "test/fixtures", name), this.path(name), { recursive: true });
    }
    this.env = {
      // Not the caller's environment: PYTHONUNBUFFERED would hide the unflushed case.
      PATH: process.env.PATH,
      HOME: this.mkdir("home"),
      LANG: "C.UTF-8",
      TMPDIR: this.tmp,
      TEST_SANDBOX: this.dir,
      ANSIBLE_LOCAL_TEMP: this.path("home/local"),
      ANSIBLE_REMOTE_TEMP: this.path("home/remote"),
      ANSIBLE_ASYNC_DIR: this.path("home/async"),
      ANSIBLE_NOCOLOR: "1",
    };
    // An operator keeps its runs' directories under its own TMPDIR.
    const env = { TEST_SANDBOX: this.dir, TMPDIR: this.tmp };
    // Linux shares the CPU by session. With a session of its own, a test is not starved by the forks of other tests.
    this.operator = fork(join(REPO, "test/support/launcher.mjs"), { execArgv: [], env, detached: true });
    this.operator.on("message", (message) => this.#listeners.get(message.id)(message));
  }

  path(name) {
    return join(this.dir, name);
  }

  mkdir(name) {
    mkdirSync(this.path(name), { recursive: true });
    // In a pod, Ansible runs as another user.
    for (let path = name; path !== "."; path = dirname(path)) chmodSync(this.path(path), 0o777);
    return this.path(name);
  }

  write(name, content, mode = 0o644) {
    this.mkdir(dirname(name));
    writeFileSync(this.path(name), content, { mode });
    return this.path(name);
  }

  /** Starts a child of the operator. */
  async spawn(argv, env = {}) {
    const id = ++this.#count;
    const log = this.path(`output-${id}.log`);
    const job = { pid: 0, exit: undefined, output: () => readIfThere(log) ?? "" };
    await new Promise((resolve, reject) => {
      this.#listeners.set(id, ({ error, pid, exit }) => {
        if (error) reject(new Error(`cannot start ${error}. \`npm test\` fetches the tools that the tests need.`));
        else if (pid) resolve(Object.assign(job, { pid }));
        else job.exit = exit;
      });
      this.operator.send({
        id,
        argv: this.enter(argv.map(this.asSeenInside)),
        env: { ...this.env, ...env },
        cwd: this.path("home"),
        log,
      });
    });
    const ended = async (timeoutMs = 90_000) => {
      await until(`${argv[0]} to end`, () => job.exit !== undefined, { context: job.output, timeoutMs });
      return job.exit;
    };
    const succeeds = async () => {
      if ((await ended()) !== 0) throw new Error(`${argv[0]} ended with ${job.exit}:\n${job.output()}`);
    };
    return Object.assign(job, { ended, succeeds });
  }

  writePlaybook(tasks, vars = {}, name = `playbook-${++this.#count}.yml`, keywords = {}) {
    const python = process.env.MODULE_PYTHON ?? "{{ ansible_playbook_python }}";
    const play = {
      hosts: "localhost",
      gather_facts: false,
      vars: { ansible_python_interpreter: python, ...vars },
      tasks,
      ...keywords,
    };
    const yaml = stringify([play], { version: "1.1", aliasDuplicateObjects: false });
    // PyYAML takes this control character only as an escape.
    return this.write(name, yaml.replaceAll("\u009b", "\\x9b"));
  }

  playbook(tasks, { vars = {}, env = {}, args = [] } = {}) {
    return this.spawn(["ansible-playbook", this.writePlaybook(tasks, vars), ...args], env);
  }

  /** Runs lists of tasks at the same time, each as a host of one playbook: that costs far less than a playbook each. */
  sideBySide(lists) {
    const id = ++this.#count;
    const hosts = lists.map((_, index) => `host-${id}-${index}`);
    for (const [index, tasks] of lists.entries()) this.write(`${hosts[index]}.json`, JSON.stringify(tasks));
    const include = { include_tasks: "{{ inventory_hostname }}.json" };
    const keywords = { hosts: "all", connection: "local", strategy: "free" };
    const playbook = this.writePlaybook([include], {}, `playbook-${id}.yml`, keywords);
    const options = ["--inventory", `${hosts.join()},`, "--forks", String(hosts.length)];
    return this.spawn(["ansible-playbook", playbook, ...options], this.slowPolling(0.1));
  }

  /** The environment for a playbook that leaves the CPU to its modules. By default it polls every millisecond. */
  slowPolling(seconds = 0.02) {
    return { ANSIBLE_CONFIG: this.write(`poll-${seconds}.cfg`, `[defaults]\ninternal_poll_interval = ${seconds}\n`) };
  }

  /** A server on loopback, or on a unix socket. It is silent unless asked to `stream`. Returns the module's `peer`. */
  async peer(family = "tcp") {
    const path = this.path(`peer-${++this.#count}`);
    const workerData = family === "unix" ? { path } : { host: "127.0.0.1", port: 0 };
    const server = new Worker(join(REPO, "test/support/peer.mjs"), { execArgv: [], workerData });
    this.#closers.push(() => server.terminate());
    const [address] = await once(server, "message");
    return family === "unix" ? path : String(address.port);
  }

  /** Runs the tasks as the operator would, for a resource given as `[group/]version/Kind/[namespace/]name`. */
  async reconcile(tasks, { resource = AWX, vars = {}, env = {}, args = [] } = {}) {
    const job = String(4_000_000_000 + ++this.#count);
    const dir = this.mkdir(`tmp/ansible-operator/runner/${resource}`);
    const playbook = this.writePlaybook(tasks, vars);
    const argv = ["ansible-runner", "run", dir, "--rotate-artifacts", "20", "-p", playbook, "-i", job, ...args];
    return Object.assign(await this.spawn(argv, env), { job, playbook, dir, artifacts: `${dir}/artifacts/${job}` });
  }

  /** A task that runs the fixture module, with ways to see where it is. */
  scenario(mode, { seconds = 3600, token = "kept", peer, held, says, ...keywords } = {}) {
    const mark = `${this.mkdir("marks")}/${++this.#count}`;
    const args = { mode, seconds, token, mark, ...(peer && { peer }), ...(held && { held }), ...(says && { says }) };
    const task = { name: `Run ${mode}`, scenario: args, register: "out", ...keywords };
    return {
      task,
      mark,
      /** The task, then a check that its own result arrived. */
      tasks: [task, { name: "Check the result", assert: { that: [`out.token == '${token}'`, "out is changed"] } }],
      pid: async (timeoutMs) => {
        const options = { timeoutMs, context: () => this.#output() };
        return Number(await until(`${mode} to be in position`, () => readIfThere(`${mark}.pid`), options));
      },
      next: () =>
        until(`${mode} to wait again`, () => readIfThere(`${mark}.next`) === "", { context: () => this.#output() }),
      done: () => readIfThere(`${mark}.done`) !== undefined,
    };
  }

  /** Every live process that was started here, wherever it has gone since. */
  processes() {
    const ours = (pid) => readIfThere(`/proc/${pid}/environ`)?.includes(`TEST_SANDBOX=${this.dir}\0`);
    return readdirSync("/proc")
      .map(Number)
      .filter((pid) => pid > 0 && pid !== this.operator.pid && ours(pid));
  }

  endAll() {
    return until("the sandbox to empty", () => this.processes().map((pid) => signal(pid, "SIGKILL")).length === 0);
  }

  async close() {
    this.operator.kill("SIGKILL");
    await this.endAll();
    for (const close of this.#closers) await close();
    await rm(this.dir, { recursive: true, force: true, maxRetries: 3 });
  }

  #output() {
    return [...this.#listeners.keys()].map((id) => readIfThere(this.path(`output-${id}.log`))).join("");
  }
}
