import type { Host } from "../../linux/host.ts";
import { startTimeSlices, type TimeSlices } from "../../linux/time-slices.ts";
import { type Event, isFailure } from "./event.ts";
import { listEvents, visitFiles } from "./event-files.ts";
import { type Failure, findFailure } from "./failed-task.ts";
import { currentTask } from "./play-position.ts";
import { wasRequeued } from "./requeue.ts";
import { hasCleanRecap, playbookDiedOfSignal, readStatus } from "./status-files.ts";
import { readPosition } from "./task-state.ts";
import type { Ending } from "./types.ts";

/** Only warnings and tracebacks follow the recap or a fatal error. */
const LAST_EVENTS = 200;

/** How a run ended, once its runner has gone. `byOperator` asks for the outcome on which the operator retries. */
export async function readEnding(host: Host, runDir: string, byOperator: boolean): Promise<Ending> {
  const status = readStatus(host, runDir);
  if (status.outcome === "unknown") return status;
  if (status.outcome === "successful" && (!byOperator || hasCleanRecap(host, runDir))) return status;

  const reader = startTimeSlices(host);
  const ending: Ending =
    "endedMs" in status
      ? { ...status, ...(await findCause(reader, runDir, status, byOperator)) }
      : { outcome: "interrupted", cause: "runner_killed", ...(await findInterruptedTask(reader, runDir)) };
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
    return failure ?? { cause, ...(await findInterruptedTask(reader, runDir, status.endedMs)) };
  }
  if (anyHostCounts(recap.failures)) return { outcome: "failed", ...(await findFailure(reader, runDir, isFailure)) };
  if (!byOperator) return (await findFailure(reader, runDir, ({ kind }) => kind === "unreachable")) ?? {};
  if (!anyHostCounts(recap.rescued)) return { outcome: "successful" };
  return { ...(await findFailure(reader, runDir, isFailure)), outcome: "failed", cause: "rescued" };
}

function anyHostCounts(countsByHost: unknown): boolean {
  return Object.values(countsByHost ?? {}).some((count) => count !== 0);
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
