import { dirname } from "node:path";
import { readChangedInAll } from "../ansible/artifacts/changed-tasks.ts";
import { readEnding } from "../ansible/artifacts/ending.ts";
import { readResourceFacts } from "../ansible/artifacts/extravars.ts";
import { readTaskState } from "../ansible/artifacts/task-state.ts";
import type { RunTrees } from "../ansible/processes/run-trees.ts";
import type { Host } from "../linux/host.ts";
import { type Answers, noAnswers, type Request } from "../model/scan.ts";
import type { Tools } from "./tools.ts";

/** Requests are served one at a time from each of two queues, so that py-spy and ss never hold up the reading of files. */
interface Queue {
  waiting: Request[];
  /** The key of the request that is being served. */
  current?: string;
  done?: Promise<void>;
}

const NEEDS_TOOL: readonly Request["kind"][] = ["stack", "traffic", "socketPeers"];

/** Does the reads that are too slow for a scan, between the scans, and keeps their answers for the next scan. */
export class BackgroundReads {
  answers = noAnswers();
  private readonly queues: [Queue, Queue] = [{ waiting: [] }, { waiting: [] }];

  constructor(
    private readonly host: Host,
    private readonly tools: Tools,
    private readonly trees: RunTrees,
    private readonly listener: { onAnswer(): void; onError(error: unknown): void },
  ) {}

  get busy(): boolean {
    return this.queues.some(({ current }) => current !== undefined);
  }

  /** Resolves when every request has been answered. */
  async idle(): Promise<void> {
    await Promise.all(this.queues.map(({ done }) => done));
  }

  take(): Answers {
    const { answers } = this;
    this.answers = noAnswers();
    return answers;
  }

  /** Drops the requests that have not been started, and queues these, the urgent ones first. */
  replace(requests: readonly Request[]): void {
    for (const queue of this.queues) queue.waiting = [];
    this.add(requests.toSorted((one, other) => Number("urgent" in other) - Number("urgent" in one)));
  }

  add(requests: readonly Request[]): void {
    const known = new Set(this.queues.flatMap(({ waiting, current }) => [current, ...waiting.map(keyOf)]));
    for (const request of requests) {
      if (!known.has(keyOf(request))) this.queues[NEEDS_TOOL.includes(request.kind) ? 0 : 1].waiting.push(request);
      known.add(keyOf(request));
    }
    for (const queue of this.queues) if (queue.current === undefined) queue.done = this.serve(queue);
  }

  private async serve(queue: Queue): Promise<void> {
    for (let request = queue.waiting.shift(); request; request = queue.waiting.shift()) {
      queue.current = keyOf(request);
      // The scan that asked ends first.
      await this.host.sleep(0);
      const record = await this.read(request);
      record(this.answers);
      this.listener.onAnswer();
    }
    queue.current = undefined;
  }

  /** Returns the function that records the answer. A read that fails has an answer too, or its step would wait for ever. */
  private async read(request: Request): Promise<(answers: Answers) => unknown> {
    const { host, tools } = this;
    const settle = async <T>(read: Promise<T> | undefined | false | ""): Promise<T | undefined> =>
      (read || undefined)?.catch((error: unknown) => void this.listener.onError(error));
    if (request.kind === "traffic" || request.kind === "socketPeers") {
      const found = await settle<unknown>(
        request.kind === "traffic" ? tools.measureTraffic() : tools.readSocketPeers(),
      );
      return (answers) => Object.assign(answers, { [request.kind]: found ?? new Map() });
    }
    const { id } = request;
    const { artifacts: { path = "" } = {}, resource } = this.trees.get(id) ?? {};
    const readFacts = (isWanted: boolean) =>
      settle(isWanted && path && resource && readResourceFacts(host, `${path}/../..`, resource));
    switch (request.kind) {
      case "stack": {
        const stack = await settle(tools.readStack(request.pid));
        return ({ stacks }) => stacks.set(id, stack);
      }
      case "usage": {
        const measured = await settle(host.usage(request.pid));
        return ({ usage }) => usage.set(id, measured);
      }
      case "taskState": {
        const taskState = await settle(path && readTaskState(host, path, request.previous));
        const facts = await readFacts(request.withFacts);
        return ({ taskStates }) => taskStates.set(id, { taskState, facts });
      }
      case "ending": {
        const ending = (await settle(path && readEnding(host, path, resource !== undefined))) ?? { outcome: "unknown" };
        const facts = await readFacts(request.withFacts || ending.outcome !== "successful");
        return ({ endings }) => endings.set(id, { ending, facts });
      }
      case "changes": {
        const runDirs = request.jobs.filter((job) => dirname(job) === ".").map((job) => `${path}/../${job}`);
        const tasks = await settle(path && readChangedInAll(host, runDirs));
        return ({ changes }) => changes.set(id, tasks ?? []);
      }
    }
  }
}

function keyOf(request: Request): string {
  return "id" in request ? `${request.kind} ${request.id}` : request.kind;
}
