import { readRunMarker } from "../ansible/artifacts.ts";
import type { Proc } from "../ansible/command.ts";
import { hasKind, isWorker } from "../ansible/roles.ts";
import type { Inventory } from "./inventory.ts";
import type { Moment } from "./moment.ts";
import { Run } from "./run.ts";

/** A worker may be gone by the time we see the async module that it started. */
const REMEMBER_WORKER_MS = 10_000;

/** Finds the runs, and which processes belong to each. */
export class RunTracker {
  private readonly runs = new Map<Proc, Run>();
  private readonly membership = new WeakMap<Proc, Run>();
  private readonly workers = new Map<number, { run: Run; seenScan: number; seenAt: number }>();
  private readonly markers = new WeakMap<Proc, string | undefined>();

  constructor(
    private readonly inventory: Inventory,
    private readonly onEnd: (run: Run) => void,
  ) {}

  get size(): number {
    return this.runs.size;
  }

  all(): Run[] {
    return [...this.runs.values()];
  }

  /** Also a run that has ended. */
  runOf(process: Proc): Run | undefined {
    return this.membership.get(process);
  }

  update(moment: Moment): void {
    const roots = new Set(this.inventory.runRoots());
    for (const root of roots) {
      // An aborted run's playbook can outlive its runner for a moment, and is no new run.
      if (!this.runs.has(root) && !this.membership.get(root)?.aborted) this.runs.set(root, new Run(root, moment));
    }
    for (const run of this.runs.values()) this.gather(run, [run.root, ...run.members], moment);
    this.attachAsyncJobs(moment);
    for (const [root, run] of this.runs) {
      if (roots.has(root)) {
        run.trackProgress(moment);
      } else {
        this.runs.delete(root);
        this.onEnd(run);
      }
    }
    for (const [pid, { seenAt, seenScan }] of this.workers) {
      if (moment.now - seenAt > REMEMBER_WORKER_MS && moment.scan > seenScan + 1) this.workers.delete(pid);
    }
  }

  /**
   * All that is left of a run, parents first. This includes daemons that left its tree before we saw them,
   * which takes a look at the environment of every younger process.
   */
  remains(run: Run): Proc[] {
    const strays = [...this.inventory.table.all()].filter(
      (process) =>
        run.marker !== undefined &&
        process.stat.startMs >= run.root.stat.startMs &&
        !this.membership.has(process) &&
        this.markerOf(process) === run.marker &&
        !this.inventory.ancestors(process).some((ancestor) => hasKind(ancestor, "helper")),
    );
    return this.walk(run, [run.root, ...run.members, ...strays]);
  }

  private gather(run: Run, from: Proc[], moment: Moment): void {
    run.members = this.walk(run, from);
    for (const member of run.members) {
      this.membership.set(member, run);
      this.inventory.adopt(member);
      if (isWorker(this.inventory.table, member)) {
        this.workers.set(member.pid, { run, seenScan: moment.scan, seenAt: moment.now });
      }
    }
  }

  private walk(run: Run, from: Proc[]): Proc[] {
    const { table } = this.inventory;
    const belongs = (process: Proc): boolean => {
      if (process.gone || hasKind(process, "operator") || hasKind(process, "watchdog")) return false;
      // A detached ssh master or turbo server may serve other runs too.
      if (hasKind(process, "helper") && !hasKind(table.parent(process), "playbook")) return false;
      return (this.runs.get(process) ?? run) === run;
    };
    const members = new Set(from.filter(belongs));
    for (const member of members) for (const child of table.children(member)) if (belongs(child)) members.add(child);
    return [...members];
  }

  /** An async job detaches at once. Its directory's name has its worker's pid. */
  private attachAsyncJobs(moment: Moment): void {
    for (const process of this.inventory.ansible) {
      if (process.command?.kind !== "async_wrapper" || this.membership.has(process)) continue;
      const marker = this.markerOf(process);
      const run =
        this.workers.get(process.command.workerPid ?? 0)?.run ??
        this.all().findLast((run) => marker !== undefined && run.marker === marker);
      if (run && run.root.stat.startMs <= process.stat.startMs) this.gather(run, [...run.members, process], moment);
    }
  }

  private markerOf(process: Proc): string | undefined {
    if (!this.markers.has(process)) this.markers.set(process, readRunMarker(process.pid));
    return this.markers.get(process);
  }
}
