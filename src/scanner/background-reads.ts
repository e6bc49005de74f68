import { dirname } from "node:path";
import { readEnding } from "../ansible/artifacts/ending.ts";
import { readResourceMetadata } from "../ansible/artifacts/extravars.ts";
import { hasFailedSince, readTaskState } from "../ansible/artifacts/task-state.ts";
import { readAlwaysChangedTasks } from "../ansible/artifacts/task-totals.ts";
import type { Host } from "../linux/host.ts";
import { Answers, type Request } from "../model/scan.ts";
import { MissedRunFinder } from "../reconciles/streaks/missed-runs.ts";
import { findArtifactLocations, listSeenRuns } from "./artifact-locations.ts";
import type { Scanner } from "./scanner.ts";

/** A queue serves one request at a time. py-spy and ss have their own, so that they never hold up file reads. */
interface Queue {
  waiting: Request[];
  /** The key of the request that is being served. */
  current?: string;
  done?: Promise<void>;
}

const NEEDS_TOOL: readonly Request["kind"][] = ["stack", "traffic", "socketPeers"];

/** Does the reads that are too slow for a scan, between the scans, and keeps their answers for the next scan. */
export class BackgroundReads {
  answers = new Answers();
  readonly missedRuns: MissedRunFinder;
  private readonly queues: [Queue, Queue] = [{ waiting: [] }, { waiting: [] }];

  constructor(
    private readonly host: Host,
    private readonly scanner: Pick<Scanner, "tools" | "sampler" | "state">,
    private readonly listener: { onAnswer(): void; onError(error: unknown): void },
  ) {
    this.missedRuns = new MissedRunFinder(host);
  }

  get busy(): boolean {
    return this.queues.some(({ current }) => current !== undefined);
  }

  /** Resolves when every request has been answered. */
  async idle(): Promise<void> {
    await Promise.all(this.queues.map(({ done }) => done));
  }

  take(): Answers {
    const { answers } = this;
    this.answers = new Answers();
    return answers;
  }

  /** Drops the requests that have not been started, and queues these, the urgent ones first. */
  replace(requests: readonly Request[]): void {
    for (const queue of this.queues) queue.waiting = [];
    const rank = (request: Request): number => Number("urgent" in request && request.urgent);
    this.add(requests.toSorted((a, b) => rank(b) - rank(a)));
  }

  add(requests: readonly Request[]): void {
    const queuedKeys = new Set(this.queues.flatMap(({ waiting, current }) => [current, ...waiting.map(keyOf)]));
    for (const request of requests) {
      if (!queuedKeys.has(keyOf(request))) this.queues[NEEDS_TOOL.includes(request.kind) ? 0 : 1].waiting.push(request);
      queuedKeys.add(keyOf(request));
    }
    for (const queue of this.queues) if (queue.current === undefined) queue.done = this.serve(queue);
  }

  private async serve(queue: Queue): Promise<void> {
    for (let request = queue.waiting.shift(); request; request = queue.waiting.shift()) {
      queue.current = keyOf(request);
      // Let the scan that made the request end first.
      await this.host.sleep(0);
      await this.read(request);
      if (!("routine" in request && request.routine)) this.listener.onAnswer();
    }
    queue.current = undefined;
  }

  /**
   * A read that fails gets an answer too, or the step that requested it would wait for ever.
   * A scan replaces `this.answers`, so that field must be read only after the last `await`.
   */
  private async read(request: Request): Promise<unknown> {
    const { host, missedRuns } = this;
    const { tools, sampler, state } = this.scanner;
    const orUndefined = async <T>(read: Promise<T> | undefined | false | ""): Promise<T | undefined> =>
      (read || undefined)?.catch((error: unknown) => void this.listener.onError(error));
    if (request.kind === "traffic" || request.kind === "socketPeers") {
      const inodes = listSocketInodes(state);
      const read = request.kind === "traffic" ? tools.measureTraffic(inodes) : tools.readSocketPeers(inodes);
      const found = await orUndefined<unknown>(read);
      return Object.assign(this.answers, {
        [request.kind]: found ?? new Map(inodes.map((inode) => [inode, undefined])),
      });
    }
    if (request.kind === "missedRuns") {
      const locations = findArtifactLocations(sampler.processIndex, state);
      const missed = await orUndefined(missedRuns.search(locations, listSeenRuns(state)));
      return Object.assign(this.answers, {
        hasSearched: true,
        missedRuns: this.answers.missedRuns.concat(missed ?? []),
      });
    }
    const { id } = request;
    const { artifacts: { path = "" } = {}, resource, job } = sampler.trees.get(id) ?? {};
    const readFacts = (isWanted: boolean) =>
      orUndefined(isWanted && path && resource && readResourceMetadata(host, `${path}/../..`, resource));
    switch (request.kind) {
      case "stack": {
        const stack = await orUndefined(tools.readStack(request.pid));
        return this.answers.stacks.set(id, stack);
      }
      case "usage": {
        const usage = await orUndefined(host.usage(request.pid));
        return this.answers.usage.set(id, usage);
      }
      case "taskState": {
        const taskState = await orUndefined(path && readTaskState(host, path));
        const { failedSince } = request;
        const hasFailed = await orUndefined(failedSince !== undefined && hasFailedSince(host, path, failedSince));
        const facts = await readFacts(request.withFacts);
        return this.answers.taskStates.set(id, { taskState, hasFailed, facts });
      }
      case "ending": {
        const ending = await orUndefined(path && readEnding(host, path, resource !== undefined));
        const facts = await readFacts(true);
        const found = resource && { resource, path: path && `${path}/../..` };
        const missed = await orUndefined(
          found && job && missedRuns.before(found, job, request.startedWallMs, listSeenRuns(state)),
        );
        this.answers.missedRuns.push(...(missed ?? []));
        return this.answers.endings.set(id, { ending: ending ?? { outcome: "unknown" }, facts });
      }
      case "changes": {
        const directory = path ? `${path}/../..` : missedRuns.resources.get(id)?.path;
        const runDirs = request.jobs
          .filter((job) => dirname(job) === ".")
          .map((job) => `${directory}/artifacts/${job}`);
        const tasks = await orUndefined(directory ? readAlwaysChangedTasks(host, runDirs) : undefined);
        return this.answers.changes.set(id, tasks ?? []);
      }
    }
  }
}

/** The sockets of the finished modules, and of the processes that a quiet run waits for. */
function listSocketInodes({ modules, runs }: Scanner["state"]): string[] {
  const families = [...modules.values()].flatMap(({ sample }) => sample.family ?? []);
  const waiters = [...runs.values()].flatMap(({ waiting }) =>
    waiting ? [...waiting.sample.modules, ...waiting.sample.workers, waiting.sample.mainProcess ?? []].flat() : [],
  );
  return [...families, ...waiters].flatMap(({ connections }) => connections.map(({ inode }) => inode));
}

function keyOf(request: Request): string {
  return "id" in request ? `${request.kind} ${request.id}` : request.kind;
}
