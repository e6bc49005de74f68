import { readInodes } from "./fds.ts";
import { listPids, readIo, readThreadStatus, type ThreadStatus } from "./process.ts";
import { isZombie, readStat } from "./stat.ts";

/** Every sign of life in a group of processes, at one moment. */
export interface Activity {
  /** Changes when a process comes or goes. */
  members: string;
  io: number;
  cpuMs: number;
  threads: Map<number, ThreadStatus>;
  hasSocket: boolean;
}

export function readActivity(pids: readonly number[]): Activity {
  const activity: Activity = { members: "", io: 0, cpuMs: 0, threads: new Map(), hasSocket: false };
  for (const pid of pids) {
    const stat = readStat(pid);
    if (isZombie(stat)) continue;
    activity.members += `${pid}@${stat.startMs} `;
    activity.cpuMs += stat.cpuMs + stat.childCpuMs;
    activity.io += readIo(pid).total;
    activity.hasSocket ||= readInodes(pid, "socket").length > 0;
    for (const tid of listPids(`/proc/${pid}/task`)) {
      activity.threads.set(tid, readThreadStatus(pid, tid));
    }
  }
  return activity;
}
