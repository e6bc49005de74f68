import { Clock } from "./clock.ts";

/** Processes and files, which a test changes and a simulated host reads. */
export class Machine {
  clock = new Clock();
  processes = new Map();
  files = new Map();
  lastPid = 99;
  /** Whether a write moves a pipe's mtime, as on Linux 6.12 and not on 7.2. */
  stampsPipes = false;
  /** The inotify watches, each `{ target, onEvent }`. */
  watches = new Set();
  #lastInode = 1000;

  constructor() {
    this.files.set("", this.#node("directory"));
    for (const path of ["/tmp", "/var/tmp", "/home"]) this.mkdir(path);
  }

  nextInode() {
    this.#lastInode += 10;
    return this.#lastInode;
  }

  spawn(parent, argv, { pid = ++this.lastPid, env = {}, ...more } = {}) {
    const process = {
      pid,
      ppid: parent?.pid ?? 0,
      argv,
      env: { ...parent?.env, ...env },
      startMs: this.clock.now,
      forked: false,
      threads: [{ tid: pid, state: "S", wchan: "do_wait", sleeps: 1 }],
      read: 0,
      written: 0,
      cpuMs: 0,
      majorFaults: 0,
      residentBytes: 40 * 2 ** 20,
      sockets: [],
      /** By descriptor. */
      pipes: { ...(parent?.pipes?.[1] && { 0: parent.pipes[0], 1: parent.pipes[1] }) },
      reapedChild: false,
      sigint: "caught",
      ...more,
    };
    this.processes.set(pid, process);
    return process;
  }

  makePipe() {
    return { ...this.#node("fifo"), inode: this.nextInode() };
  }

  writeToPipe(pipe) {
    if (this.stampsPipes) Object.assign(pipe, { mtimeMs: this.clock.wallMs, ctimeMs: this.clock.wallMs });
    this.#notify(pipe, { type: "change", name: "1" });
  }

  addThread(process, wchan = "futex_wait") {
    process.threads.push({ tid: ++this.lastPid, state: "S", wchan, sleeps: 1 });
    return process.threads.at(-1);
  }

  isAlive(process) {
    return this.processes.get(process.pid) === process;
  }

  exit(process) {
    if (!this.isAlive(process)) return;
    this.processes.delete(process.pid);
    for (const child of this.processes.values()) if (child.ppid === process.pid) child.ppid = 1;
    const parent = this.processes.get(process.ppid);
    if (parent) parent.reapedChild = true;
    process.onExit?.();
  }

  mkdir(path) {
    if (!this.files.has(path)) this.#add(path, this.#node("directory"));
  }

  write(path, content) {
    this.#add(path, { ...this.#node("file"), content: Buffer.isBuffer(content) ? content : Buffer.from(content) });
  }

  remove(path) {
    const node = this.files.get(path);
    if (!node) return;
    for (const name of [...node.names]) this.remove(`${path}/${name}`);
    this.files.delete(path);
    this.#touchParent(path).delete(path.slice(path.lastIndexOf("/") + 1));
  }

  #add(path, node) {
    this.mkdir(path.slice(0, path.lastIndexOf("/")));
    this.files.set(path, node);
    this.#touchParent(path).add(path.slice(path.lastIndexOf("/") + 1));
  }

  #touchParent(path) {
    const parent = this.files.get(path.slice(0, path.lastIndexOf("/")));
    Object.assign(parent, { mtimeMs: this.clock.wallMs, ctimeMs: this.clock.wallMs });
    this.#notify(parent, { type: "rename", name: path.slice(path.lastIndexOf("/") + 1) });
    return parent.names;
  }

  #notify(target, event) {
    for (const watch of this.watches) if (watch.target === target) watch.onEvent(event);
  }

  #node(type) {
    const now = this.clock.wallMs;
    const times = { atimeMs: now, mtimeMs: now, ctimeMs: now, birthtimeMs: now };
    return { type, id: `1:${this.nextInode()}`, names: new Set(), ...times };
  }
}
