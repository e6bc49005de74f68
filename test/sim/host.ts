import { normalize } from "node:path";
import { createTimeSlicer } from "../../src/linux/time.ts";
import { processFile, pySpy, ss } from "./procfs.ts";

const HELPER_MS = 100;
const EXT4 = 0xef53;
/** Not an Error: the stack traces would take most of the time. */
const errno = (code) => ({ code });

/** The Host of one watchdog process on a simulated machine. */
export class SimHost {
  /** What each helper program does: "works", "missing", "hangs", "crashes" or "babbles". */
  programs = { "py-spy": "works", ss: "works" };
  ptraceScope = undefined;
  /** How long it has waited for a CPU. */
  waitedMs = 1;
  /** Called before each read, with its path. It may change the machine, or return an errno to fail with. */
  beforeRead = undefined;
  /** Called with each process that is sent SIGKILL. It may return an errno, or "ignored". */
  beforeKill = undefined;
  /** The errno with which inotify refuses a watch. */
  watchRefusal = undefined;
  /** How many events inotify's queue holds. Further ones are lost. */
  queueLength = 16_384;
  /** It gets no CPU until this time. */
  starvedUntil = 0;
  helperRuns = [];
  held = new Map();
  #lastFd = 0;
  #queue = [];

  constructor(machine) {
    this.machine = machine;
    this.clock = machine.clock;
    this.process = machine.spawn(undefined, ["node", "/app/dist/cli.js"], { pipes: { 1: machine.makePipe() } });
    // Some of Node's threads always wait on a lock.
    machine.addThread(this.process);
    this.self = { pid: this.process.pid, uid: 1001, gid: 0, script: "/app/dist/cli.js" };
  }

  monotonicMs = () => this.clock.now;
  wallMs = () => this.clock.wallMs;
  sleep = (ms) => new Promise((resolve) => this.clock.after(ms, resolve, this));
  yieldIfDue = createTimeSlicer({ monotonicMs: this.monotonicMs, sleep: (ms) => this.sleep(ms) });

  timer(callback) {
    let timer = null;
    const clear = () => this.clock.cancel(timer);
    const set = (delayMs) => {
      clear();
      timer = this.clock.after(delayMs, callback, this);
    };
    return { set, clear };
  }

  signal(pid, signal) {
    const process = this.machine.processes.get(pid);
    if (!process) throw errno("ESRCH");
    if (signal === 0) return;
    const fault = this.beforeKill?.(process);
    if (fault === undefined) this.machine.exit(process);
    else if (fault !== "ignored") throw errno(fault);
  }

  watch(path, onEvent) {
    const { process, file, node } = this.#resolve(path);
    const target = process ? process.pipes[file.slice(3)] : node;
    if (!target || this.watchRefusal) throw errno(target ? this.watchRefusal : "ENOENT");
    const watch = {
      target,
      host: this,
      onEvent: (event) => this.#enqueue(() => this.machine.watches.has(watch) && onEvent(event)),
    };
    this.machine.watches.add(watch);
    return { close: () => this.machine.watches.delete(watch) };
  }

  /** Ends the watchdog's process, and with it its watches and timers. */
  exit() {
    for (const watch of this.machine.watches) if (watch.host === this) this.machine.watches.delete(watch);
    this.clock.postpone(Number.POSITIVE_INFINITY, this);
    this.machine.exit(this.process);
  }

  #enqueue(deliver) {
    const drain = () => {
      for (const next of this.#queue.splice(0)) next();
    };
    if (this.#queue.length === 0) this.clock.after(Math.max(0, this.starvedUntil - this.clock.now), drain, this);
    if (this.#queue.length < this.queueLength) this.#queue.push(deliver);
  }

  hasTool = (name) => this.programs[name] !== "missing";
  usage = async () => ({ cpuCores: 0.01, memoryBytes: 2 ** 25 });

  async run(name, args, { timeoutMs }, onLine) {
    const does = this.programs[name];
    if (does === "missing") return { failure: "missing" };
    this.helperRuns.push({ name, at: this.clock.now });
    await this.sleep(does === "hangs" ? timeoutMs : HELPER_MS / 2);
    if (does !== "works")
      return does === "babbles"
        ? { output: '[{"frames": 1}] ESTAB' }
        : { failure: does === "hangs" ? "timeout" : "failed" };
    const target = this.machine.processes.get(Number(args.at(-1)));
    const output = name === "ss" ? ss(this.machine, args[0]) : target && pySpy(target);
    await this.sleep(HELPER_MS / 2);
    if (output === undefined) return { failure: "failed" };
    if (!onLine) return { output };
    for (const line of output.split("\n")) onLine(line);
    return { output: "" };
  }

  readShort(path) {
    const { process, file, node } = this.#resolve(path);
    const text = process ? processFile(this.machine, process, file) : (node?.content?.toString() ?? this.#global(path));
    if (text === undefined) throw errno("ENOENT");
    return text;
  }

  readLong = (path) => this.readShort(path);
  lines = (path) => this.readShort(path).split("\n");

  withFile(path, use) {
    const { content, mtimeMs } = this.#existing(path);
    if (!content) throw errno("EFTYPE");
    return use({ size: content.length, mtimeMs, read: (at, length) => content.subarray(at, at + length) });
  }

  readLink(path) {
    if (path === "/proc/self") return String(this.self.pid);
    const { process, file } = this.#resolve(path);
    if (!process) throw errno("ENOENT");
    if (file.startsWith("fd/")) {
      const [pipe, socket] = [process.pipes[file.slice(3)], process.sockets[Number(file.slice(3)) - 3]];
      if (!pipe && !socket) throw errno("ENOENT");
      return pipe ? `pipe:[${pipe.inode}]` : `socket:[${socket.inode}]`;
    }
    return { root: "/", cwd: "/home", "ns/net": "net", "ns/mnt": process === this.process ? "ours" : "theirs" }[file];
  }

  list(path) {
    const { process, file } = this.#resolve(path);
    // Node sorts a directory's names as text.
    if (path === "/proc") return [...this.machine.processes.keys()].map(String).sort();
    if (process)
      return file === "fd"
        ? [...Object.keys(process.pipes), ...process.sockets.map((_, at) => String(at + 3))]
        : process.threads.map(({ tid }) => String(tid));
    return [...this.#existing(path).names];
  }

  entries = (path) => this.list(path);
  isWritable = () => true;
  fileSystemType = () => EXT4;

  space = () => ({ bytes: { free: 2 ** 30, total: 2 ** 31 }, inodes: { free: 0, total: 0 } });

  stat(path) {
    const { process, file, node } = this.#resolve(path);
    if (!process) return node;
    return file.startsWith("fd/") ? process.pipes[file.slice(3)] : { type: "other" };
  }

  exists(path) {
    try {
      return this.stat(path) !== undefined;
    } catch {
      return false;
    }
  }

  hold(path) {
    const found = this.#resolve(path);
    if (!found.node) throw errno("ENOENT");
    const fd = String(++this.#lastFd);
    this.held.set(fd, found.path);
    return { path: `/proc/self/fd/${fd}`, release: () => this.held.delete(fd) };
  }

  removeTree(path) {
    this.machine.remove(this.#resolve(path).path);
  }

  #existing(path) {
    const { node } = this.#resolve(path);
    if (!node) throw errno("ENOENT");
    return node;
  }

  #global(path) {
    if (path === "/proc/uptime") return String(this.clock.now / 1000);
    if (path === "/proc/sys/kernel/ns_last_pid") return String(this.machine.lastPid);
    if (path === "/proc/sys/kernel/yama/ptrace_scope") return this.ptraceScope?.toString();
    if (path === "/proc/sys/fs/inotify/max_queued_events") return String(this.queueLength);
    if (path === "/proc/self/schedstat") return `0 ${this.waitedMs * 1e6} 0`;
    const tid = Number(/^\/proc\/(\d+)\/wchan$/.exec(path)?.[1]);
    return [...this.machine.processes.values()].flatMap(({ threads }) => threads).find((one) => one.tid === tid)?.wchan;
  }

  /** A path leads to a file of a process, or to one of the file system, or to neither. */
  #resolve(path) {
    const fault = this.beforeRead?.(path);
    if (fault) throw errno(fault);
    const end = path.indexOf("/", 6);
    const [owner, file] = end < 0 ? [path.slice(6), ""] : [path.slice(6, end), path.slice(end + 1)];
    const isOfProcess = path.startsWith("/proc/") && (owner === "self" ? file !== "schedstat" : Number(owner) > 0);
    if (!isOfProcess) return this.#inFiles(path);
    const process = owner === "self" ? this.process : this.machine.processes.get(Number(owner));
    if (!process) return {};
    if (owner === "self" && file.startsWith("fd/"))
      return this.#inFiles(file.replace(/^fd\/(\d+)/, (_, fd) => this.held.get(fd)));
    if (process.uid !== undefined && !/^(stat|status|cmdline|task\/\d+\/(status|children)|)$/.test(file))
      throw errno("EACCES");
    if (process.threads[0].state === "Z" && process.threads.length === 1 && file.startsWith("root")) return {};
    return file.startsWith("root/") ? this.#inFiles(file.slice(4)) : { process, file };
  }

  #inFiles(given) {
    const path = (/\.\.|\/\.(\/|$)/.test(given) ? normalize(given) : given.replace("//", "/")).replace(/\/$/, "");
    return { path, node: this.machine.files.get(path) };
  }
}
