import type { Proc } from "../ansible/command.ts";
import { isGone } from "../host/errors.ts";
import type { Host } from "../host/host.ts";
import { readDescriptors } from "../proc/fds.ts";
import { type Socket, SocketTables } from "../proc/sockets.ts";
import { isAlive } from "../proc/table.ts";

/** A socket can change its state and keep its inode. */
const MAX_AGE_MS = 5000;

/** Finds what processes are connected to. The kernel's tables are dear to read, so answers are kept for a while. */
export class Connections {
  private readonly known = new WeakMap<Proc, { at: number; inodes: string; sockets: Socket[] }>();
  private readonly tables = new Map<string, SocketTables>();

  constructor(private readonly host: Host) {}

  startScan(): void {
    this.tables.clear();
  }

  /** All but listeners, each once. */
  of(processes: readonly Proc[]): Socket[] {
    const sockets = processes.filter(isAlive).flatMap((process) => this.socketsOf(process));
    const connections = sockets.filter(({ state }) => state !== "listening");
    return [...new Map(connections.map((socket) => [socket.inode, socket])).values()];
  }

  listenersOf(process: Proc): Socket[] {
    return this.socketsOf(process).filter(({ state }) => state === "listening");
  }

  private socketsOf(process: Proc): Socket[] {
    try {
      const inodes = readDescriptors(this.host, process.pid, "socket").map(({ inode }) => inode);
      if (inodes.length === 0) return [];
      const [known, at] = [this.known.get(process), this.host.monotonicMs()];
      if (known?.inodes === inodes.join() && at - known.at < MAX_AGE_MS) return known.sockets;
      const namespace = this.host.readLink(`/proc/${process.pid}/ns/net`);
      const tables = this.tables.get(namespace) ?? new SocketTables(this.host);
      this.tables.set(namespace, tables);
      const sockets = tables.find(process.pid, inodes);
      this.known.set(process, { at, inodes: inodes.join(), sockets });
      return sockets;
    } catch (error) {
      if (isGone(error) && !this.host.exists(`/proc/${process.pid}/fd/0`)) return [];
      throw error;
    }
  }
}
