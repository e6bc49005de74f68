import { isGone } from "../errors.ts";
import type { Host } from "../host.ts";
import { readDescriptors } from "../proc/descriptors.ts";
import { type Socket, SocketTables } from "../proc/sockets.ts";
import { isAlive, type Process } from "./process-table.ts";

/** A socket can change its state and keep its inode. */
const MAX_AGE_MS = 5000;
/** An operator opens its ports before it starts a run, and holds many descriptors. */
const MAX_LISTENERS_AGE_MS = 60_000;

/** Finds what processes are connected to. The kernel's tables are dear to read, so answers are kept for a while. */
export class Connections {
  private readonly known = new WeakMap<Process, { at: number; inodes: string; sockets: Socket[] }>();
  private readonly tables = new Map<string, { at: number; tables: SocketTables }>();
  private readonly listeners = new WeakMap<Process, { at: number; sockets: Socket[] }>();
  private scanAt = 0;

  constructor(private readonly host: Host) {}

  startScan(): void {
    this.scanAt = this.host.monotonicMs();
    for (const [namespace, { at }] of this.tables) if (this.scanAt - at >= MAX_AGE_MS) this.tables.delete(namespace);
  }

  /** Has the next look at these processes read the kernel's tables anew. */
  forget(processes: readonly Process[]): void {
    for (const process of processes) this.known.delete(process);
    this.tables.clear();
  }

  /** All but listeners, each once. */
  of(processes: readonly Process[]): Socket[] {
    const sockets = processes.filter(isAlive).flatMap((process) => this.socketsOf(process));
    const connections = sockets.filter(({ state }) => state !== "listening");
    return [...new Map(connections.map((socket) => [socket.inode, socket])).values()];
  }

  listenersOf(process: Process): Socket[] {
    const known = this.listeners.get(process);
    if (known && this.scanAt - known.at < MAX_LISTENERS_AGE_MS) return known.sockets;
    const sockets = this.socketsOf(process).filter(({ state }) => state === "listening");
    this.listeners.set(process, { at: this.scanAt, sockets });
    return sockets;
  }

  private socketsOf(process: Process): Socket[] {
    try {
      const inodes = readDescriptors(this.host, process.pid, "socket").map(({ inode }) => inode);
      if (inodes.length === 0) return [];
      const last = this.known.get(process);
      const known = last?.inodes === inodes.join() ? last : undefined;
      if (known && this.scanAt - known.at < MAX_AGE_MS) return known.sockets;
      const { at, tables } = this.tablesOf(process, known !== undefined);
      const sockets = tables.find(process.pid, inodes);
      this.known.set(process, { at, inodes: inodes.join(), sockets });
      return sockets;
    } catch (error) {
      if (isGone(error) && !this.host.exists(`/proc/${process.pid}/fd/0`)) return [];
      throw error;
    }
  }

  /** Only this scan's tables are sure to hold a socket that we have not seen before. */
  private tablesOf({ pid }: Process, mayBeOld: boolean): { at: number; tables: SocketTables } {
    const namespace = this.host.readLink(`/proc/${pid}/ns/net`);
    const kept = this.tables.get(namespace);
    if (kept && (mayBeOld || kept.at === this.scanAt)) return kept;
    const fresh = { at: this.scanAt, tables: new SocketTables(this.host) };
    this.tables.set(namespace, fresh);
    return fresh;
  }
}
