import type { Proc } from "../../ansible/processes/command-line.ts";
import { isPoolHelper } from "../../ansible/processes/roles.ts";
import { isAlive } from "../../linux/caches/process-table.ts";
import { attempt, errnoError, unlessGone } from "../../linux/errors.ts";
import type { Files } from "../../linux/host.ts";
import { readActivity } from "../../linux/proc/activity.ts";
import { isFutex, readChildren, readWchan } from "../../linux/proc/process.ts";
import type { Socket } from "../../linux/proc/sockets.ts";
import type { Family } from "../sample.ts";

/** `members` are a module and all its descendants, parents first. `unread` are the pids whose read failed. */
export function readFamily(
  host: Files,
  members: readonly Proc[],
  connections: Socket[],
  unread: ReadonlySet<number>,
): Family {
  if (members.some(({ stale }) => stale)) throw errnoError("ESTALE", "a descendant could not be read");
  const descendants = members.slice(1).filter((member) => isAlive(member) && !isPoolHelper(member));
  const pids = members.map(({ pid }) => pid);
  const activity = readActivity(host, pids);
  // A child whose very first read failed is not among the members.
  const hasUnreadChild = (tid: number): boolean =>
    unlessGone(() => readChildren(host, tid))?.some((child) => unread.has(child)) === true;
  if (unread.size > 0 && [...activity.threads.keys()].some(hasUnreadChild))
    throw errnoError("ESTALE", "a descendant could not be read");
  const isOnLock = (tid: number): boolean => isFutex(attempt(() => readWchan(host, tid)) ?? "");
  return {
    activity,
    forks: descendants.filter(({ stat }) => stat.forked).map(({ pid, stat }) => ({ pid, startMs: stat.startMs })),
    hasChildProgram: descendants.some(({ stat }) => !stat.forked),
    hasChild: members.length > 1,
    connections,
    mayWaitOnConnection: connections.length > 0 && ![...activity.threads.keys()].every(isOnLock),
  };
}
