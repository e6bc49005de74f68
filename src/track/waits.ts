import type { Proc, Table } from "../ansible/command.ts";
import { findPipeHolders } from "../ansible/pipes.ts";
import { hasKind, isWorker } from "../ansible/roles.ts";
import { explainWait, type ModuleFacts, type Program, type Wait } from "../detect/stall.ts";
import { readInodes } from "../proc/fds.ts";
import { attempt } from "../proc/files.ts";
import { readPeers } from "../proc/net.ts";
import { isFutex, readWchan } from "../proc/process.ts";
import { isAlive } from "../proc/table.ts";
import { printableBytes } from "../proc/text.ts";
import type { Module } from "./module.ts";
import type { ModuleTracker } from "./modules.ts";
import type { Run } from "./run.ts";

/** Gathers the facts from which `explainWait` tells what a run waits for. */
export class WaitFinder {
  /** A stall can last for days, and these searches are dear. */
  private readonly peers = new WeakMap<Proc, { sockets: string; peers: string[] }>();
  private readonly holders = new WeakMap<Proc, Proc[]>();

  constructor(
    private readonly table: Table,
    private readonly modules: ModuleTracker,
  ) {}

  /** A module counts as busy if it did anything at `busySince` or later. */
  find(run: Run, busySince: number): Wait {
    const { table } = this;
    if (run.members.some((member) => member.stale)) return { reason: "other" };
    const workers = run.members.filter((member) => isAlive(member) && isWorker(table, member));
    // The run does not wait for an async job whose worker has moved on.
    const jobs = run.members.filter(({ command }) =>
      workers.some(({ pid }) => command?.kind === "async_wrapper" && command.workerPid === pid),
    );
    const modulesOf = (process: Proc): Module[] =>
      table.subtree(process).flatMap((member) => this.modules.get(member) ?? []);
    const modules = [...new Set([...workers, ...jobs].flatMap(modulesOf))];
    return explainWait({
      modules: modules
        .filter((module) => !"Tt".includes(module.process.stat.state))
        .map((module) => this.moduleFacts(module, busySince)),
      workers: workers.map((worker) => ({
        pid: worker.pid,
        hasModule: modulesOf(worker).length > 0,
        onFutex: isFutex(attempt(() => readWchan(worker.pid)) ?? ""),
      })),
      pipeHolder: () => [...workers, ...jobs].flatMap((waiter) => this.pipeHolders(waiter)).map(toProgram)[0],
    });
  }

  private moduleFacts(module: Module, busySince: number): ModuleFacts {
    const { process, pulse } = module;
    const child = [...this.table.children(process)].find((child) => isAlive(child) && !hasKind(child, "helper"));
    return {
      pid: process.pid,
      name: module.label,
      finished: module.evidence.payload.state === "gone",
      idle: module.verdict.state !== "working",
      child: child && toProgram(this.behindShells(child)),
      busy: pulse.busyAt >= busySince,
      onFutex: pulse.onFutex,
      peers: () => this.peersOf(process),
    };
  }

  /** "sh" tells nobody anything. */
  private behindShells(process: Proc): Proc {
    const chain = this.table.subtree(process).filter(isAlive);
    return chain.find((member) => !hasKind(member, "shell")) ?? process;
  }

  private peersOf(process: Proc): string[] {
    const inodes = attempt(() => readInodes(process.pid, "socket")) ?? [];
    const known = this.peers.get(process);
    if (known?.sockets === inodes.join()) return known.peers;
    const peers = readPeers(process.pid, inodes).slice(0, 5);
    this.peers.set(process, { sockets: inodes.join(), peers });
    return peers;
  }

  /** The sign is a waiter whose only children are zombies: it reaps them after end-of-file. */
  private pipeHolders(waiter: Proc): Proc[] {
    const children = [...this.table.children(waiter)];
    const zombie = children[0];
    if (!zombie || children.some(isAlive)) return [];
    const known = this.holders.get(zombie);
    if (known?.every((holder) => attempt(() => readWchan(holder.pid)) !== undefined && isAlive(holder))) return known;
    const holders = findPipeHolders(this.table, waiter);
    this.holders.set(zombie, holders);
    return holders;
  }
}

/** By comm, never by argv, which can hold secrets. */
export function toProgram(process: Proc): Program {
  return { pid: process.pid, name: printableBytes(process.stat.comm) };
}
