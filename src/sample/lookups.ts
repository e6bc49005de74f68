import { dirname } from "node:path";
import { readChangedInAll } from "../artifacts/changes.ts";
import { readEnding } from "../artifacts/ending.ts";
import { readJournal } from "../artifacts/journal.ts";
import { readResourceFacts } from "../artifacts/resource.ts";
import type { Ending, ResourceFacts } from "../artifacts/types.ts";
import { type Answers, noAnswers, type Request } from "../core/scan.ts";
import type { Host } from "../host/host.ts";
import type { Helpers } from "./helpers.ts";
import type { RunTree, RunTrees } from "./run-trees.ts";

const BY_HELPER: readonly Request["kind"][] = ["stack", "traffic", "farEnds"];

/** One look at a time, taken from the latest scan's requests. */
interface Lane {
  waiting: Request[];
  current: string | undefined;
  done: Promise<void>;
}

/** Does the slow looks between scans, and keeps their answers for the next. Helper programs and files do not wait for each other. */
export class Lookups {
  private answers = noAnswers();
  private readonly lanes: Record<"helpers" | "files", Lane> = { helpers: emptyLane(), files: emptyLane() };

  constructor(
    private readonly host: Host,
    private readonly helpers: Helpers,
    private readonly trees: RunTrees,
    private readonly listener: { onAnswer(): void; onError(error: unknown): void },
  ) {}

  get busy(): boolean {
    return Object.values(this.lanes).some(({ current }) => current !== undefined);
  }

  /** Resolves when all that was asked for has been answered. */
  async idle(): Promise<void> {
    await Promise.all(Object.values(this.lanes).map(({ done }) => done));
  }

  /** For what an action has to tell the next scan. */
  get pending(): Answers {
    return this.answers;
  }

  take(): Answers {
    const { answers } = this;
    this.answers = noAnswers();
    return answers;
  }

  /** Replaces the requests that have not been started. */
  want(requests: readonly Request[]): void {
    const isUrgent = (request: Request): boolean => "urgent" in request;
    const ordered = [...requests.filter(isUrgent), ...requests.filter((request) => !isUrgent(request))];
    const unique = [...new Map(ordered.map((request) => [keyOf(request), request])).values()];
    for (const [name, lane] of Object.entries(this.lanes)) {
      const isOurs = ({ kind }: Request): boolean => BY_HELPER.includes(kind) === (name === "helpers");
      lane.waiting = unique.filter((request) => isOurs(request) && keyOf(request) !== lane.current);
      if (lane.current === undefined && lane.waiting.length > 0) lane.done = this.drain(lane);
    }
  }

  private async drain(lane: Lane): Promise<void> {
    for (let request = lane.waiting.shift(); request; request = lane.waiting.shift()) {
      lane.current = keyOf(request);
      // Not within the scan that asked.
      await this.host.sleep(0);
      await this.answer(request);
      this.listener.onAnswer();
    }
    lane.current = undefined;
  }

  /** A look that fails still gives an answer, or its step would wait for ever. */
  private async answer(request: Request): Promise<void> {
    const { host } = this;
    const orNothing = async <T>(look: Promise<T> | undefined): Promise<T | undefined> =>
      look?.catch((error: unknown) => void this.listener.onError(error));
    if (request.kind === "traffic") {
      const traffic = await orNothing(this.helpers.measureTraffic());
      this.answers.traffic = traffic ?? new Map();
      return;
    }
    if (request.kind === "farEnds") {
      const farEnds = await orNothing(this.helpers.readFarEnds());
      this.answers.farEnds = farEnds ?? new Map();
      return;
    }
    const { id } = request;
    const tree = this.trees.get(id);
    const path = tree?.artifacts?.path;
    switch (request.kind) {
      case "stack": {
        const stack = await orNothing(this.helpers.readStack(request.pid));
        return void this.answers.stacks.set(id, stack);
      }
      case "usage": {
        const usage = await orNothing(host.usage(request.pid));
        return void this.answers.usage.set(id, usage);
      }
      case "journal": {
        const journal = await orNothing(path ? readJournal(host, path, request.previous) : undefined);
        const facts = request.withFacts ? await orNothing(this.readFacts(tree)) : undefined;
        return void this.answers.journals.set(id, { journal, facts });
      }
      case "ending": {
        const read = await orNothing(path ? readEnding(host, path, tree.resource !== undefined) : undefined);
        const ending: Ending = read ?? { outcome: "unknown" };
        const facts =
          request.withFacts || ending.outcome !== "successful" ? await orNothing(this.readFacts(tree)) : undefined;
        return void this.answers.endings.set(id, { ending, facts });
      }
      case "changes": {
        const runDirs = path
          ? request.jobs.filter((job) => dirname(job) === ".").map((job) => `${path}/../${job}`)
          : [];
        const tasks = await orNothing(readChangedInAll(host, runDirs));
        return void this.answers.changes.set(id, tasks ?? []);
      }
    }
  }

  private readFacts(tree: RunTree | undefined): Promise<ResourceFacts | undefined> | undefined {
    return (
      tree?.resource && tree.artifacts && readResourceFacts(this.host, `${tree.artifacts.path}/../..`, tree.resource)
    );
  }
}

function emptyLane(): Lane {
  return { waiting: [], current: undefined, done: Promise.resolve() };
}

function keyOf(request: Request): string {
  return "id" in request ? `${request.kind} ${request.id}` : request.kind;
}
