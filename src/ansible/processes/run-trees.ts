import { isAlive } from "../../linux/caches/process-table.ts";
import type { HeldDirectory, Host } from "../../linux/host.ts";
import { printableBytes } from "../../linux/printable.ts";
import { artifactsPath, holdArtifacts, readArtifactsVariable } from "../artifacts/directory.ts";
import { parseResource, type Resource } from "../resource.ts";
import type { Proc } from "./command-line.ts";
import type { ProcessIndex } from "./process-index.ts";
import { hasKind, isPlaybook, isRunner, isWorker } from "./roles.ts";
import { parseArtifactsPath } from "./runner-args.ts";

/** So many workers of each run are remembered: one may be gone by the time we see the async job that it started. */
const REMEMBERED_WORKERS = 50;

/** The processes and files of one run. */
export interface RunTree {
  readonly root: Proc;
  readonly resource: Resource | undefined;
  /** It is or was a runner's. */
  readonly hasRunner: boolean;
  job: string | undefined;
  playbook: Proc | undefined;
  /** Its live and zombie processes, parents first, those that have left its tree too. */
  members: Proc[];
  workerPids: number[];
  /** Its artifacts directory, as its processes name it. */
  marker: string | undefined;
  artifacts: HeldDirectory | undefined;
}

/** Finds the runs, and which processes belong to each. */
export class RunTrees {
  /** By the id of the root. An ended one stays until it is let go. */
  private readonly trees = new Map<string, RunTree>();
  private readonly membership = new WeakMap<Proc, RunTree>();
  private readonly markers = new WeakMap<Proc, string | undefined>();
  private updatedAt = 0;

  constructor(
    private readonly host: Host,
    private readonly processIndex: ProcessIndex,
  ) {}

  get(id: string): RunTree | undefined {
    return this.trees.get(id);
  }

  /** Also a run that has ended. */
  of(process: Proc): RunTree | undefined {
    return this.membership.get(process);
  }

  all(): RunTree[] {
    return [...this.trees.values()];
  }

  live(): RunTree[] {
    return this.all().filter(isLive);
  }

  update(): void {
    const { size } = this.trees;
    for (const process of this.processIndex.runnersAndPlaybooks) {
      if (this.trees.has(process.id) || this.of(process)?.playbook === process) continue;
      if (this.processIndex.isRunRoot(process)) this.trees.set(process.id, this.plant(process));
    }
    // A new run may take its processes from another.
    const since = this.trees.size > size ? -1 : this.updatedAt;
    const hasChanged = (member: Proc): boolean => member.changedAt > since;
    for (const tree of this.trees.values()) if (tree.members.some(hasChanged)) this.gather(tree, tree.members);
    this.attachAsyncJobs();
    for (const tree of this.trees.values()) if (!tree.artifacts && isLive(tree)) this.findArtifacts(tree);
    this.updatedAt = this.processIndex.table.round;
  }

  /** Lets go of the ended runs that are not in use. */
  keepOnly(isInUse: (id: string) => boolean): void {
    for (const tree of this.trees.values()) {
      if (isLive(tree) || isInUse(tree.root.id)) continue;
      tree.artifacts?.release();
      this.trees.delete(tree.root.id);
    }
  }

  /**
   * All that is left of a run, parents first. This includes daemons that left its tree before we saw them,
   * which takes a look at the environment of every younger process. They are members from then on.
   */
  remains(tree: RunTree): Proc[] {
    const strays = [...this.processIndex.table.all()].filter(
      (process) =>
        tree.marker !== undefined &&
        process.stat.startMs >= tree.root.stat.startMs &&
        !this.membership.has(process) &&
        this.markerOf(process) === tree.marker &&
        !this.processIndex.ancestors(process).some((ancestor) => hasKind(ancestor, "helper")),
    );
    this.gather(tree, [...tree.members, ...strays]);
    return tree.members.filter(isAlive);
  }

  private plant(root: Proc): RunTree {
    const runner = root.command?.kind === "runner" ? root.command : undefined;
    // A playbook whose runner was killed before we looked still knows where its artifacts are.
    const marker = isRunner(root) ? undefined : this.markerOf(root);
    const { directory, ident } = runner ?? parseArtifactsPath(marker ?? "") ?? {};
    const resource = directory === undefined ? undefined : parseResource(directory);
    const hasRunner = isRunner(root) || (resource !== undefined && !this.isStartedByTask(root, marker));
    return {
      root,
      resource: hasRunner ? resource : undefined,
      hasRunner,
      job: hasRunner && ident ? printableBytes(ident, 64) : undefined,
      playbook: undefined,
      members: [root],
      workerPids: [],
      marker: hasRunner ? marker : undefined,
      artifacts: undefined,
    };
  }

  /** A playbook that a task has put in the background inherits the marker too, while the run's own may have ended. */
  private isStartedByTask(playbook: Proc, marker: string | undefined): boolean {
    const held = marker === undefined ? undefined : holdArtifacts(this.host, playbook.pid, marker);
    const hasEnded = held !== undefined && this.host.exists(`${held.path}/status`);
    held?.release();
    return hasEnded || this.all().some((tree) => tree.marker === marker);
  }

  private gather(tree: RunTree, from: Proc[]): void {
    tree.members = this.walk(tree, from);
    for (const member of tree.members) {
      if (!tree.playbook && isPlaybook(member)) tree.playbook = member;
      if (isWorker(this.processIndex.table, member) && !tree.workerPids.includes(member.pid)) {
        tree.workerPids = [...tree.workerPids.slice(1 - REMEMBERED_WORKERS), member.pid];
      }
      this.membership.set(member, tree);
      this.processIndex.adopt(member);
    }
  }

  private walk(tree: RunTree, from: Proc[]): Proc[] {
    const { table } = this.processIndex;
    const belongs = (process: Proc): boolean => {
      const kind = process.command?.kind;
      if (process.gone || kind === "operator" || kind === "watchdog") return false;
      // A detached ssh master or turbo server may serve other runs too.
      if (kind === "helper" && !hasKind(table.parent(process), "playbook")) return false;
      return (this.trees.get(process.id) ?? tree) === tree;
    };
    const members = new Set(from.filter(belongs));
    for (const member of members) for (const child of table.children(member)) if (belongs(child)) members.add(child);
    return [...members];
  }

  /** An async job detaches at once. Its directory's name has its worker's pid. */
  private attachAsyncJobs(): void {
    for (const process of this.processIndex.tasks) {
      if (process.command?.kind !== "async_wrapper" || this.membership.has(process)) continue;
      const { workerPid = 0 } = process.command;
      const marker = this.markerOf(process);
      const tree =
        this.all().findLast((one) => marker !== undefined && one.marker === marker) ??
        this.all().findLast((one) => one.workerPids.includes(workerPid));
      if (tree && tree.root.stat.startMs <= process.stat.startMs) this.gather(tree, [...tree.members, process]);
    }
  }

  private findArtifacts(tree: RunTree): void {
    const { root, playbook } = tree;
    if (!tree.hasRunner) return;
    if (root.command?.kind === "runner") tree.marker ??= artifactsPath(this.host, root.pid, root.command);
    if (playbook) tree.marker ??= readArtifactsVariable(this.host, playbook.pid);
    if (tree.marker === undefined) return;
    tree.artifacts = holdArtifacts(this.host, isAlive(root) || !playbook ? root.pid : playbook.pid, tree.marker);
    const ident = parseArtifactsPath(tree.marker)?.ident;
    if (ident) tree.job ??= printableBytes(ident, 64);
  }

  private markerOf(process: Proc): string | undefined {
    if (!this.markers.has(process)) this.markers.set(process, readArtifactsVariable(this.host, process.pid));
    return this.markers.get(process);
  }
}

function isLive({ root, playbook }: RunTree): boolean {
  return isAlive(root) || (playbook !== undefined && isAlive(playbook));
}
