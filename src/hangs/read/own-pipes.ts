import { attempt, errorCode } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";
import { readDescriptors } from "../../linux/proc/descriptors.ts";
import { NEVER } from "../../model/scan.ts";

const RETRY_MS = 60_000;

/** Learns what this node allows from trials on the watchdog's own pipes. Node always has some, for signals. */
export class OwnPipes {
  private triedAt = NEVER;
  private refusal: string | undefined;
  private stampsWrites = false;
  private readonly startedWallMs: number;

  constructor(private readonly host: Host) {
    this.startedWallMs = host.wallMs();
  }

  /** The errno with which a watch on a pipe is refused. */
  findRefusal(): string | undefined {
    this.tryIfDue();
    return this.refusal;
  }

  /** True once a write has been found to move a pipe's mtime. Linux 6.12 does that, and 7.2 does not. */
  kernelStampsWrites(): boolean {
    this.tryIfDue();
    return this.stampsWrites;
  }

  private tryIfDue(): void {
    const { host } = this;
    if (host.monotonicMs() - this.triedAt < RETRY_MS) return;
    const pipes = attempt(() => readDescriptors(host, host.self.pid, "pipe")) ?? [];
    const pathOf = (fd: string): string => `/proc/${host.self.pid}/fd/${fd}`;
    const [first] = pipes;
    if (first === undefined) return;
    this.triedAt = host.monotonicMs();
    // In a container the watchdog's log goes to a pipe, which is older than the watchdog.
    const log = pipes.some(({ fd }) => fd === "1")
      ? attempt(() => host.stat(pathOf("1"), { followLink: true }))
      : undefined;
    this.stampsWrites ||= log !== undefined && log.mtimeMs > this.startedWallMs;
    try {
      host.watch(pathOf(first.fd), () => {}).close();
      this.refusal = undefined;
    } catch (error) {
      this.refusal = errorCode(error);
    }
  }
}
