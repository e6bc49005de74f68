import { isUnixSocket, type Socket } from "../linux/proc/sockets.ts";
import { NEVER, type Scan } from "../model/scan.ts";

/** The known peers of a module's local sockets. A socket's peer never changes. */
export interface SocketPeers {
  answeredAt: number;
  byInode: ReadonlyMap<string, string>;
}

export const NO_SOCKET_PEERS: SocketPeers = { answeredAt: NEVER, byInode: new Map() };

export function stepSocketPeers(
  before: SocketPeers,
  connections: readonly Socket[],
  { answers, now }: Scan,
): SocketPeers {
  const local = connections.filter(isUnixSocket);
  if (!answers.socketPeers || local.length === 0) return before;
  const { socketPeers } = answers;
  // ss was started before the module had these sockets.
  if (!local.every(({ inode }) => socketPeers.has(inode))) return before;
  const byInode = new Map<string, string>();
  for (const { inode } of local) {
    const peerInode = socketPeers.get(inode) ?? before.byInode.get(inode);
    if (peerInode !== undefined) byInode.set(inode, peerInode);
  }
  return { answeredAt: now, byInode };
}

export function lacksSocketPeers({ byInode }: SocketPeers, connections: readonly Socket[]): boolean {
  return connections.some((socket) => isUnixSocket(socket) && !byInode.has(socket.inode));
}

/** Leaves out socket pairs with both ends known to be in the module, through which an event loop wakes itself. */
export function withoutSelfPipes(connections: readonly Socket[], { byInode }: SocketPeers): Socket[] {
  const inodes = new Set<string | undefined>(connections.map(({ inode }) => inode));
  return connections.filter(({ inode }) => !inodes.has(byInode.get(inode)));
}
