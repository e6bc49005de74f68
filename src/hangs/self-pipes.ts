import { NEVER, type Scan } from "../core/scan.ts";
import { isLocal, type Socket } from "../proc/sockets.ts";

/** The far ends of a module's local sockets, as far as they are known. A socket keeps its own for life. */
export interface FarEnds {
  answeredAt: number;
  byInode: ReadonlyMap<string, string>;
}

export const NO_FAR_ENDS: FarEnds = { answeredAt: NEVER, byInode: new Map() };

export function stepFarEnds(before: FarEnds, connections: readonly Socket[], { answers, now }: Scan): FarEnds {
  const local = connections.filter(isLocal);
  if (!answers.farEnds || local.length === 0) return before;
  const byInode = new Map<string, string>();
  for (const { inode } of local) {
    const farEnd = answers.farEnds.get(inode) ?? before.byInode.get(inode);
    if (farEnd !== undefined) byInode.set(inode, farEnd);
  }
  return { answeredAt: now, byInode };
}

export function lacksFarEnds({ byInode }: FarEnds, connections: readonly Socket[]): boolean {
  return connections.some((socket) => isLocal(socket) && !byInode.has(socket.inode));
}

/** An event loop wakes itself through a pair of local sockets. Only one whose both ends are known to be here is left out. */
export function withoutSelfPipes(connections: readonly Socket[], { byInode }: FarEnds): Socket[] {
  const inodes = new Set<string | undefined>(connections.map(({ inode }) => inode));
  return connections.filter(({ inode }) => !inodes.has(byInode.get(inode)));
}
