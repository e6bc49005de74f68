import type { Host } from "../../linux/host.ts";
import { printable } from "../../linux/printable.ts";
import { hasCleanRecap, playbookDiedOfSignal, ranOutOfSpace, readStatus, readStatusWord } from "./directory.ts";
import { type Event, hostOf, isFailure, isInTask, isResult, member, readEvent, taskIdOf, taskOf } from "./event.ts";
import { listEvents, visitEvents, visitFiles } from "./event-files.ts";
import { currentTask, readPosition, SHOWN_HOSTS } from "./task-state.ts";
import type { Ending } from "./types.ts";

/** Only warnings and tracebacks follow the recap or a fatal error. */
const LAST_EVENTS = 200;

/** How a run ended, once its runner has gone. `byOperator` judges the run as the operator would. */
export async function readEnding(host: Host, runDir: string, byOperator: boolean): Promise<Ending> {
  const status = readStatus(host, runDir);
  if (status.outcome === "successful" && (!byOperator || hasCleanRecap(host, runDir))) return status;

  const hasStatus = status.outcome === "successful" || status.outcome === "failed";
  const isDiskFull = !hasStatus && (await ranOutOfSpace(host, runDir));
  if (status.outcome === "unknown" && !isDiskFull) return status;
  const cause = isDiskFull ? "disk_full" : "runner_killed";
  const ending: Ending = hasStatus
    ? { ...status, ...(await findCause(host, runDir, status, byOperator)) }
    : { outcome: "interrupted", cause, ...(await findInterruptedTask(host, runDir)) };
  const isRequeued = byOperator && ending.outcome !== "successful" && (await wasRequeued(host, runDir));
  return isRequeued ? { outcome: "successful", endedMs: ending.endedMs } : ending;
}

async function findCause(host: Host, runDir: string, status: Ending, byOperator: boolean): Promise<Partial<Ending>> {
  const { files, lastStart } = await listEvents(host, runDir, { from: "newest", limit: LAST_EVENTS });
  let recap: Event["data"] | undefined;
  let deadWorker = false;
  await visitFiles(host, runDir, files, (event) => {
    if (event.kind === "stats" && event.data.failures !== undefined) recap = event.data;
    deadWorker ||= event.kind === "other" && event.stdout.includes("A worker was found in a dead state");
    return event.kind !== "other";
  });
  if (!recap && status.outcome === "successful") {
    const failure = await findFailure(host, runDir, isFailure);
    return failure ? { ...failure, outcome: "failed", cause: "rescued" } : {};
  }
  if (!recap) {
    const killed = playbookDiedOfSignal(host, runDir) ? "playbook_killed" : undefined;
    const cause = deadWorker ? "worker_killed" : killed;
    // A failure before the last task was rescued, or is not what ended the run.
    const failure = cause ? undefined : await findFailure(host, runDir, isFailure, lastStart);
    const ending = failure ?? { cause, ...(await findInterruptedTask(host, runDir, status.endedMs)) };
    // A run that keeps no events, as in a job pod, does not show whether it had a task.
    const mayHaveHadNoTask = !cause && !ending.task && files.length > 0 && readStatusWord(host, runDir) === "failed";
    return mayHaveHadNoTask && (await hadNoTask(host, runDir)) ? { cause: "no_task" } : ending;
  }
  const unreachable = status.outcome === "failed" ? hostsIn(recap.dark) : [];
  const unreachableHosts = unreachable.slice(0, SHOWN_HOSTS).map((name) => printable(name));
  const ending = await judgeRecap(host, runDir, recap, unreachable, byOperator);
  return unreachable.length > 0 ? { ...ending, unreachableHosts } : ending;
}

async function judgeRecap(
  host: Host,
  runDir: string,
  recap: Event["data"],
  unreachable: readonly string[],
  byOperator: boolean,
): Promise<Partial<Ending>> {
  const findFailed = () => findFailure(host, runDir, isFailure);
  const findUnreachable = () => findFailure(host, runDir, ({ kind }) => kind === "unreachable");
  if (hostsIn(recap.failures).length > 0) return { outcome: "failed", ...(await findFailed()) };
  // The operator fails a run for any failed task's event, whether or not a `rescue` follows.
  if (byOperator && hostsIn(recap.rescued).length > 0)
    return { ...(await findFailed()), outcome: "failed", cause: "rescued" };
  // The operator takes a run with unreachable hosts for a success, even if no host was left to run the tasks.
  if (unreachable.length > 0 && unreachable.length === hostsIn(recap.processed).length)
    return { ...(await findUnreachable()), cause: "unreachable" };
  return byOperator ? { outcome: "successful" } : ((await findUnreachable()) ?? {});
}

/** The hosts that one of the recap's tallies counts. */
function hostsIn(countsByHost: unknown): string[] {
  return Object.entries(countsByHost ?? {}).flatMap(([name, count]) => (count === 0 ? [] : name));
}

async function hadNoTask(host: Host, runDir: string): Promise<boolean> {
  const isOfTask = (event: Event): boolean => isInTask(event) || isResult(event);
  return (await visitEvents(host, runDir, { from: "oldest" }, isOfTask)).readAll === true;
}

async function findInterruptedTask(host: Host, runDir: string, endedMs?: number): Promise<Failure> {
  const position = await readPosition(host, runDir);
  const current = position && currentTask(position);
  if (!current || endedMs === undefined) return { task: current?.task };
  return {
    task: current.task,
    taskQuietMs: Math.max(0, endedMs - current.lastActiveMs),
    taskTotalMs: Math.max(0, endedMs - current.startedMs),
  };
}

/** The exit code or the message of a failure is worth parsing one large event for. */
const PARSE_BYTES = 1024 * 1024;
/** How many starts before a failure are searched for that of its task. */
const MAX_STARTS = 200;

type Failure = Omit<Ending, "outcome" | "endedMs">;

/** The newest event that `matches`, with its task. Events of `rescue` and `always` blocks may follow a failure. */
async function findFailure(
  host: Host,
  runDir: string,
  matches: (event: Event) => boolean,
  after?: number,
): Promise<Failure | undefined> {
  const { found } = await visitEvents(host, runDir, { from: "newest", after }, matches);
  if (!found) return undefined;
  const killed = diedOfSigkill(readResult(host, found));
  return {
    cause: killed ? "process_killed" : undefined,
    failedMs: found.writtenMs,
    ...(await readFailedTask(host, runDir, found)),
  };
}

/** A task's result, which can hold secrets. Undefined if it is too large to parse. */
export function readResult(host: Host, event: Event): unknown {
  return event.data.res ?? readEvent(host, event.path, event.counter, PARSE_BYTES)?.data.res;
}

export function failedItemsOf(result: unknown): unknown[] {
  const items = member(result, "results");
  return Array.isArray(items) ? items.filter((item) => member(item, "failed") === true) : [];
}

/** A shell reports 137 for a child that SIGKILL ended, and Python -9. */
function diedOfSigkill(result: unknown): boolean {
  return [result, ...failedItemsOf(result)].map((item) => member(item, "rc")).some((rc) => rc === -9 || rc === 137);
}

/** Follows the host that failed through its task. Another host's items and retries say nothing about it. */
async function readFailedTask(host: Host, runDir: string, failure: Event): Promise<Failure> {
  const id = taskIdOf(failure);
  const isOfTask = (event: Event): boolean => isInTask(event) && (id === undefined || taskIdOf(event) === id);
  const before = failure.counter;
  const { files } = await listEvents(host, runDir, { before, from: "newest", limit: MAX_STARTS, startsOnly: true });
  const start = await visitFiles(host, runDir, files, isOfTask);
  if (!start) return { task: taskOf(failure) };

  let lastActiveMs = start.writtenMs;
  let items: number | undefined;
  let failedItem: Event | undefined;
  let lastRetry: Event | undefined;
  const { readAll } = await visitEvents(host, runDir, { after: start.counter, before, from: "oldest" }, (event) => {
    if (!isOfTask(event) || (id !== undefined && hostOf(event) !== hostOf(failure))) return;
    lastActiveMs = event.writtenMs;
    if (failedItem) return;
    // Items are counted only from the host's own start. Events keep their type under no_log.
    if (event.kind === "start") items = 0;
    if (event.kind === "item" && items !== undefined) items++;
    if (event.isFailedItem) failedItem = event;
    else lastRetry = event.kind === "retry" ? event : undefined;
  });
  return {
    task: taskOf(failure) ?? taskOf(start),
    taskQuietMs: readAll ? Math.max(0, failure.writtenMs - lastActiveMs) : undefined,
    taskTotalMs: Math.max(0, failure.writtenMs - start.writtenMs),
    item: failedItem && items,
    attempts: lastRetry && readSpentAttempts(host, lastRetry, failedItem ?? failure),
  };
}

/** A spent `until` repeats the count of its last retry. A task that meets its condition and yet fails has one more. */
function readSpentAttempts(host: Host, lastRetry: Event, failure: Event): number | undefined {
  const [retried, attempts] = [lastRetry, failure].map((event) => member(readResult(host, event), "attempts"));
  return Number.isSafeInteger(attempts) && attempts === retried ? Number(attempts) : undefined;
}

const REQUEUE_ACTIONS: unknown[] = ["requeue_after", "operator_sdk.util.requeue_after"];

/** At the result of `requeue_after` the operator stops listening, and reports no error whatever came before. */
async function wasRequeued(host: Host, runDir: string): Promise<boolean> {
  const isRequeueTask = (event: Event): boolean => REQUEUE_ACTIONS.includes(event.data.task_action);
  const { found: start } = await visitEvents(host, runDir, { from: "oldest", startsOnly: true }, isRequeueTask);
  if (!start) return false;
  // The first such task may have been skipped, and another may follow.
  const isRequeueResult = (event: Event): boolean => event.kind === "ok" && isRequeueTask(event);
  const { found } = await visitEvents(host, runDir, { from: "oldest", after: start.counter }, isRequeueResult);
  return found !== undefined;
}
