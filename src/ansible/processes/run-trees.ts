import { isAlive } from "../../linux/caches/process-table.ts";
import { attempt } from "../../linux/errors.ts";
import type { HeldDirectory, Host } from "../../linux/host.ts";
import {
  artifactsPath,
  holdArtifacts,
  readArtifactsVariable,
  readArtifactsVariableOrThrow,
} from "../artifacts/directory.ts";
import { parseResource, type Resource } from "../resource.ts";
import type { Proc } from "./command-line.ts";
import type { ProcessIndex } from "./process-index.ts";
import { hasKind, isPlaybook, isRunner, isWorker } from "./roles.ts";
import { parseArtifactsPath, toJobId } from "./runner-args.ts";

/** How many workers of a run are remembered. A worker may exit before the async job that it started is seen. */
const REMEMBERED_WORKERS = 50;

/** The processes and files of one run. */
export interface RunTree {
  readonly root: Proc;
  readonly resource: Resource | undefined;
  /** A runner started the run, though that runner may be gone. */
  readonly hasRunner: boolean;
  job: string | undefined;
  playbook: Proc | undefined;
  /** The run's live and zombie processes, parents first, including those that have been reparented. */
  members: Proc[];
  workerPids: number[];
  /** The path of the artifacts directory, as the run's processes see it. */
  artifactsDir: string | undefined;
  artifacts: HeldDirectory | undefined;
}

/** Finds the runs, and which processes belong to each. */
export class RunTrees {
  /** Keyed by the id of the root process. An ended run stays until `keepOnly` drops it. */
  private readonly trees = new Map<string, RunTree>();
  private readonly membership = new WeakMap<Proc, RunTree>();
  private readonly pathCache = new WeakMap<Proc, string | undefined>();
  private updatedRound = 0;

  constructor(
    private readonly host: Host,
    private readonly processIndex: ProcessIndex,
  ) {}

  get(id: string): RunTree | undefined {
    return this.trees.get(id);
  }

  /** The run that a process belongs to, even if the run has ended. */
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
      if (this.processIndex.isRunRoot(process)) this.trees.set(process.id, this.createTree(process));
    }
    // A new run may take its processes from another.
    const since = this.trees.size > size ? -1 : this.updatedRound;
    const hasChanged = (member: Proc): boolean => member.changedAt > since;
    for (const tree of this.trees.values()) if (tree.members.some(hasChanged)) this.gather(tree, tree.members);
    this.attachAsyncJobs();
    for (const tree of this.trees.values()) if (!tree.artifacts && isLive(tree)) this.findArtifacts(tree);
    this.updatedRound = this.processIndex.table.round;
  }

  /** Drops the ended runs that are not in use. */
  keepOnly(isInUse: (id: string) => boolean): void {
    for (const tree of this.trees.values()) {
      if (isLive(tree) || isInUse(tree.root.id)) continue;
      tree.artifacts?.release();
      this.trees.delete(tree.root.id);
    }
  }

  /**
   * The live processes of a run, parents first. Daemons that detached before any scan saw them are found by
   * reading the environment of every younger process, and are members from then on. Throws if a read fails.
   */
  remains(tree: RunTree): Proc[] {
    this.processIndex.table.assertAllRead();
    const strays = [...this.processIndex.table.all()].filter(
      (process) =>
        tree.artifactsDir !== undefined &&
        process.stat.startMs >= tree.root.stat.startMs &&
        !this.membership.has(process) &&
        this.artifactsPathOf(process) === tree.artifactsDir &&
        !this.processIndex.ancestors(process).some((ancestor) => hasKind(ancestor, "helper")),
    );
    this.gather(tree, [...tree.members, ...strays]);
    return tree.members.filter(isAlive);
  }

  private createTree(root: Proc): RunTree {
    const runner = root.command?.kind === "runner" ? root.command : undefined;
    // A playbook whose runner was killed before the first scan still has the artifacts path in its environment.
    const path = isRunner(root) ? undefined : attempt(() => this.artifactsPathOf(root));
    const { directory, ident } = runner ?? parseArtifactsPath(path ?? "") ?? {};
    const resource = directory === undefined ? undefined : parseResource(directory);
    const hasRunner = isRunner(root) || (resource !== undefined && !this.isStartedByTask(root, path));
    return {
      root,
      resource: hasRunner ? resource : undefined,
      hasRunner,
      job: hasRunner && ident ? toJobId(ident) : undefined,
      playbook: undefined,
      members: [root],
      workerPids: [],
      artifactsDir: hasRunner ? path : undefined,
      artifacts: undefined,
    };
  }

  /** A playbook that a task put in the background inherits the artifacts path too, and may outlive that run. */
  private isStartedByTask(playbook: Proc, path: string | undefined): boolean {
    const held = path === undefined ? undefined : holdArtifacts(this.host, playbook.pid, path);
    const hasEnded = held !== undefined && this.host.exists(`${held.path}/status`);
    held?.release();
    return hasEnded || this.all().some((tree) => tree.artifactsDir === path);
  }

  /** Makes the run's members these processes and their descendants. */
  private gather(tree: RunTree, from: Proc[]): void {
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
    tree.members = [...members];
    for (const member of members) {
      if (!tree.playbook && isPlaybook(member)) tree.playbook = member;
      if (isWorker(table, member) && !tree.workerPids.includes(member.pid)) {
        tree.workerPids = [...tree.workerPids.slice(1 - REMEMBERED_WORKERS), member.pid];
      }
      this.membership.set(member, tree);
      this.processIndex.adopt(member);
    }
  }

  /** An async job detaches at once, so it is matched by artifacts path, or by the worker's pid in its script path. */
  private attachAsyncJobs(): void {
    for (const process of this.processIndex.tasks) {
      if (process.command?.kind !== "async_wrapper" || this.membership.has(process)) continue;
      const { workerPid = 0 } = process.command;
      const path = attempt(() => this.artifactsPathOf(process));
      // The read failed, and is made again at the next update. A pid alone could match the wrong run.
      if (!this.pathCache.has(process)) continue;
      const tree =
        this.all().findLast((run) => path !== undefined && run.artifactsDir === path) ??
        this.all().findLast((run) => run.workerPids.includes(workerPid));
      if (tree && tree.root.stat.startMs <= process.stat.startMs) this.gather(tree, [...tree.members, process]);
    }
  }

  private findArtifacts(tree: RunTree): void {
    const { root, playbook } = tree;
    if (!tree.hasRunner) return;
    if (root.command?.kind === "runner") tree.artifactsDir ??= artifactsPath(this.host, root.pid, root.command);
    const started = playbook ? [playbook] : this.processIndex.table.children(root);
    for (const { pid } of started) tree.artifactsDir ??= readArtifactsVariable(this.host, pid);
    if (tree.artifactsDir === undefined) return;
    tree.artifacts = holdArtifacts(this.host, isAlive(root) || !playbook ? root.pid : playbook.pid, tree.artifactsDir);
    const ident = parseArtifactsPath(tree.artifactsDir)?.ident;
    if (ident) tree.job ??= toJobId(ident);
  }

  private artifactsPathOf(process: Proc): string | undefined {
    if (!this.pathCache.has(process)) this.pathCache.set(process, readArtifactsVariableOrThrow(this.host, process.pid));
    return this.pathCache.get(process);
  }
}

function isLive({ root, playbook }: RunTree): boolean {
  return isAlive(root) || (playbook !== undefined && isAlive(playbook));
}
