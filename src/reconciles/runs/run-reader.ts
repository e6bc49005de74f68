import { readLastEventMs } from "../../ansible/artifacts/directory.ts";
import type { Proc } from "../../ansible/processes/command-line.ts";
import { hasKind, isRunner } from "../../ansible/processes/roles.ts";
import type { RunTree } from "../../ansible/processes/run-trees.ts";
import type { MemoryMeter } from "../../linux/caches/memory-meter.ts";
import { isAlive } from "../../linux/caches/process-table.ts";
import type { Host } from "../../linux/host.ts";
import type { RunSample } from "./sample.ts";

/** Turns a run's process tree into a sample. Only the time of the last event needs a read from the host. */
export class RunReader {
  private readonly lastMembers = new WeakMap<RunTree, readonly Proc[]>();

  constructor(
    private readonly host: Host,
    private readonly memory: MemoryMeter,
  ) {}

  read(
    tree: RunTree,
    before: RunSample | undefined,
    operatorId: string | undefined,
    { wallMs, bootWallMs }: { wallMs: number; bootWallMs: number },
  ): RunSample {
    const { root, members, artifacts } = tree;
    const last = this.lastMembers.get(tree) ?? [];
    const lostProcess = !last.every(holdsMemory);
    const alive = members.filter(holdsMemory);
    this.lastMembers.set(tree, alive);
    const eventMs = artifacts && readLastEventMs(this.host, artifacts);
    let workerStartMs = before?.workerStartMs ?? root.stat.startMs;
    let processSignature = "";
    for (const { pid, stat, command } of members) {
      const isAnsible = command?.kind === "playbook";
      // A job's worker may have waited for long before its job came.
      if (stat.ppid === root.pid && hasKind(root, "job_runner")) workerStartMs = Math.max(workerStartMs, stat.startMs);
      if (eventMs !== undefined) {
        // A worker's fork or a nested playbook is no progress, since each attempt of a retry starts new ones.
        const isPlaybookOrWorker = pid === tree.playbook?.pid || stat.ppid === tree.playbook?.pid;
        if (isAnsible && isPlaybookOrWorker) workerStartMs = Math.max(workerStartMs, stat.startMs);
      } else if (isAnsible || command?.kind === "module_file") {
        // With no events, only a new module shows a loop's next item.
        // Workers that start and exit between two scans show as the CPU time of reaped children.
        workerStartMs = Math.max(workerStartMs, stat.startMs);
        processSignature += isAnsible ? `${pid}:${stat.childCpuMs},` : `${pid},`;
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
      startedWallMs: before?.startedWallMs ?? Math.min(wallMs, bootWallMs + root.stat.startMs),
      eventMs,
      workerStartMs,
      workerStartWallMs: bootWallMs + workerStartMs,
      processSignature,
      membersChanged: lostProcess || last.length !== alive.length,
      lostProcess,
      cpuMs: members.reduce((sum, { stat }) => sum + stat.cpuMs + stat.childCpuMs, 0),
      // A killed run is logged with the memory that it had, not with what was left as it died.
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
