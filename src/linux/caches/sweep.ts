/** Every process is read again within this time. */
const SWEEP_MS = 300_000;
/** The sweep reads in batches, since the first read after a sleep costs as much as ten more. */
const BATCH_EVERY_MS = 30_000;
const MIN_BATCH_SIZE = 30;

/** Cycles through all known pids, to notice changes that create no new process, such as a late exec or an exit. */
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
    const batchSize = Math.min(size, Math.max(MIN_BATCH_SIZE, Math.ceil((size * this.sinceBatchMs) / SWEEP_MS)));
    this.sinceBatchMs = 0;
    while (batch.length < batchSize) {
      const next = this.pids.next();
      if (next.done) this.pids = this.known.keys();
      else batch.push(next.value);
    }
    return batch;
  }
}
