import type { Logger } from "pino";
import type { AbortReporter } from "../act/abort.ts";
import type { Task } from "../ansible/events.ts";
import type { StallReason, Wait } from "../detect/stall.ts";
import { type Outcome, type Streak, Streaks } from "../detect/streaks.ts";
import type { Run } from "../track/run.ts";
import type { Counters } from "./counters.ts";
import { Recent } from "./recent.ts";
import { identify, seconds } from "./views.ts";
import { describeWait, formatDuration } from "./words.ts";

export interface LastRun {
  job: string | undefined;
  outcome: Outcome;
  runSeconds: number;
  task?: Task;
  /** How long the task had run, without an event, when it failed. */
  taskSeconds?: number;
}

/** Logs and counts what happens to runs: stalls, aborts and outcomes. */
export class RunReporter implements AbortReporter {
  private readonly streaks = new Streaks<LastRun>();
  readonly recentAborts = new Recent();
  /** The reasons logged for each present stall, so that one which flips between two is not logged at each flip. */
  private readonly stalls = new WeakMap<Run, Set<StallReason>>();
  private readonly started = new WeakSet<Run>();

  constructor(
    private readonly log: Logger,
    private readonly counters: Counters,
  ) {}

  /** Call after every scan. */
  observe(runs: Run[]): void {
    for (const run of runs) {
      if (!this.started.has(run)) {
        this.started.add(run);
        this.counters.runStarted(run.resource);
        this.log.debug({ event: "run_started", ...identify(run), pid: run.root.pid }, "a reconcile started");
      }
      this.streaks.touch(run.key, performance.now());
      if (run.stalled && run.wait) {
        this.stall(run, run.wait);
      } else if (this.stalls.delete(run)) {
        this.log.info({ event: "stall_over", ...identify(run) }, "the stalled reconcile makes progress again");
      }
    }
  }

  failing(): Streak<LastRun>[] {
    return this.streaks.all(performance.now());
  }

  async ended(run: Run): Promise<void> {
    const { resource, job, ageMs } = run;
    const outcome = run.outcome();
    const last: LastRun = { job, outcome, runSeconds: seconds(ageMs) };
    this.counters.runEnded(resource, outcome, ageMs);
    const consecutiveFailures = resource && this.streaks.record(resource, outcome, last, performance.now());
    if (this.stalls.delete(run)) {
      this.log.info({ event: "stall_over", ...identify(run), outcome }, "the stalled reconcile ended");
    }
    const failed = await run.close(outcome);
    if (outcome === "successful" || outcome === "unknown") {
      this.log.debug({ event: "run_ended", resource, ...last }, "a reconcile ended");
      return;
    }
    last.task = failed?.task;
    last.taskSeconds = failed?.quietMs === undefined ? undefined : seconds(failed.quietMs);
    const streak = consecutiveFailures && consecutiveFailures > 1 ? `, ${consecutiveFailures} times in a row` : "";
    this.log.warn(
      { event: "run_failed", resource, ...last, consecutiveFailures },
      `a reconcile ${outcome === "aborted" ? "was aborted" : "failed"} after ${formatDuration(ageMs)}${streak}`,
    );
  }

  abort(run: Run, wait: Wait, dryRun: boolean, repeated: boolean): void {
    const record = { ...identify(run), ...wait, runPid: run.root.pid, quietSeconds: seconds(run.quietMs), dryRun };
    if (!repeated) this.counters.aborts.inc({ reason: wait.reason });
    this.recentAborts.add(record);
    const action = dryRun ? "dry run: would abort" : "aborting";
    this.log.warn({ event: "abort", ...record }, `${action} a stuck reconcile: ${describeWait(wait).summary}`);
  }

  abortOutcome(run: Run, survivors: number[]): void {
    const record = { event: "abort_outcome", ...identify(run) };
    if (survivors.length === 0) this.log.info({ ...record, outcome: "aborted" }, "nothing is left of the aborted run");
    else this.log.error({ ...record, outcome: "failed", survivors }, "could not end every process of the run");
  }

  private stall(run: Run, wait: Wait): void {
    const logged = this.stalls.get(run) ?? new Set();
    if (logged.has(wait.reason)) return;
    this.stalls.set(run, logged.add(wait.reason));
    const { summary, nextStep } = describeWait(wait);
    const quietSeconds = seconds(run.quietMs);
    void run.findTask().then(() => {
      const record = { event: "stall", ...identify(run), ...wait, quietSeconds, nextStep };
      this.log.warn(record, `a reconcile is stalled: ${summary}`);
    });
  }
}
