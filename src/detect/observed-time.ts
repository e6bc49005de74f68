/** A scan may be this late, or half its delay if that is more, and still count in full. */
const TOLERANCE_MS = 500;
/** What a late scan counts for, so that a starved watchdog still gets there in the end. */
const LATE_CREDIT_MS = 100;

/** How much of the time since the last scan was observed. A gap (frozen pod, starved CPU) is not evidence. */
export function observedMs(elapsedMs: number, plannedMs: number): number {
  const onTime = elapsedMs <= plannedMs + Math.max(TOLERANCE_MS, plannedMs / 2);
  return onTime ? elapsedMs : Math.min(plannedMs, LATE_CREDIT_MS);
}
