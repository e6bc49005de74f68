import { readEventMs } from "../../ansible/artifacts/directory.ts";
import type { Proc } from "../../ansible/processes/command-line.ts";
import { isRunner } from "../../ansible/processes/roles.ts";
import type { RunTree } from "../../ansible/processes/run-trees.ts";
import type { MemoryMeter } from "../../linux/caches/memory-meter.ts";
import { isAlive } from "../../linux/caches/process-table.ts";
import type { Host } from "../../linux/host.ts";
import type { RunSample } from "./sample.ts";

export interface Times {
  wallMs: number;
  bootWallMs: number;
}

/** Turns a run's tree into plain data. It reads one file; the rest is in the process table. */
export class RunReader {
  private readonly lastMembers = new WeakMap<RunTree, readonly Proc[]>();

  constructor(
    private readonly host: Host,
    private readonly memory: MemoryMeter,
  ) {}

  read(tree: RunTree, before: RunSample | undefined, operatorId: string | undefined, times: Times): RunSample {
    const { root, members, artifacts } = tree;
    const last = this.lastMembers.get(tree) ?? [];
    const lostProcess = !last.every(holdsMemory);
    const alive = members.filter(holdsMemory);
    this.lastMembers.set(tree, alive);
    const eventMs = artifacts && readEventMs(this.host, artifacts);
    let cpuMs = 0;
    let workerStartMs = before?.workerStartMs ?? root.stat.startMs;
    let signature = "";
    for (const { pid, stat, command } of members) {
      cpuMs += stat.cpuMs + stat.childCpuMs;
      const isAnsible = command?.kind === "playbook";
      if (eventMs !== undefined) {
        // Not a worker's fork, or a playbook that a task runs: each attempt of a retry has those.
        const isOwn = pid === tree.playbook?.pid || stat.ppid === tree.playbook?.pid;
        if (isAnsible && isOwn) workerStartMs = Math.max(workerStartMs, stat.startMs);
      } else if (isAnsible || command?.kind === "module_file") {
        // With no events, a module is all that shows a loop's next item. Workers that fit between two scans show as reaped CPU time.
        workerStartMs = Math.max(workerStartMs, stat.startMs);
        signature += isAnsible ? `${pid}:${stat.childCpuMs},` : `${pid},`;
      }
    }
    const isDying = hasLostMemory(root) || (tree.playbook !== undefined && hasLostMemory(tree.playbook));
    const hasOwnRunner = isRunner(root) && isAlive(root);
    return {
      id: root.id,
      pid: isAlive(root) ? root.pid : (tree.playbook ?? root).pid,
      resource: tree.resource,
      job: tree.job,
      operatorId,
      runner: hasOwnRunner ? "alive" : tree.hasRunner ? "lost" : "none",
      startedWallMs: before?.startedWallMs ?? Math.min(times.wallMs, times.bootWallMs + root.stat.startMs),
      eventMs,
      workerStartMs,
      workerStartWallMs: times.bootWallMs + workerStartMs,
      signature,
      membersChanged: lostProcess || last.length !== alive.length,
      lostProcess,
      cpuMs,
      // The record of a run that was cut off gives what it had, not what was left as it died.
      memoryBytes: before && isDying ? before.memoryBytes : this.memory.bytes(alive),
      wait: undefined,
    };
  }
}

/** A killed process gives up its memory some time before it is gone. */
function holdsMemory(process: Proc): boolean {
  return !process.gone && process.stat.residentBytes > 0;
}

function hasLostMemory(process: Proc): boolean {
  return process.stat.residentBytes === 0 && isAlive(process);
}
