import type { Proc } from "../../ansible/processes/command-line.ts";
import { isAlive } from "../../linux/caches/process-table.ts";
import { attempt, errnoError } from "../../linux/errors.ts";
import type { Files } from "../../linux/host.ts";
import { readActivity } from "../../linux/proc/activity.ts";
import { isFutex, readWchan } from "../../linux/proc/process.ts";
import type { Socket } from "../../linux/proc/sockets.ts";
import type { Family } from "../sample.ts";

/** `members` are a module and all its descendants, parents first. */
export function readFamily(host: Files, members: readonly Proc[], connections: Socket[]): Family {
  if (members.some(({ stale }) => stale)) throw errnoError("ESTALE", "a descendant could not be read");
  const descendants = members.slice(1).filter((member) => isAlive(member) && !isResourceTracker(member));
  const pids = members.map(({ pid }) => pid);
  const activity = readActivity(host, pids);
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

/** Python's multiprocessing starts the resource tracker, which does no work and exits after the module. */
function isResourceTracker({ command }: Proc): boolean {
  return command?.kind === "helper" && command.type === "resource_tracker";
}
