import { attempt } from "./errors.ts";
import type { Host, Watch, WatchEvent } from "./host.ts";

const DEFAULT_QUEUE_LENGTH = 16_384;
/** A burst is measured only after this many events, which keeps the usual event cheap. */
const EVENTS_BEFORE_MEASURING = 100;

/** The watchdog's inotify watches. All share one kernel queue, which Node empties in one burst. */
export class Inotify {
  /** How often the queue may have overflowed, and so lost events. */
  overflows = 0;
  private readonly queueLength: number;
  private events = 0;
  private isMeasuring = false;
  private readonly retired = new Set<Watch>();

  constructor(private readonly host: Host) {
    const length = attempt(() => host.readShort("/proc/sys/fs/inotify/max_queued_events"));
    this.queueLength = Number(length) || DEFAULT_QUEUE_LENGTH;
  }

  /** Throws if the watch is refused. */
  add(path: string, listener: (event: WatchEvent) => void): Watch {
    return this.host.watch(path, (event) => {
      const mayBeBurst = ++this.events >= Math.min(EVENTS_BEFORE_MEASURING, this.queueLength / 4);
      if (mayBeBurst && !this.isMeasuring) void this.measureBurst();
      listener(event);
      // Node reads until the queue is empty, so a flood could keep it from scanning. The count is no longer needed.
      if (this.mayHaveOverflowed()) this.closePending();
    });
  }

  /** Marks a watch to be closed later. Closing it now would leave its queued events out of a burst's count. */
  closeLater(watch: Watch | undefined): void {
    if (watch) this.retired.add(watch);
  }

  /** Closes the marked watches once Node has read the events that are queued now. */
  async closeAfterNextRead(): Promise<void> {
    if (this.retired.size === 0) return;
    await this.host.sleep(0);
    this.closePending();
  }

  private closePending(): void {
    for (const watch of this.retired) watch.close();
    this.retired.clear();
  }

  /** Node hides the kernel's overflow event, so a burst of half the queue's length counts as an overflow. */
  private mayHaveOverflowed(): boolean {
    return this.events >= this.queueLength / 2;
  }

  private async measureBurst(): Promise<void> {
    Object.assign(this, { events: 0, isMeasuring: true });
    await this.host.sleep(0);
    if (this.mayHaveOverflowed()) this.overflows++;
    Object.assign(this, { events: 0, isMeasuring: false });
    this.closePending();
  }
}
