const BOOT_WALL_MS = 1_700_000_000_123;

/** Time that passes only when a test says so. */
export class Clock {
  now = 100_000;
  wallOffsetMs = BOOT_WALL_MS;
  #timers = new Set();

  get wallMs() {
    return this.now + this.wallOffsetMs;
  }

  get worldHasPlans() {
    return [...this.#timers].some(({ owner }) => !owner);
  }

  /** `owner` lets a watchdog's timers go with it. */
  after(delayMs, callback, owner = undefined) {
    const timer = { at: this.now + delayMs, callback, owner };
    this.#timers.add(timer);
    return timer;
  }

  cancel(timer) {
    this.#timers.delete(timer);
  }

  /** Nothing of that owner's, or of anyone's, runs for this long. */
  postpone(delayMs, owner = undefined) {
    for (const timer of this.#timers) if (!owner || timer.owner === owner) timer.at += delayMs;
  }

  /** Runs what is due of the world alone, as it would while a scan is under way. */
  slip(ms) {
    const end = this.now + ms;
    while (this.#fireNext(end, true));
    this.now = end;
  }

  async run(ms) {
    const end = this.now + ms;
    await new Promise(process.nextTick);
    for (let timer = this.#fireNext(end); timer; timer = this.#fireNext(end)) {
      // Lets the promises that it resolved run on.
      if (timer.owner) await new Promise(process.nextTick);
    }
    this.now = Math.max(this.now, end);
  }

  #fireNext(end, worldOnly = false) {
    let next = null;
    for (const timer of this.#timers) {
      if (timer.at <= end && (!next || timer.at < next.at) && !(worldOnly && timer.owner)) next = timer;
    }
    if (!next) return undefined;
    this.#timers.delete(next);
    this.now = Math.max(this.now, next.at);
    next.callback();
    return next;
  }
}
