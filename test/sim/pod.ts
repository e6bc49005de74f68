import { resolveSettings } from "../../src/cli/settings.ts";
import { Watchdog } from "../../src/inspection/watchdog.ts";
import { snapshotOf } from "../../src/report/snapshot.ts";
import { Operator } from "./ansible.ts";
import { SimHost } from "./host.ts";
import { Machine } from "./machine.ts";

export const SECOND = 1000;
export const MINUTE = 60_000;

export function settingsOf(flags) {
  return resolveSettings(
    new Map(Object.entries({ "operator-metrics": "off", ...flags }).map(([flag, value]) => [flag, [value]])),
    {},
  );
}

/** An operator with the real watchdog beside it, on a simulated machine. */
export class SimPod {
  machine = new Machine();
  clock = this.machine.clock;
  events = [];
  /** Each SIGKILL that was sent: to which process, and when. */
  kills = [];

  constructor(operator = {}) {
    this.operator = new Operator(this.machine, operator);
  }

  /** Starts the watchdog, in place of the one before. `flags` are as on the command line. */
  watch(flags = {}, prepare = (_host) => {}, settings = settingsOf(flags)) {
    this.stop();
    this.host = new SimHost(this.machine);
    this.host.beforeKill = (process) => void this.kills.push({ process, at: this.clock.now });
    this.host.get = async () => this.operator.reply;
    prepare(this.host);
    const emit = (event) => this.events.push({ ...event, time: this.clock.now });
    this.watchdog = new Watchdog(this.host, settings, { emit });
    // The record that says it has started.
    this.clock.slip(Number(this.machine.stampsPipes));
    this.machine.writeToPipe(this.host.process.pipes[1]);
    this.watchdog.start();
    return this;
  }

  stop() {
    this.watchdog?.stop();
    this.host?.exit();
  }

  /** Lets time pass, calling `each` once a second. */
  async pass(ms, each = undefined) {
    for (let left = ms; each && left >= SECOND; left -= SECOND) {
      each();
      await this.clock.run(SECOND);
    }
    await this.clock.run(each ? ms % SECOND : ms);
  }

  /** Nothing in the pod runs. */
  async freeze(ms) {
    this.clock.postpone(ms);
    await this.clock.run(ms);
  }

  /** The watchdog waits for a CPU, while all else runs. */
  async starve(ms) {
    this.clock.postpone(ms, this.host);
    this.host.waitedMs += ms;
    this.host.starvedUntil = this.clock.now + ms;
    await this.clock.run(ms);
  }

  /** The next pass waits for a CPU as it begins, and `then` happens at the end of that wait. Resolves with that time. */
  async delayScan(ms, then) {
    this.host.beforeRead = (path) => {
      if (path !== "/proc/sys/kernel/ns_last_pid") return;
      this.host.beforeRead = undefined;
      this.host.waitedMs += ms;
      this.clock.slip(ms);
      then();
    };
    while (this.host.beforeRead) await this.clock.run(10);
    return this.clock.now;
  }

  told(event) {
    return this.events.filter((one) => one.event === event);
  }

  /** What /metrics shows: the last inspection, with the hang loop's present verdicts. */
  snapshot() {
    return snapshotOf(this.watchdog, this.watchdog.last);
  }

  /** What /status shows, after an inspection of its own. */
  async status(selector = undefined) {
    let isDone = false;
    const inspection = this.watchdog.inspect(selector);
    void Promise.allSettled([inspection]).then(() => (isDone = true));
    while (!isDone) await this.clock.run(10);
    return snapshotOf(this.watchdog, await inspection, selector);
  }

  /** What the watchdog makes of a module. Undefined if it does not count it as one. */
  async verdictOn({ process }) {
    const { runs, otherModules } = await this.snapshot();
    return [...runs.flatMap((run) => run.modules), ...otherModules].find(({ pid }) => pid === process.pid);
  }
}
