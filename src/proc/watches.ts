import { attempt } from "../host/errors.ts";
import type { Host, Watch, WatchEvent } from "../host/host.ts";

const DEFAULT_QUEUE_LENGTH = 16_384;

type Listener = (events: WatchEvent[]) => void;

/** The process's inotify watches. They share one queue, which Node empties in one go: a batch. */
export class Watches {
  /** How often the queue may have overflowed, and so lost events. */
  overflows = 0;
  private batch = new Map<Listener, WatchEvent[]>();
  private queueLength: number | undefined;

  constructor(
    private readonly host: Host,
    private readonly onError: (error: unknown) => void,
  ) {}

  /** Calls the listener once per batch, with all of its events in that batch. Throws if the watch is refused. */
  add(path: string, listener: Listener): Watch {
    return this.host.watch(path, (event) => {
      if (this.batch.size === 0) {
        this.host
          .sleep(0)
          .then(() => this.deliver())
          .catch(this.onError);
      }
      const events = this.batch.get(listener);
      if (events) events.push(event);
      else this.batch.set(listener, [event]);
    });
  }

  private deliver(): void {
    const { batch } = this;
    this.batch = new Map();
    this.queueLength ??=
      Number(attempt(() => this.host.readShort("/proc/sys/fs/inotify/max_queued_events"))) || DEFAULT_QUEUE_LENGTH;
    let count = 0;
    for (const events of batch.values()) count += events.length;
    // Node hides the kernel's overflow event, and the events of closed watches. So half a queue counts as a full one.
    if (count >= this.queueLength / 2) this.overflows++;
    for (const [listener, events] of batch) listener(events);
  }
}
