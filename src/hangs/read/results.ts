import type { Proc } from "../../ansible/command.ts";
import { hasKind } from "../../ansible/roles.ts";
import type { TempDirFinder } from "../../ansible/temp-dirs.ts";
import { attempt } from "../../host/errors.ts";
import type { Host, Timer } from "../../host/host.ts";
import { Watches } from "../../proc/watches.ts";
import type { Inventory } from "../../sample/inventory.ts";
import { ModuleScout } from "./scout.ts";
import { type NewPayload, StartWatcher } from "./starts.ts";
import { StdoutWatcher } from "./stdout.ts";

/** Python takes longer than this to start and reach a module's result. */
const POLL_MS = 50;

/** Gets a watch onto each module's stdout before the module writes its result, which is often between two scans. */
export class ResultWatcher {
  readonly stdout: StdoutWatcher;
  readonly starts: StartWatcher | undefined;
  private readonly scout: ModuleScout;
  private readonly pollTimer: Timer;
  private isPolling = false;

  /** With `isWatching` off it sets no watch and no timer. */
  constructor(
    host: Host,
    private readonly inventory: Inventory,
    isWatching: boolean,
  ) {
    const watches = isWatching ? new Watches(host) : undefined;
    this.scout = new ModuleScout(host, inventory);
    this.stdout = new StdoutWatcher(host, watches);
    this.starts = watches && new StartWatcher(host, watches, (payload) => this.attachNew(payload));
    this.pollTimer = host.timer(() => {
      this.pollTimer.set(POLL_MS);
      if (this.scout.hasNewPids()) this.attachNew(undefined);
    });
  }

  /** Call at each scan. */
  update(finder: TempDirFinder, canReadStacks: boolean): void {
    const { inventory, starts } = this;
    this.stdout.releaseEnded(inventory.table);
    this.scout.reset();
    if (!starts) return;
    const parents = [...inventory.operators, ...inventory.leaders].filter((process) => inventory.inScope(process));
    starts.follow(inventory.root ? [inventory.root, ...parents] : parents, finder);
    // A task can name a temporary directory that is not watched yet. Where nothing else would show a quick module's
    // write afterwards, new processes are looked for between the scans too.
    const mustPoll = !canReadStacks && !this.stdout.ownPipes.kernelStampsWrites() && parents.some(isRunLeader);
    if (mustPoll && !this.isPolling) this.pollTimer.set(POLL_MS);
    if (!mustPoll) this.pollTimer.clear();
    this.isPolling = mustPoll;
  }

  /** A read that fails here is made again, and reported, by the next scan. */
  private attachNew(trigger: NewPayload | undefined): void {
    for (const module of attempt(() => this.scout.findModules()) ?? [])
      attempt(() => this.stdout.attach(module, trigger));
  }
}

function isRunLeader(process: Proc): boolean {
  return !hasKind(process, "operator");
}
