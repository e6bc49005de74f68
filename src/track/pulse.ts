import type { Proc } from "../ansible/command.ts";
import { cpuExcess, usesCpu } from "../detect/idle.ts";
import { type Io, isFutex, readIo, readThreadStatus, readWchan, type ThreadStatus } from "../proc/process.ts";
import type { Moment } from "./moment.ts";

/** A module's cheap signs of life, taken at every scan. */
export class Pulse {
  wchan = "";
  onFutex = false;
  io: Io | undefined;
  /** The last scans by which its main thread had run, and by which it had written. */
  ranScan = 0;
  wroteScan = 0;
  /** Its main thread wakes and sleeps again without doing I/O, so that a wake-up says nothing. */
  polls = false;
  /** When it last did I/O or used CPU. */
  busyAt = Number.NEGATIVE_INFINITY;
  private main: ThreadStatus | undefined;
  private cpuMs: number | undefined;
  private cpuExcessMs = 0;

  take(process: Proc, moment: Moment): void {
    const { pid, stat } = process;
    const wasOnFutex = this.onFutex;
    this.onFutex = false;
    // First, as it is all that we may read of another user's module.
    const main = readThreadStatus(pid, pid);
    const ran = main.state === "R" || (this.main !== undefined && this.main.sleeps !== main.sleeps);
    if (ran) this.ranScan = moment.scan;
    this.main = main;

    const io = readIo(pid);
    const didIo = this.io !== undefined && this.io.total !== io.total;
    if (this.io !== undefined && this.io.writtenBytes !== io.writtenBytes) {
      this.wroteScan = moment.scan;
      this.polls = false;
    }
    this.io = io;
    this.cpuExcessMs = cpuExcess(this.cpuExcessMs, stat.cpuMs - (this.cpuMs ?? stat.cpuMs), moment.sinceLastMs);
    this.cpuMs = stat.cpuMs;
    if (didIo || usesCpu(this.cpuExcessMs)) this.busyAt = moment.now;

    this.wchan = readWchan(pid);
    this.onFutex = main.state === "S" && isFutex(this.wchan);
    if (ran && !didIo && wasOnFutex && this.onFutex) this.polls = true;
  }
}
