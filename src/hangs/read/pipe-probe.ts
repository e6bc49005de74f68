import { attempt } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";
import { readPipe } from "../../linux/proc/descriptors.ts";
import { NEVER } from "../../model/scan.ts";

const RETRY_MS = 60_000;

/** Finds out whether this kernel moves a pipe's mtime at a write. Linux 6.12 does that, and 7.2 does not. */
export class PipeProbe {
  private probedAt = NEVER;
  private movesMtime = false;
  private readonly startedWallMs: number;

  constructor(private readonly host: Host) {
    this.startedWallMs = host.wallMs();
  }

  writesMoveMtime(): boolean {
    const { host } = this;
    if (this.movesMtime || host.monotonicMs() - this.probedAt < RETRY_MS) return this.movesMtime;
    this.probedAt = host.monotonicMs();
    // In a container the watchdog's log goes to a pipe, which is older than the watchdog.
    const path = `/proc/${host.self.pid}/fd/1`;
    const log = attempt(() => readPipe(host, host.self.pid, 1) && host.stat(path, { followLink: true }));
    this.movesMtime = !!log && log.mtimeMs > this.startedWallMs;
    return this.movesMtime;
  }
}
