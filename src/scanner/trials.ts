import type { Proc } from "../ansible/processes/command-line.ts";
import { attempt, errorCode } from "../linux/errors.ts";
import type { Host, Timer, TrialSubjects, Watch } from "../linux/host.ts";
import { readDescriptors } from "../linux/proc/descriptors.ts";
import { readStat } from "../linux/proc/stat.ts";
import { kill } from "../linux/signal.ts";
import type { WatchProblem } from "../model/events.ts";
import type { Scanner } from "./scanner.ts";

// Tries each ability for real, since a platform can let a call succeed and do nothing. `doctor` and the sidecar share
// these trials. The trial of a wait on a lock needs no time, and is part of the access check.

const FIRST_RETRY_MS = 60_000;
const MAX_RETRY_MS = 3_600_000;
const STACK_TRIES = 3;
const EVENT_WITHIN_MS = 200;

/** Why traffic cannot be measured: `ss` is not there, or runs but gives no byte counts. */
export type NoTrafficReason = "missing" | "no_counts";

export class Trials {
  /** The errno with which SIGKILL was refused, or a phrase if it had no effect. */
  signalError: string | undefined;
  /** Whose stack was tried: that of a run's Python, or only that of a Python which the watchdog started. */
  stackOf: "ansible" | "own" | undefined;
  /** Whether `ss` counted the bytes of a connection. Undefined if no connection could be opened for it. */
  ssCounts: boolean | undefined;
  private isBusy = false;
  private retryMs = FIRST_RETRY_MS;
  private retryTimer: Timer | undefined;
  private subjects: TrialSubjects | undefined;

  constructor(
    private readonly host: Host,
    private readonly scanner: Pick<Scanner, "tools" | "sampler" | "markChanged" | "reportError">,
  ) {}

  whyNoTraffic(): NoTrafficReason | undefined {
    if (!this.host.hasTool("ss")) return "missing";
    return this.ssCounts === false ? "no_counts" : undefined;
  }

  /** Tries every ability, or only the stack. */
  async run(subjects: TrialSubjects, onlyStack = false): Promise<void> {
    this.isBusy = true;
    for (const trial of onlyStack ? [this.tryStack] : [this.trySignalAndWatch, this.tryTraffic, this.tryStack]) {
      await trial.call(this, subjects).catch((error: unknown) => this.scanner.reportError(error));
      this.scanner.markChanged();
    }
    this.isBusy = false;
  }

  /** For the sidecar: runs the trials now, and again at growing intervals for as long as one fails. */
  async keepTrying(subjects: TrialSubjects, onlyStack = false): Promise<void> {
    const { tools, sampler } = this.scanner;
    this.subjects = subjects;
    await this.run(subjects, onlyStack);
    const hasFailed =
      this.signalError || this.ssCounts === false || tools.failure || sampler.results.stdout.trialProblem;
    if (!hasFailed) return;
    this.retryTimer ??= this.host.timer(() => void this.keepTrying(subjects));
    this.retryTimer.set(this.retryMs);
    this.retryMs = Math.min(MAX_RETRY_MS, 2 * this.retryMs);
  }

  /** Call after each scan. The image has no Python of its own, so the first run is the first chance to try a stack. */
  afterScan(): void {
    const { subjects, isBusy, stackOf, scanner } = this;
    if (!subjects || isBusy || stackOf === "ansible" || !scanner.tools.canUse("py-spy")) return;
    if (this.findAnsible()) void this.keepTrying(subjects, true);
  }

  /** When a child ends, Node.js passes SIGCHLD on through one of its own pipes, and a watch must see that write. */
  private async trySignalAndWatch(subjects: TrialSubjects): Promise<void> {
    const { host } = this;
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
    const { stdout } = this.scanner.sampler.results;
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
    const { host } = this;
    const connection = host.hasTool("ss") ? await subjects.connect() : undefined;
    if (!connection) return;
    const own = attempt(() => readDescriptors(host, host.self.pid, "socket"))?.map(({ inode }) => inode);
    const traffic = await this.scanner.tools.measureTraffic(own ?? []).finally(connection.close);
    if (own) this.ssCounts = own.some((inode) => traffic.get(inode)?.bytes);
  }

  private async tryStack(subjects: TrialSubjects): Promise<void> {
    const { tools } = this.scanner;
    if (!tools.canUse("py-spy")) return;
    const ansible = this.findAnsible();
    const own = ansible ? undefined : await subjects.startPython();
    const pid = (ansible ?? own)?.pid;
    if (pid === undefined) return;
    const hasResult = await tools.tryStack(pid, STACK_TRIES).finally(own?.stop);
    if (hasResult) this.stackOf = ansible ? "ansible" : (this.stackOf ?? "own");
  }

  /** A runner or playbook that has got far enough to have a stack. */
  private findAnsible(): Proc | undefined {
    const { trees, processIndex } = this.scanner.sampler;
    if (processIndex.ansible.size === 0) return undefined;
    const started = trees
      .live()
      .filter(({ root, playbook, workerPids }) => playbook && (playbook !== root || workerPids.length > 0));
    return started.map(({ root }) => root).find((root) => processIndex.isPython(root));
  }
}
