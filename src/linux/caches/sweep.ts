/** Every process is read again within this time, whatever else is known of it. */
const SWEEP_MS = 300_000;
/** In batches, since the first read after a sleep costs as much as ten more. */
const BATCH_EVERY_MS = 30_000;
const MIN_BATCH = 30;

/** Goes round all known pids, to catch what happens without a new one: a late exec, an exit. */
export class Sweep {
  private pids: Iterator<number>;
  private sinceBatchMs = 0;

  constructor(private readonly known: ReadonlyMap<number, unknown>) {
    this.pids = known.keys();
  }

  isDue(elapsedMs: number): boolean {
    return this.sinceBatchMs + elapsedMs >= BATCH_EVERY_MS;
  }

  next(elapsedMs: number): number[] {
    const batch: number[] = [];
    this.sinceBatchMs += elapsedMs;
    if (!this.isDue(0)) return batch;
    const { size } = this.known;
    const share = Math.min(size, Math.max(MIN_BATCH, Math.ceil((size * this.sinceBatchMs) / SWEEP_MS)));
    this.sinceBatchMs = 0;
    while (batch.length < share) {
      const next = this.pids.next();
      if (next.done) this.pids = this.known.keys();
      else batch.push(next.value);
    }
    return batch;
  }
}
