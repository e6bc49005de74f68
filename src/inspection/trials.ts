import { type Proc, ProcessTable } from "../ansible/process-table.ts";
import type { Stack, StackReader } from "../ansible/stack.ts";
import type { StdoutWatcher } from "../hangs/watches.ts";
import { attempt, errorCode, type Host, type TrialSubjects, type Watch } from "../linux/host.ts";
import { readDescriptors, readStat } from "../linux/proc.ts";
import { kill } from "../linux/signal.ts";
import { measureSockets, readConnections } from "../linux/sockets.ts";
import { NEVER } from "../linux/time.ts";
import type { WatchProblem } from "../model/events.ts";

// Tries each ability for real, since a platform can let a call succeed and do nothing. `doctor` and the sidecar share
// these trials. The trial of a wait on a lock needs no time, and is part of the access check.

const FIRST_RETRY_MS = 60_000;
const MAX_RETRY_MS = 3_600_000;
const STACK_TRIES = 3;
const EVENT_WITHIN_MS = 200;

/** Why traffic cannot be measured: `ss` is not there, or runs but gives no byte counts. */
export type NoTrafficReason = "missing" | "no_counts";

interface TrialSources {
  host: Host;
  stacks: StackReader;
  stdout: StdoutWatcher;
  /** A runner or a playbook whose stack can be tried. */
  findAnsible(): Proc | undefined;
  onError(error: unknown): void;
}

export class Trials {
  /** The errno with which SIGKILL was refused, or a phrase if it had no effect. */
  signalError: string | undefined;
  /** Whose stack was tried: that of a run's Python, or only that of a Python which the watchdog started. */
  stackOf: "ansible" | "own" | undefined;
  /** Whether `ss` counted the bytes of a connection. Undefined if no connection could be opened for it. */
  ssCounts: boolean | undefined;
  private isBusy = false;
  private retryMs = FIRST_RETRY_MS;
  private retryAt = NEVER;

  constructor(private readonly sources: TrialSources) {}

  whyNoTraffic(): NoTrafficReason | undefined {
    if (!this.sources.host.hasTool("ss")) return "missing";
    return this.ssCounts === false ? "no_counts" : undefined;
  }

  /** Runs every trial at the first call, and again at growing intervals for as long as one fails. True if they ran. */
  async runIfDue(subjects: TrialSubjects): Promise<boolean> {
    const { host, stacks, stdout, findAnsible, onError } = this.sources;
    if (this.isBusy) return false;
    this.isBusy = true;
    const hasFailed = this.signalError || this.ssCounts === false || stacks.failure || stdout.trialProblem;
    const isDue = this.retryAt === NEVER || (Boolean(hasFailed) && host.monotonicMs() >= this.retryAt);
    if (isDue) {
      for (const trial of [this.trySignalAndWatch, this.tryTraffic, this.tryStack])
        await trial.call(this, subjects).catch(onError);
      this.retryAt = host.monotonicMs() + this.retryMs;
      this.retryMs = Math.min(MAX_RETRY_MS, 2 * this.retryMs);
    } else if (this.stackOf !== "ansible" && stacks.isAvailable() && findAnsible()) {
      // The image has no Python of its own, so the first run is the first chance to try a stack.
      await this.tryStack(subjects).catch(onError);
    }
    this.isBusy = false;
    return isDue;
  }

  /** When a child ends, Node.js passes SIGCHLD on through one of its own pipes, and a watch must see that write. */
  private async trySignalAndWatch(subjects: TrialSubjects): Promise<void> {
    const { host, stdout } = this.sources;
    const watches: Watch[] = [];
    let refusal: WatchProblem | undefined;
    let sawWrite = false;
    const onEvent = (): void => {
      sawWrite = true;
    };
    for (const { fd } of attempt(() => readDescriptors(host, host.self.pid, "pipe")) ?? []) {
      try {
        watches.push(host.watch(`/proc/${host.self.pid}/fd/${fd}`, onEvent));
      } catch (error) {
        refusal = { problem: "refused", error: errorCode(error) };
      }
    }
    // An inherited pipe, such as the log's, can belong to another user. Its refusal says nothing about a module's pipe.
    if (watches.length === 0) stdout.trialProblem = refusal;
    const child = subjects.startChild();
    if (child) {
      const startMs = attempt(() => readStat(host, child.pid).startMs);
      const sent = startMs === undefined ? undefined : kill(host, child.pid, startMs);
      const wasKilled = (await child.stop()) === "SIGKILL";
      this.signalError =
        sent?.result === "failed" ? sent.error : sent?.result === "sent" && !wasKilled ? "no effect" : undefined;
      // The second wait lets the event loop read the event, even if the first ran out while the process was starved.
      for (const ms of [EVENT_WITHIN_MS, 0]) if (!sawWrite) await host.sleep(ms);
      if (watches.length > 0) stdout.trialProblem = sawWrite ? undefined : { problem: "silent" };
    }
    for (const watch of watches) watch.close();
  }

  private async tryTraffic(subjects: TrialSubjects): Promise<void> {
    const { host } = this.sources;
    const connection = host.hasTool("ss") ? await subjects.connect() : undefined;
    if (!connection) return;
    const own = attempt(() => readConnections(host, [host.self.pid])([host.self.pid]));
    const { traffic } = await measureSockets(host, own ?? []).finally(connection.close);
    if (own) this.ssCounts = [...traffic.values()].some(({ bytes }) => bytes > 0);
  }

  private async tryStack(subjects: TrialSubjects): Promise<void> {
    const { host, stacks, findAnsible } = this.sources;
    if (!stacks.isAvailable()) return;
    const ansible = findAnsible();
    const own = ansible ? undefined : await subjects.startPython();
    try {
      const process = ansible ?? (own && new ProcessTable(host).get(own.pid));
      if (!process) return;
      let stack: Stack | undefined;
      for (let left = STACK_TRIES; left > 0 && !stack; left--) stack = await stacks.read(process);
      // A process that has ended shows nothing.
      if (!stack && attempt(() => readStat(host, process.pid).exiting) !== false) return;
      if (!stack) stacks.failure ??= "refused";
      this.stackOf = ansible ? "ansible" : (this.stackOf ?? "own");
    } finally {
      await own?.stop();
    }
  }
}
