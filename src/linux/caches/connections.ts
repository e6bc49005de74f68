import { isGone } from "../errors.ts";
import type { Host } from "../host.ts";
import { readDescriptors } from "../proc/descriptors.ts";
import { readSockets, type Socket } from "../proc/sockets.ts";
import { isAlive, type Process } from "./process-table.ts";

/** A socket can change its state and keep its inode. */
const MAX_AGE_MS = 5000;
/** An operator opens its ports before its first run, and has many descriptors to read. */
const MAX_LISTENERS_AGE_MS = 60_000;

/** Finds what processes are connected to. The kernel's socket tables are expensive to read, so results are cached. */
export class Connections {
  private readonly byProcess = new WeakMap<Process, { at: number; inodes: string; sockets: Socket[] }>();
  private readonly listeners = new WeakMap<Process, { at: number; sockets: Socket[] }>();
  private scanAt = 0;

  constructor(private readonly host: Host) {}

  startScan(): void {
    this.scanAt = this.host.monotonicMs();
  }

  /** Makes the next lookup for these processes read the kernel's socket tables again. */
  forget(processes: readonly Process[]): void {
    for (const process of processes) this.byProcess.delete(process);
  }

  /** The sockets of these processes, without listeners or duplicates. */
  of(processes: readonly Process[]): Socket[] {
    const sockets = processes.filter(isAlive).flatMap((process) => this.socketsOf(process));
    const connections = sockets.filter(({ state }) => state !== "listening");
    return [...new Map(connections.map((socket) => [socket.inode, socket])).values()];
  }

  listenersOf(process: Process): Socket[] {
    const cached = this.listeners.get(process);
    if (cached && this.scanAt - cached.at < MAX_LISTENERS_AGE_MS) return cached.sockets;
    const sockets = this.socketsOf(process).filter(({ state }) => state === "listening");
    this.listeners.set(process, { at: this.scanAt, sockets });
    return sockets;
  }

  private socketsOf(process: Process): Socket[] {
    try {
      const inodes = readDescriptors(this.host, process.pid, "socket").map(({ inode }) => inode);
      if (inodes.length === 0) return [];
      const cached = this.byProcess.get(process);
      const hasSameInodes = cached?.inodes === inodes.join();
      if (hasSameInodes && this.scanAt - cached.at < MAX_AGE_MS) return cached.sockets;
      const found = readSockets(this.host, process.pid, inodes);
      const sockets = inodes.flatMap((inode) => found.get(inode) ?? []);
      this.byProcess.set(process, { at: this.scanAt, inodes: inodes.join(), sockets });
      return sockets;
    } catch (error) {
      if (isGone(error) && !this.host.exists(`/proc/${process.pid}/fd/0`)) return [];
      throw error;
    }
  }
}
