/** A scan may be this late, or half its delay if that is more, and still count in full. */
const TOLERANCE_MS = 500;
/** What an unexplained gap counts for, so that a watchdog on a kernel that explains nothing gets there in the end. */
const LATE_CREDIT_MS = 100;

/**
 * How much of the time since the last scan was observed. A frozen pod is no evidence, as its modules could not work.
 * `starvedMs` is the time that we spent running or waiting for a CPU, during which they could.
 */
export function observedMs(elapsedMs: number, plannedMs: number, starvedMs: number): number {
  const onTime = elapsedMs <= plannedMs + starvedMs + Math.max(TOLERANCE_MS, plannedMs / 2);
  return onTime ? elapsedMs : starvedMs + Math.min(plannedMs, LATE_CREDIT_MS);
}
