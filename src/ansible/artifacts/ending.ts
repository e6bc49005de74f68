import { attempt } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";
import { printable } from "../../linux/printable.ts";
import { startTimeSlices, type TimeSlices } from "../../linux/time-slices.ts";
import { ranOutOfSpace } from "./disk-space.ts";
import { type Event, isFailure, isInTask, isResult } from "./event.ts";
import { eventsPath, listEvents, visitEvents, visitFiles } from "./event-files.ts";
import { type Failure, findFailure } from "./failed-task.ts";
import { readMtimeMs } from "./files.ts";
import { currentTask, SHOWN_HOSTS } from "./play-position.ts";
import { wasRequeued } from "./requeue.ts";
import { hasCleanRecap, playbookDiedOfSignal, readStatus, readStatusWord } from "./status-files.ts";
import { readPosition } from "./task-state.ts";
import type { Ending } from "./types.ts";

/** Only warnings and tracebacks follow the recap or a fatal error. */
const LAST_EVENTS = 200;
const FILE_TIME_SLACK_MS = 10;

/** How a run ended, once its runner has gone. `byOperator` judges the run as the operator would. */
export async function readEnding(host: Host, runDir: string, byOperator: boolean): Promise<Ending> {
  const status = readStatus(host, runDir);
  if (status.outcome === "successful" && (!byOperator || hasCleanRecap(host, runDir))) return status;

  const reader = startTimeSlices(host);
  const hasStatus = status.outcome === "successful" || status.outcome === "failed";
  const isDiskFull = !hasStatus && (await ranOutOfSpace(reader, runDir));
  if (status.outcome === "unknown" && !isDiskFull) return status;
  const cause = isDiskFull ? "disk_full" : "runner_killed";
  const ending: Ending = hasStatus
    ? { ...status, ...(await findCause(reader, runDir, status, byOperator)) }
    : { outcome: "interrupted", cause, ...(await findInterruptedTask(reader, runDir)) };
  if (!hasStatus && byOperator && (await hasUnrecordedEvent(reader, runDir))) ending.hasUnrecordedEvent = true;
  const isRequeued = byOperator && ending.outcome !== "successful" && (await wasRequeued(reader, runDir));
  return isRequeued ? { outcome: "successful", endedMs: ending.endedMs } : ending;
}

async function findCause(
  reader: TimeSlices,
  runDir: string,
  status: Ending,
  byOperator: boolean,
): Promise<Partial<Ending>> {
  const { files, lastStart } = await listEvents(reader, runDir, { from: "newest", limit: LAST_EVENTS });
  let recap: Event["data"] | undefined;
  let deadWorker = false;
  await visitFiles(reader, runDir, files, (event) => {
    if (event.kind === "stats" && event.data.failures !== undefined) recap = event.data;
    deadWorker ||= event.kind === "other" && event.stdout.includes("A worker was found in a dead state");
    return event.kind !== "other";
  });
  if (!recap && status.outcome === "successful") {
    const failure = await findFailure(reader, runDir, isFailure);
    return failure ? { ...failure, outcome: "failed", cause: "rescued" } : {};
  }
  if (!recap) {
    const killed = playbookDiedOfSignal(reader.host, runDir) ? "playbook_killed" : undefined;
    const cause = deadWorker ? "worker_killed" : killed;
    // A failure before the last task was rescued, or is not what ended the run.
    const failure = cause ? undefined : await findFailure(reader, runDir, isFailure, lastStart);
    const ending = failure ?? { cause, ...(await findInterruptedTask(reader, runDir, status.endedMs)) };
    // A run that keeps no events, as in a job pod, does not show whether it had a task.
    const mayHaveHadNoTask =
      !cause && !ending.task && files.length > 0 && readStatusWord(reader.host, runDir) === "failed";
    return mayHaveHadNoTask && (await hadNoTask(reader, runDir)) ? { cause: "no_task" } : ending;
  }
  const unreachable = status.outcome === "failed" ? hostsIn(recap.dark) : [];
  const unreachableHosts = unreachable.slice(0, SHOWN_HOSTS).map((name) => printable(name));
  const ending = await judgeRecap(reader, runDir, recap, unreachable, byOperator);
  return unreachable.length > 0 ? { ...ending, unreachableHosts } : ending;
}

async function judgeRecap(
  reader: TimeSlices,
  runDir: string,
  recap: Event["data"],
  unreachable: readonly string[],
  byOperator: boolean,
): Promise<Partial<Ending>> {
  const findFailed = () => findFailure(reader, runDir, isFailure);
  const findUnreachable = () => findFailure(reader, runDir, ({ kind }) => kind === "unreachable");
  if (hostsIn(recap.failures).length > 0) return { outcome: "failed", ...(await findFailed()) };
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

async function hadNoTask(reader: TimeSlices, runDir: string): Promise<boolean> {
  const isOfTask = (event: Event): boolean => isInTask(event) || isResult(event);
  return (await visitEvents(reader, runDir, { from: "oldest" }, isOfTask)).readAll === true;
}

/** The runner's last act for each event is to rename its file, so any later change to the directory is of another event. */
async function hasUnrecordedEvent(reader: TimeSlices, runDir: string): Promise<boolean> {
  const { files, hasPartials } = await listEvents(reader, runDir, { from: "newest", limit: 1 });
  const directory = eventsPath(runDir);
  // Before any event, the runner's last act was to write `command`.
  const lastPath = files[0] ? `${directory}/${files[0].name}` : `${runDir}/command`;
  const recordedMs = attempt(() => reader.host.stat(lastPath)?.ctimeMs) ?? Number.POSITIVE_INFINITY;
  return hasPartials || (readMtimeMs(reader.host, directory) ?? 0) > recordedMs + FILE_TIME_SLACK_MS;
}

async function findInterruptedTask(reader: TimeSlices, runDir: string, endedMs?: number): Promise<Failure> {
  const read = await readPosition(reader, runDir);
  const current = read && currentTask(read.position);
  if (!current || endedMs === undefined) return { task: current?.task };
  return {
    task: current.task,
    taskQuietMs: Math.max(0, endedMs - current.lastActiveMs),
    taskTotalMs: Math.max(0, endedMs - current.startedMs),
  };
}
