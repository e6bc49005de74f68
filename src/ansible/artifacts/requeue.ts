import type { TimeSlices } from "../../linux/time-slices.ts";
import type { Event } from "./event.ts";
import { visitEvents } from "./event-files.ts";

const ACTIONS: unknown[] = ["requeue_after", "operator_sdk.util.requeue_after"];

/** At the result of `requeue_after` the operator stops listening, and reports no error whatever came before. */
export async function wasRequeued(reader: TimeSlices, runDir: string): Promise<boolean> {
  const asks = (event: Event): boolean => ACTIONS.includes(event.data.task_action);
  let start: number | undefined;
  await visitEvents(reader, runDir, { from: "oldest", startsOnly: true }, (event) => {
    if (asks(event)) start = event.counter;
    return start !== undefined;
  });
  if (start === undefined) return false;
  // It may have been skipped, and another may follow.
  const answers = (event: Event): boolean => event.kind === "ok" && asks(event);
  return (await visitEvents(reader, runDir, { from: "oldest", after: start }, answers)) === "stopped";
}
