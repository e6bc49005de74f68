import { attempt, errorCode } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";
import { readDescriptors } from "../../linux/proc/descriptors.ts";
import { NEVER } from "../../model/scan.ts";

const RETRY_MS = 60_000;

/** Finds out what this kernel supports by probing the watchdog's own pipes. Node.js always has some, for signals. */
export class PipeProbe {
  private probedAt = NEVER;
  private refusal: string | undefined;
  private movesMtime = false;
  private readonly startedWallMs: number;

  constructor(private readonly host: Host) {
    this.startedWallMs = host.wallMs();
  }

  /** The errno with which a watch on a pipe is refused. */
  findRefusal(): string | undefined {
    this.probeIfDue();
    return this.refusal;
  }

  /** True once a write has been found to move a pipe's mtime. Linux 6.12 does that, and 7.2 does not. */
  writesMoveMtime(): boolean {
    this.probeIfDue();
    return this.movesMtime;
  }

  private probeIfDue(): void {
    const { host } = this;
    if (host.monotonicMs() - this.probedAt < RETRY_MS) return;
    const pipes = attempt(() => readDescriptors(host, host.self.pid, "pipe")) ?? [];
    const pathOf = (fd: string): string => `/proc/${host.self.pid}/fd/${fd}`;
    const [first] = pipes;
    if (first === undefined) return;
    this.probedAt = host.monotonicMs();
    // In a container the watchdog's log goes to a pipe, which is older than the watchdog.
    const logsToPipe = pipes.some(({ fd }) => fd === "1");
    const log = logsToPipe ? attempt(() => host.stat(pathOf("1"), { followLink: true })) : undefined;
    this.movesMtime ||= log !== undefined && log.mtimeMs > this.startedWallMs;
    try {
      host.watch(pathOf(first.fd), () => {}).close();
      this.refusal = undefined;
    } catch (error) {
      this.refusal = errorCode(error);
    }
  }
}
