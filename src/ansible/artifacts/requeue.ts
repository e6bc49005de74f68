import type { TimeSlices } from "../../linux/time-slices.ts";
import type { Event } from "./event.ts";
import { visitEvents } from "./event-files.ts";

const REQUEUE_ACTIONS: unknown[] = ["requeue_after", "operator_sdk.util.requeue_after"];

/** At the result of `requeue_after` the operator stops listening, and reports no error whatever came before. */
export async function wasRequeued(reader: TimeSlices, runDir: string): Promise<boolean> {
  const isRequeueTask = (event: Event): boolean => REQUEUE_ACTIONS.includes(event.data.task_action);
  const { found: start } = await visitEvents(reader, runDir, { from: "oldest", startsOnly: true }, isRequeueTask);
  if (!start) return false;
  // The first such task may have been skipped, and another may follow.
  const isRequeueResult = (event: Event): boolean => event.kind === "ok" && isRequeueTask(event);
  const { found } = await visitEvents(reader, runDir, { from: "oldest", after: start.counter }, isRequeueResult);
  return found !== undefined;
}
