import { looksLikeWatchdog } from "../ansible/command-line.ts";
import type { Proc } from "../ansible/process-table.ts";
import { isWithoutResult, verdictOf } from "../hangs/verdict.ts";
import type { Host } from "../linux/host.ts";
import { isRunning, readArgv } from "../linux/proc.ts";
import { CONFIRM_WITHIN_MS, confirmDelayMs } from "../linux/signal.ts";
import { measureSockets } from "../linux/sockets.ts";
import { seconds } from "../linux/time.ts";
import type { Actor, Proof, Sink } from "../model/events.ts";
import { readDryRun } from "../model/policy.ts";
import { endRun, hasExcludedModule, mayAbort, mayStillAbort, readRunModules } from "../reconciles/abort.ts";
import { identify, quietMsOf, type Run } from "../reconciles/run.ts";
import { throttlingOf } from "../reconciles/stalls.ts";
import type { Inspection, InspectionSources } from "./inspect.ts";

/** Carries out --abort-after, and remembers the runs that it or the `abort` command has ended. */
export class AbortLog {
  /** By the id of the run's root. A run is `announced` in dry run. */
  private readonly states = new Map<string, "announced" | "sent">();

  constructor(
    private readonly host: Host,
    private readonly emit: Sink,
  ) {}

  wasAborted({ root }: Run): boolean {
    return this.states.get(root.id) === "sent";
  }

  async abortOverdue(sources: InspectionSources, inspection: Inspection): Promise<void> {
    const { host, states } = this;
    const { settings, stacks, modules } = sources;
    const { runs, open, access } = inspection;
    const ids = [...runs, ...open.map(({ run }) => run)].map(({ root }) => root.id);
    for (const id of states.keys()) if (!ids.includes(id)) states.delete(id);
    // A kernel that hides waits on locks also hides a prompt, which would then pass for `no_worker`.
    if (access.problem || access.lacksLockWaits) return;
    const waitSources = { ...sources, ...inspection };
    for (const run of runs) {
      if (this.wasAborted(run) || !mayAbort(run, settings, throttlingOf(inspection, run) !== undefined)) continue;
      if (readDryRun(host, settings).on) {
        if (!states.has(run.root.id)) this.record(run, "sidecar", "announced");
        continue;
      }
      const isAtWork = ({ pid }: Proc): boolean => {
        const module = modules.get(pid);
        return module !== undefined && isWithoutResult({ ...verdictOf(module), stdout: module.evidence.stdout });
      };
      const runModules = await readRunModules(run, stacks, isAtWork);
      const sockets = await measureSockets(host, run.waiting?.waiters.flatMap(({ connections }) => connections) ?? []);
      const mayStart = (processes: readonly Proc[]): boolean => {
        // An abort also kills the run's background processes, some of which `mayAbort` does not check.
        if (hasExcludedModule(processes, settings)) return false;
        const isDue = mayStillAbort(waitSources, run, sockets, settings) && !readDryRun(host, settings).on;
        if (isDue) this.record(run, "sidecar", "sent");
        return isDue;
      };
      const killed = await endRun(host, run, runModules, mayStart);
      if (killed)
        this.recordOutcome(
          run,
          killed.survivors.map(({ pid }) => pid),
        );
    }
  }

  /** Logs an abort that the command has announced, and waits for the run's end. The command sends the signals itself. */
  async followCommand(run: Run): Promise<void> {
    const { host } = this;
    if (this.wasAborted(run)) return;
    this.record(run, "command", "sent");
    const startedAt = host.monotonicMs();
    const isOver = (): boolean => !isRunning(host, run.root.pid);
    for (let sinceMs = 0; !isOver() && sinceMs < CONFIRM_WITHIN_MS; sinceMs = host.monotonicMs() - startedAt) {
      await host.sleep(confirmDelayMs(sinceMs));
    }
    // The command may have been interrupted before its signals.
    if (!isOver()) this.states.delete(run.root.id);
    this.recordOutcome(run, isOver() ? [] : [run.root.pid]);
  }

  private record(run: Run, by: Actor, state: "announced" | "sent"): void {
    this.emit({
      event: "abort",
      ...identify(run),
      by,
      runPid: run.root.pid,
      quietSeconds: seconds(quietMsOf(run)),
      dryRun: state === "announced",
      repeated: this.states.has(run.root.id),
      ...(run.waiting?.wait ?? { reason: "other" }),
    });
    this.states.set(run.root.id, state);
  }

  private recordOutcome(run: Run, survivors: number[]): void {
    const outcome =
      survivors.length > 0 ? ({ outcome: "failed", survivors } as const) : ({ outcome: "aborted" } as const);
    this.emit({ event: "abort_outcome", ...identify(run), ...outcome });
  }
}

/** What the `abort` or `cure` command tells the sidecar just before it sends its signals. */
export type Announcement = { pid: number } & (
  | { command: "abort"; runPid: number }
  /** A module with no `proof` is ended by --force. */
  | { command: "cure"; modules: { pid: number; proof?: Proof | undefined }[] }
);

/** Undefined unless the announcement's `pid` is a process in this pod that runs that command. Throws if it is malformed. */
export function checkAnnouncement(host: Host, body: unknown): Announcement | undefined {
  const announcement = body as Announcement;
  const pid = Number(announcement.pid);
  if (pid === host.self.pid || !["abort", "cure"].includes(announcement.command)) return undefined;
  const argv = readArgv(host, pid);
  if (!looksLikeWatchdog(argv) || !argv.includes(announcement.command)) return undefined;
  if (announcement.command === "abort") return announcement;
  const modules = announcement.modules.map((module) => ({
    pid: module.pid,
    proof: (["stack", "directory"] as const).find((proof) => proof === module.proof),
  }));
  return { ...announcement, modules };
}
