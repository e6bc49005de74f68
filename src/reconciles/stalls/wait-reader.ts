import type { Proc, Table } from "../../ansible/processes/command-line.ts";
import { type ProcessIndex, toProgram } from "../../ansible/processes/process-index.ts";
import { hasKind, isPoolHelper, isWorker } from "../../ansible/processes/roles.ts";
import type { RunTree } from "../../ansible/processes/run-trees.ts";
import { readSshHost } from "../../ansible/processes/ssh-host.ts";
import type { Connections } from "../../linux/caches/connections.ts";
import { isAlive } from "../../linux/caches/process-table.ts";
import { attempt } from "../../linux/errors.ts";
import type { Files } from "../../linux/host.ts";
import { readActivity } from "../../linux/proc/activity.ts";
import { isFutex, readWchan } from "../../linux/proc/process.ts";
import { isUnixSocket, type Socket } from "../../linux/proc/sockets.ts";
import { onlySleeps, readsTerminal } from "../../linux/proc/waits.ts";
import type { MainProcess, NamedProcess, WaitingProcess, WaitSample, Worker } from "../runs/sample.ts";
import { PipeHolders } from "./pipe-holders.ts";

const UNREADABLE: WaitSample = {
  unreadable: true,
  modules: [],
  workers: [],
  mainProcess: undefined,
  pipeHolder: undefined,
  terminalReader: undefined,
  apiProxy: undefined,
};

/** Undefined for a process that is not a module. After an exec, a module's id differs from that of its process. */
type ModuleIdOf = (process: Proc) => string | undefined;

/** Reads the facts from which `explainWait` works out what a run waits for. */
export class WaitReader {
  private readonly pipes: PipeHolders;
  private readonly table: Table;

  constructor(
    private readonly host: Files,
    private readonly processIndex: ProcessIndex,
    private readonly connections: Connections,
  ) {
    this.table = processIndex.table;
    this.pipes = new PipeHolders(host, this.table);
  }

  read(tree: RunTree, moduleIdOf: ModuleIdOf, operator: Proc | undefined): WaitSample {
    if (tree.members.some((member) => member.stale)) return UNREADABLE;
    return attempt(() => this.readOrThrow(tree, moduleIdOf, operator)) ?? UNREADABLE;
  }

  private readOrThrow(tree: RunTree, moduleIdOf: ModuleIdOf, operator: Proc | undefined): WaitSample {
    const { table } = this;
    const alive = tree.members.filter(isAlive);
    const modulesOf = (process: Proc): Proc[] => table.subtree(process).filter(moduleIdOf);
    const workers = alive.filter((member) => isWorker(table, member));
    // A worker that polls an async job waits for that job. A job whose worker has exited holds nothing up.
    const awaited = workers.flatMap((worker) => {
      const jobs = alive.filter(({ command }) => command?.kind === "async_wrapper" && command.workerPid === worker.pid);
      return jobs.length > 0 ? jobs : worker;
    });
    const modules = [...new Set(awaited.flatMap(modulesOf))];
    const withoutModule = awaited.filter((process) => modulesOf(process).length === 0);
    const sample = {
      unreadable: false,
      modules: modules.map((module) => ({ ...this.readWaiter(module), id: moduleIdOf(module) ?? module.id })),
      workers: withoutModule.filter((process) => workers.includes(process)).map((worker) => this.readWorker(worker)),
      mainProcess: workers.length === 0 ? this.readMainProcess(tree) : undefined,
      pipeHolder: this.findPipeHolder([...modules, ...withoutModule]),
      terminalReader: this.findTerminalReader(alive),
    };
    const waiters = [...sample.modules, ...sample.workers, ...(sample.mainProcess ? [sample.mainProcess] : [])];
    const peers = waiters.flatMap(({ connections }) => connections.map(({ address }) => address));
    const loopback = peers.filter((peer) => peer.startsWith("127.0.0.1:"));
    const listeners = (operator && loopback.length > 0 && attempt(() => this.connections.listenersOf(operator))) || [];
    return { ...sample, apiProxy: listeners.find(({ address }) => loopback.includes(address))?.address };
  }

  private readWaiter(process: Proc, forkedFrom?: Proc): WaitingProcess {
    const family = this.familyOf(process);
    const sockets = this.connections.of(family);
    const inherited =
      forkedFrom && sockets.length > 0 ? this.connections.of([forkedFrom]).map(({ inode }) => inode) : [];
    // The program that a shell runs says more than the shell.
    const child = family.slice(1).find((member) => !hasKind(member, "shell")) ?? family[1];
    const connections = awaitableSockets(sockets.filter(({ inode }) => !inherited.includes(inode)));
    return {
      id: process.id,
      pid: process.pid,
      stopped: "Tt".includes(process.stat.state),
      child: child && toProgram(child),
      connections,
      sleepsBetweenRequests: connections.length > 0 && attempt(() => onlySleeps(this.host, process.pid)) === true,
    };
  }

  private readWorker(worker: Proc): Worker {
    const waiter = this.readWaiter(worker, this.table.parent(worker));
    const activity = readActivity(this.host, [worker.pid]);
    const allOnFutex = [...activity.threads.keys()].every((tid) => isFutex(readWchan(this.host, tid)));
    // sshpass stands between a worker and its ssh. Anything further down is a program that a plugin has started.
    const clients = [...this.table.children(worker)].flatMap((child) =>
      child.stat.comm === "sshpass" ? [...this.table.children(child)] : child,
    );
    const sshHost = clients.map((client) => readSshHost(this.host, client)).find(Boolean);
    return { ...waiter, activity, allOnFutex, sshHost };
  }

  private readMainProcess({ root, playbook, workerPids }: RunTree): MainProcess {
    const mainProcess = playbook && isAlive(playbook) ? playbook : root;
    const family = this.familyOf(mainProcess);
    const pids = family.map(({ pid }) => pid);
    return {
      id: mainProcess.id,
      pid: mainProcess.pid,
      isPlaybook: mainProcess === playbook,
      activity: readActivity(this.host, pids),
      majorFaults: family.reduce((sum, { stat }) => sum + stat.majorFaults, 0),
      connections: awaitableSockets(this.connections.of(family)),
      hadWorker: workerPids.length > 0,
      beforePlaybook: playbook ? undefined : this.name(family.toSorted(byStart).at(-1) ?? root),
    };
  }

  /** A process that has a child at work waits for that child, and not for the terminal. */
  private findTerminalReader(members: readonly Proc[]): NamedProcess | undefined {
    const reader = members.find((member) => {
      const hasTcp = (): boolean => this.connections.of([member]).some(({ protocol }) => protocol === "tcp");
      const isLeaf = this.familyOf(member).length === 1;
      return isLeaf && attempt(() => readsTerminal(this.host, member.pid, member.stat, hasTcp));
    });
    return reader && this.name(reader);
  }

  private name(process: Proc): NamedProcess {
    return { id: process.id, program: toProgram(process), isPython: this.processIndex.isPython(process) };
  }

  private findPipeHolder(waiters: Proc[]): WaitSample["pipeHolder"] {
    for (const waiter of waiters) {
      const holder = this.pipes.find(waiter);
      if (holder) return { waiter: toProgram(waiter), holder: toProgram(holder) };
    }
    return undefined;
  }

  /** A process and its live descendants, except for helpers and ssh-agent, which are idle by design. */
  private familyOf(process: Proc): Proc[] {
    const isIdleByDesign = (member: Proc): boolean =>
      hasKind(member, "helper") || isPoolHelper(member) || member.stat.comm === "ssh-agent";
    return this.table.subtree(process).filter((member) => isAlive(member) && !isIdleByDesign(member));
  }
}

function byStart(a: Proc, b: Proc): number {
  return a.stat.startMs - b.stat.startMs || a.pid - b.pid;
}

/** A self-pipe has two ends, so only an odd number of local sockets is sure to include a real connection. */
function awaitableSockets(sockets: readonly Socket[]): Socket[] {
  const allPaired = sockets.filter(isUnixSocket).length % 2 === 0;
  return sockets.filter((socket) => socket.state !== "sending" && !(allPaired && isUnixSocket(socket)));
}
