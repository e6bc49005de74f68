// An operator, its runs and their modules, doing on a simulated machine what the real ones do.

const ZIP_BYTES = 120_000;
const RESULT_BYTES = 20;
export const RESOURCES = "/tmp/ansible-operator/runner/g.io/v1/AWX/prod";
const PYTHON = "/usr/lib/python3.11";
const THREADING = `${PYTHON}/threading.py`;
export const LIBRARY = `${PYTHON}/site-packages/kubernetes/client/api_client.py`;

export function sleepIn(process, wchan, thread = process.threads[0]) {
  Object.assign(thread, { state: "S", wchan, sleeps: thread.sleeps + 1 });
}

export class Operator {
  #jobs = 0;

  constructor(machine, { argv = ["ansible-operator", "run"], env = {} } = {}) {
    this.machine = machine;
    if (!machine.processes.has(1)) machine.spawn(undefined, ["/pause"], { pid: 1 });
    this.process = machine.spawn(undefined, argv, { env: { HOME: "/home", ...env }, cgroup: "/cgroup" });
    machine.write("/cgroup/memory.max", String(2 ** 30));
    this.oomKills = -1;
    this.countOomKill();
  }

  countOomKill() {
    this.machine.write("/cgroup/memory.events", `oom 0\noom_kill ${++this.oomKills}\n`);
  }

  setPeriods(all, throttled) {
    this.machine.write("/cgroup/cpu.stat", `nr_periods ${all}\nnr_throttled ${throttled}\n`);
  }

  /** Serves its metrics on the default port. `names` are the resources that it lists. */
  serve({ names = ["demo"], leader = true, errors = 0, more = [] } = {}) {
    const controller = 'controller="awx-controller"';
    const ofLeader = [
      `controller_runtime_max_concurrent_reconciles{${controller}} 2`,
      `controller_runtime_reconcile_total{${controller},result="error"} ${errors}`,
      ...names.map(
        (name) => `resource_created_at_seconds{group="g.io",kind="AWX",name="${name}",namespace="prod",version="v1"} 1`,
      ),
    ];
    const lines = [
      'ansible_operator_build_info{version="1"} 1',
      `leader_election_master_status{name="lease"} ${Number(leader)}`,
    ];
    this.reply = { status: 200, body: [...lines, ...(leader ? ofLeader : []), ...more, ""].join("\n") };
    this.process.sockets = [{ inode: 7, protocol: "tcp", state: "0A", local: "0100007F:1F90" }];
  }

  /** Writes the copy of a resource that its next run gets. */
  handOver(metadata, name = "demo") {
    this.machine.write(`${RESOURCES}/${name}/env/extravars`, JSON.stringify({ _g_io_awx: { metadata } }));
  }

  reconcile(name = "demo", job = String(++this.#jobs)) {
    return new Run(this.machine, this.process, name, job);
  }
}

export class Run {
  #events = 0;
  #tasks = 0;

  constructor(machine, operator, name, job) {
    const directory = `${RESOURCES}/${name}`;
    Object.assign(this, { machine, job, artifacts: `${directory}/artifacts/${job}` });
    this.runner = machine.spawn(operator, ["python3", "/bin/ansible-runner", "run", directory, "-i", job]);
    const env = { AWX_ISOLATED_DATA_DIR: this.artifacts };
    this.playbook = machine.spawn(this.runner, ["python3", "/bin/ansible-playbook"], { env });
    machine.write(`${this.artifacts}/command`, "{}");
    this.event("playbook_on_start");
  }

  event(event, data = {}) {
    // The start of a task carries an id of Ansible's own, which ends in a small number.
    const uuid = `00000000-0000-4000-8000-${String(++this.#events).padStart(12, event.endsWith("task_start") ? "0" : "f")}`;
    const event_data = { ...this.task, ...data };
    this.machine.write(
      `${this.artifacts}/job_events/${this.#events}-${uuid}.json`,
      JSON.stringify({ uuid, event, event_data }),
    );
  }

  /** Returns the task's worker. */
  startTask(name = "Apply it") {
    this.task = {
      task: name,
      task_uuid: `task-${++this.#tasks}`,
      task_action: "k8s",
      task_path: `/play.yml:${this.#tasks}`,
    };
    this.event("playbook_on_task_start");
    this.event("runner_on_start", { host: "localhost" });
    this.worker = this.fork();
    return this.worker;
  }

  fork(wchan = "do_epoll_wait") {
    const worker = this.machine.spawn(this.playbook, this.playbook.argv, { forked: true });
    worker.stack = [[["run", "/plugins/lookup/vault.py"]]];
    sleepIn(worker, wchan);
    return worker;
  }

  /** Starts a task whose worker deadlocks. */
  deadlock() {
    sleepIn(this.startTask("Look it up"), "futex_wait");
    return this.worker;
  }

  startModule(options = {}) {
    return new Module(this.machine, this.startTask(), options);
  }

  /** `result` is the last task's: changed, failed, rescued or unreachable. */
  end(result = "changed") {
    const host = "localhost";
    if (result === "changed") this.event("runner_on_ok", { host, res: { changed: true } });
    else if (result === "unreachable") this.event("runner_on_unreachable", { host, res: {} });
    else this.event("runner_on_failed", { host, res: {}, ignore_errors: null });
    this.finish(result);
  }

  /** Ends the run after its last task. */
  finish(result) {
    const count = (name) => (result === name ? { localhost: 1 } : {});
    const stats = {
      changed: count("changed"),
      dark: count("unreachable"),
      failures: count("failed"),
      ignored: {},
      ok: {},
      processed: { localhost: 1 },
      rescued: count("rescued"),
    };
    this.task = undefined;
    this.event("playbook_on_stats", stats);
    this.machine.write(
      `${this.artifacts}/status`,
      ["failed", "unreachable"].includes(result) ? "failed" : "successful",
    );
    this.die();
  }

  die() {
    for (const process of [this.worker, this.playbook, this.runner]) if (process) this.machine.exit(process);
  }
}

/** A module, from its start until it has unpacked itself, worked, given its result and exited, or not. */
export class Module {
  delivered = false;

  /** `shell` is "marked" as before Ansible 2.21, "plain" as after, or "none" as under bash. */
  constructor(
    machine,
    worker,
    { name = "k8s", pipelined = false, shell = "marked", shim = false, zipped = name, env = {} } = {},
  ) {
    Object.assign(this, { machine, worker, name, zipped });
    this.script = pipelined ? "<stdin>" : `/home/ansible-tmp-1.5-${worker.pid}-1/AnsiballZ_${name}.py`;
    const argv = pipelined ? ["python3"] : ["python3", this.script];
    if (!pipelined) machine.write(this.script, "_ANSIBALLZ_WRAPPER = True");
    worker.written += 2 * ZIP_BYTES;
    const command = argv.join(" ") + (shell === "marked" ? " && sleep 0" : "");
    const pipes = { 0: machine.makePipe(), 1: machine.makePipe() };
    worker.pipes[100] = pipes[1];
    const above = [worker];
    if (shell !== "none") above.push(machine.spawn(worker, ["/bin/sh", "-c", command], { pipes }));
    if (shim) above.push(machine.spawn(above.at(-1), ["/bin/sh", "/bin/shim", ...argv.slice(1)], { pipes }));
    const variables = shell === "none" ? { _: "python3", ...env } : env;
    this.process = machine.spawn(above.at(-1), argv, { env: variables, pipes: { ...pipes } });
    this.process.onExit = () => above.slice(1).map((process) => machine.exit(process));
    this.directory = `${env.TMPDIR ?? "/tmp"}/ansible_${name}_payload_${this.process.pid}`;
    this.file = `${this.directory}/ansible_${name}_payload.zip/ansible_collections/acme/core/plugins/modules/${name}.py`;
    this.process.stack = [[["_find_and_load", "<frozen importlib._bootstrap>"]]];
    this.wait();
  }

  get alive() {
    return this.machine.isAlive(this.process);
  }

  /** Its main thread has run, and now sleeps there. */
  wait(wchan = "futex_wait") {
    sleepIn(this.process, wchan);
    return this;
  }

  write(bytes) {
    this.process.written += bytes;
    return this.wait();
  }

  makeDirectory() {
    this.machine.mkdir(this.directory);
    this.process.stack = [
      [
        ["main", this.file],
        ["<module>", this.file],
        ["run_module", `${PYTHON}/runpy.py`],
        ["_ansiballz_main", this.script],
        ["<module>", this.script],
      ],
    ];
    return this.wait();
  }

  unpack() {
    this.makeDirectory();
    this.machine.write(
      `${this.directory}/ansible_${this.name}_payload.zip`,
      zipOf(`ansible/modules/${this.zipped}.py`),
    );
    return this.write(ZIP_BYTES);
  }

  print(bytes = RESULT_BYTES) {
    this.machine.writeToPipe(this.process.pipes[1]);
    return this.write(bytes);
  }

  removeDirectory() {
    this.machine.remove(this.directory);
    return this.wait();
  }

  /** The wrapper returns. Python goes on to join a thread, or into a finalizer, whose code is in `file`. */
  leaveWrapper(into = "__del__", file = this.file) {
    const leftover = [
      ["wait", THREADING],
      ["watch", this.file],
      ["run", THREADING, 975],
      ["_bootstrap_inner", THREADING, 1038],
    ];
    this.process.stack = into === "thread" ? [[["_shutdown", THREADING]], leftover] : [[[into, file]]];
    this.process.duringDump = undefined;
    if (into === "__del__") this.process.sigint = "default";
    return this.wait();
  }

  /** py-spy leaves out the frames from these places, any of "wrapper", "payload" and "python". */
  hideFrames(...places) {
    const prefixes = { wrapper: this.script, payload: this.directory, python: PYTHON };
    this.process.undecodable = places.map((place) => prefixes[place]);
    return this;
  }

  /**
   * Its main thread runs during each dump, until the module leaves the wrapper. Whenever `isCutShort` says so, py-spy
   * gets only the frame of a generator in `file`.
   */
  runGenerator(file, isCutShort = () => true) {
    this.process.duringDump = () => {
      this.wait();
      return isCutShort() ? [["walk", file]] : undefined;
    };
    return this;
  }

  /** Adds the thread of a threading.Timer to its stack. */
  setTimer() {
    const frames = [
      ["wait", 324],
      ["run", 1392],
      ["_bootstrap_inner", 1038],
    ];
    this.process.stack.push(frames.map(([name, line]) => [name, THREADING, line]));
    return this;
  }

  fork() {
    return this.machine.spawn(this.process, this.process.argv, { forked: true });
  }

  /** The fork unwinds through the wrapper, which removes the directory. */
  forkAndExit() {
    this.machine.exit(this.fork());
    return this.removeDirectory();
  }

  flush() {
    this.delivered = true;
    return this.print();
  }

  /** Gives its result, and does not exit. */
  hang(into = "__del__") {
    return this.removeDirectory().flush().leaveWrapper(into);
  }

  finish() {
    this.machine.exit(this.hang().process);
  }
}

const zips = new Map();

function zipOf(name) {
  if (zips.has(name)) return zips.get(name);
  const [header, end] = [Buffer.alloc(46), Buffer.alloc(22)];
  header.writeUInt32LE(0x02014b50);
  header.writeUInt16LE(name.length, 28);
  end.writeUInt32LE(0x06054b50);
  end.writeUInt16LE(1, 10);
  end.writeUInt32LE(46 + name.length, 12);
  const directory = Buffer.concat([header, Buffer.from(name), end]);
  directory.writeUInt32LE(ZIP_BYTES - directory.length, directory.length - 6);
  zips.set(name, Buffer.concat([Buffer.alloc(ZIP_BYTES - directory.length), directory]));
  return zips.get(name);
}
