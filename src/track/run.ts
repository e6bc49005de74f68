import { Artifacts, artifactsPath, readRunMarker } from "../ansible/artifacts.ts";
import type { Proc } from "../ansible/command.ts";
import { type FailedTask, type Found, findCurrentTask, findFailedTask, type Task } from "../ansible/events.ts";
import { hasKind, isPlaybook } from "../ansible/roles.ts";
import { parseResource, type Resource, resourceKey } from "../ansible/runner.ts";
import type { Wait } from "../detect/stall.ts";
import type { Outcome } from "../detect/streaks.ts";
import { printableBytes } from "../proc/text.ts";
import type { Moment } from "./moment.ts";

/** One reconcile: an ansible-runner, or a playbook with none above it. */
export class Run {
  readonly resource: Resource | undefined;
  readonly key: string;
  readonly job: string | undefined;
  readonly startedWallMs: number;
  /** Its live and zombie processes, those that have left its tree too. */
  members: Proc[] = [];
  lastProgressWallMs: number;
  /** Observed time since the last progress. */
  quietMs = 0;
  scans = 0;
  stalled = false;
  /** Kept up to date while the run is stalled or may be aborted. */
  wait: Wait | undefined;
  /** Since when the same reason has held with no progress. */
  waitSince = 0;
  aborted = false;
  /** Its artifacts directory, as its processes name it. */
  marker: string | undefined;
  private artifacts: Artifacts | undefined;
  private readonly startedAt: number;
  private progress: number | string | undefined;
  private progressAt = 0;
  private current: Found<Task> | undefined;
  private searched: Run["progress"];
  private search: Promise<void> | undefined;

  constructor(
    readonly root: Proc,
    moment: Moment,
  ) {
    const runner = root.command?.kind === "runner" ? root.command : undefined;
    this.resource = runner && parseResource(runner.directory);
    this.key = resourceKey(this.resource);
    this.job = runner?.ident && printableBytes(runner.ident, 64);
    this.startedWallMs = Math.min(moment.wallMs, moment.toWallMs(root.stat.startMs));
    this.startedAt = moment.startedAt - (moment.wallMs - this.startedWallMs);
    this.lastProgressWallMs = this.startedWallMs;
  }

  get ageMs(): number {
    return performance.now() - this.startedAt;
  }

  /** As of the last `findTask`. */
  get task(): Task | undefined {
    return this.current?.value;
  }

  trackProgress(moment: Moment): void {
    this.openArtifacts();
    const eventMs = this.artifacts?.lastEventMs();
    const progress = eventMs ?? this.processSignature();
    if (this.scans++ === 0) {
      // It may have been stuck since before we started.
      const ansible = this.members.filter((member) => hasKind(member, "playbook") || hasKind(member, "module_file"));
      const newestMs = Math.max(this.root.stat.startMs, ...ansible.map((member) => member.stat.startMs));
      const lastMs = eventMs ?? moment.toWallMs(newestMs);
      this.lastProgressWallMs = Math.min(moment.wallMs, Math.max(this.startedWallMs, lastMs));
      this.progressAt = moment.now - (moment.wallMs - this.lastProgressWallMs);
      this.waitSince = moment.now;
    } else if (progress !== this.progress) {
      this.lastProgressWallMs = eventMs ?? moment.wallMs;
      this.progressAt = moment.now;
      this.waitSince = moment.now;
    }
    this.progress = progress;
    this.quietMs = moment.now - this.progressAt;
  }

  /** Reads the events only on demand, and only if there are new ones. */
  findTask(): Promise<void> {
    if (this.search) return this.search.then(() => this.findTask());
    if (!this.artifacts || this.searched === this.progress) return Promise.resolve();
    const { progress } = this;
    this.search = findCurrentTask(this.artifacts.eventsPath, this.current).then((found) => {
      this.current = found;
      if (found) this.searched = progress;
      this.search = undefined;
    });
    return this.search;
  }

  outcome(): Outcome {
    return this.aborted ? "aborted" : (this.artifacts?.outcome() ?? "unknown");
  }

  /** Lets go of the artifacts, after looking up the task that failed, if one did. */
  async close(outcome: Outcome): Promise<FailedTask | undefined> {
    const { artifacts } = this;
    this.artifacts = undefined;
    if (!artifacts) return undefined;
    await this.search;
    const failed = outcome === "failed" ? await findFailedTask(artifacts.eventsPath) : undefined;
    artifacts.close();
    return failed ?? (outcome === "aborted" && this.task ? { task: this.task, quietMs: this.quietMs } : undefined);
  }

  private openArtifacts(): void {
    const { pid, command } = this.root;
    if (this.artifacts || command?.kind !== "runner") return;
    const playbook = this.members.find(isPlaybook);
    this.marker ??= artifactsPath(pid, command) ?? (playbook && readRunMarker(playbook.pid));
    if (this.marker) this.artifacts = Artifacts.open(pid, this.marker);
  }

  /** With no events, progress is a new worker or module. Those that fit between two scans show as reaped CPU time. */
  private processSignature(): string {
    return this.members
      .filter((member) => hasKind(member, "playbook") || hasKind(member, "module_file"))
      .map(({ pid, stat, command }) => (command?.kind === "playbook" ? `${pid}:${stat.childCpuMs}` : pid))
      .join();
  }
}
