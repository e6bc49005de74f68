import { execFile, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { REPO } from "./sandbox.ts";
import { sleep, until } from "./wait.ts";

export const CLI = `${REPO}dist/cli.js`;
export const GRACE_MS = 800;
export const FAST = ["--grace-period", `${GRACE_MS}ms`, "--interval", "100ms"];
/** For a watchdog beside a whole table of cases. Its scans would otherwise cost more CPU than Ansible does. */
export const FEWER_SCANS = ["--interval", "250ms"];

/** Runs a command to its end, whatever its exit status. */
export function execute(argv, env = {}) {
  return new Promise((resolve) => {
    const options = { env: { PATH: process.env.PATH, ...env }, timeout: 120_000, maxBuffer: 2 ** 26 };
    execFile(argv[0], argv.slice(1), options, (error, stdout, stderr) =>
      resolve({ status: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
    );
  });
}

export function cli(args, env = {}) {
  return execute([process.execPath, CLI, ...args], env);
}

export const isWarning = ({ level }) => !["trace", "debug", "info"].includes(level);

export function parseMetrics(text) {
  return [...text.matchAll(/^(\w+)(?:\{(.*)\})? (\S+)$/gm)].map(([, name, labels = "", value]) => ({
    name: name.replace("ansible_watchdog_", ""),
    labels: Object.fromEntries([...labels.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map(([, key, text]) => [key, text])),
    value: Number(value),
  }));
}

/** Some tests give the watchdog a PATH with nothing on it, so this searches their own. */
function findSetpriv() {
  const path = spawnSync("sh", ["-c", "command -v setpriv"], { encoding: "utf8" }).stdout.trim();
  if (!path) throw new Error("setpriv is needed: install util-linux");
  return path;
}

/** The built command, running on loopback. */
export class Watchdog {
  records = [];
  /** Everything that it printed, on either stream. */
  output = "";
  child;
  url;

  static async start(args, { command = [process.execPath, CLI], env = {} } = {}) {
    const watchdog = new Watchdog();
    // Linux shares the CPU by session, and each playbook has its own. Like a container, the watchdog gets one too.
    // Ctrl-C does not reach another session, so the watchdog is killed with the process that started it.
    const child = spawn(findSetpriv(), ["--pdeathsig=KILL", ...command, "--listen", "127.0.0.1:0", ...args], {
      env: { PATH: process.env.PATH, ...env },
      detached: true,
    });
    watchdog.child = child;
    child.stderr.on("data", (data) => {
      watchdog.output += data;
    });
    createInterface(child.stdout).on("line", (line) => {
      watchdog.output += `${line}\n`;
      const record = JSON.parse(line);
      // Tests compute with the time.
      watchdog.records.push({ ...record, time: Date.parse(record.time) });
    });
    watchdog.url = `http://${(await watchdog.record("started")).address}`;
    return watchdog;
  }

  events(event) {
    return this.records.filter((record) => record.event === event);
  }

  record(event, matches = () => true) {
    return this.until(`a ${event} record`, () => this.events(event).find(matches), { everyMs: 50 });
  }

  until(what, probe, { everyMs = 250 } = {}) {
    const status = () => this.get("/status").catch(() => "");
    return until(what, probe, { everyMs, context: async () => `${this.output}\n${await status()}` });
  }

  async get(path) {
    // A connection that is kept could be closed by the server just as a starved test uses it again.
    return (await fetch(this.url + path, { headers: { connection: "close" } })).text();
  }

  async status() {
    return JSON.parse(await this.get("/status"));
  }

  async series(name, labels = {}) {
    return parseMetrics(await this.get("/metrics")).filter(
      (series) => series.name === name && Object.entries(labels).every(([key, value]) => series.labels[key] === value),
    );
  }

  /** The sum of the matching series; undefined if there is none. */
  async value(name, labels = {}) {
    const series = await this.series(name, labels);
    return series.length > 0 ? series.reduce((sum, { value }) => sum + value, 0) : undefined;
  }

  reaches(name, labels, expected) {
    const what = `${name}${JSON.stringify(labels)} to be ${expected}`;
    return this.until(what, async () => (await this.value(name, labels)) === expected);
  }

  async modules() {
    const { runs, otherModules } = await this.status();
    return [...runs.flatMap((run) => run.modules), ...otherModules];
  }

  /** Waits until some module's verdict gives this reason. */
  verdict(reason) {
    return this.until(`the verdict ${reason}`, async () =>
      (await this.modules()).find((module) => reason.test(module.reason)),
    );
  }

  /** Waits for as many scans as fit into this time, failed ones too: a starved watchdog takes longer to make them. */
  async scansFor(ms) {
    const scans = async () =>
      (await this.value("scan_duration_seconds_count")) + (await this.value("scan_errors_total"));
    const target = (await scans()) + ms / this.events("started")[0].intervalMs;
    await sleep(ms);
    await this.until(`${ms} ms of scans`, async () => (await scans()) >= target);
  }

  async stop(signal = "SIGKILL") {
    if (this.child.exitCode === null && this.child.signalCode === null) {
      this.child.kill(signal);
      await once(this.child, "exit");
    }
    return this.child.exitCode;
  }
}
