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

/** Whether any host has a count under these headings. */
interface Recap {
  failed: boolean;
  rescued: boolean;
}

interface LastEvents {
  recap?: Recap;
  deadWorker?: boolean;
  lastStart: number | undefined;
}

/** For a run whose runner has gone. With `byOperator` the outcome is the operator's, which decides on a retry. */
export async function readEnding(host: Host, runDir: string, byOperator: boolean): Promise<Ending> {
  const status = readStatus(host, runDir);
  if (status.outcome === "unknown") return status;
  if (status.outcome === "successful" && (!byOperator || hasCleanRecap(host, runDir))) return status;

  const reader = startTimeSlices(host);
  const ending: Ending =
    "endedMs" in status
      ? { ...status, ...(await judge(reader, runDir, status, byOperator)) }
      : { outcome: "interrupted", cause: "runner_killed", ...(await findCutOff(reader, runDir)) };
  const forgiven = byOperator && ending.outcome !== "successful" && (await wasRequeued(reader, runDir));
  return forgiven ? { outcome: "successful", endedMs: ending.endedMs } : ending;
}

async function judge(
  reader: TimeSlices,
  runDir: string,
  status: Ending,
  byOperator: boolean,
): Promise<Partial<Ending>> {
  const { recap, deadWorker, lastStart } = await readLastEvents(reader, runDir);
  if (!recap && status.outcome === "successful") {
    const failure = await findFailure(reader, runDir, isFailure);
    return failure ? { ...failure, outcome: "failed", cause: "rescued" } : {};
  }
  if (!recap) {
    const killed = playbookDiedOfSignal(reader.host, runDir) ? "playbook_killed" : undefined;
    const cause = deadWorker ? "worker_killed" : killed;
    // A failure before the last task was rescued, or is not what ended the run.
    const failure = cause ? undefined : await findFailure(reader, runDir, isFailure, lastStart);
    return failure ?? { cause, ...(await findCutOff(reader, runDir, status.endedMs)) };
  }
  if (recap.failed) return { outcome: "failed", ...(await findFailure(reader, runDir, isFailure)) };
  if (!byOperator) return (await findFailure(reader, runDir, ({ kind }) => kind === "unreachable")) ?? {};
  if (!recap.rescued) return { outcome: "successful" };
  return { ...(await findFailure(reader, runDir, isFailure)), outcome: "failed", cause: "rescued" };
}

async function readLastEvents(reader: TimeSlices, runDir: string): Promise<LastEvents> {
  const { files, lastStart } = await listEvents(reader, runDir, { from: "newest", limit: LAST_EVENTS });
  const words: LastEvents = { lastStart };
  await visitFiles(reader, runDir, files, (event) => {
    if (event.kind === "stats") words.recap = recapOf(event);
    words.deadWorker ||= event.kind === "other" && event.stdout.includes("A worker was found in a dead state");
    return event.kind !== "other";
  });
  return words;
}

function recapOf({ data }: Event): Recap | undefined {
  const any = (counts: unknown): boolean => Object.values(counts ?? {}).some((count) => count !== 0);
  if (data.failures === undefined) return undefined;
  return { failed: any(data.failures), rescued: any(data.rescued) };
}

/** The task that was in flight. */
async function findCutOff(reader: TimeSlices, runDir: string, endedMs?: number): Promise<Failure> {
  const read = await readPosition(reader, runDir);
  const current = read && currentTask(read.position);
  if (!current || endedMs === undefined) return { task: current?.task };
  return {
    task: current.task,
    taskQuietMs: Math.max(0, endedMs - current.heardMs),
    taskTotalMs: Math.max(0, endedMs - current.startedMs),
  };
}
