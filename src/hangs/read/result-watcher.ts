import type { TempDirFinder } from "../../ansible/modules/temp-dirs.ts";
import type { Proc } from "../../ansible/processes/command-line.ts";
import type { ProcessIndex } from "../../ansible/processes/process-index.ts";
import { hasKind } from "../../ansible/processes/roles.ts";
import { attempt } from "../../linux/errors.ts";
import type { Host, Timer } from "../../linux/host.ts";
import { Inotify } from "../../linux/inotify.ts";
import { NewModuleFinder } from "./new-modules.ts";
import { StdoutWatcher } from "./stdout-watcher.ts";
import { type NewPayload, TempDirWatcher } from "./temp-dir-watcher.ts";

/** Python takes longer than this to start and reach a module's result. */
const POLL_MS = 50;

/** Gets a watch onto each module's stdout before the module writes its result, which is often between two scans. */
export class ResultWatcher {
  readonly stdout: StdoutWatcher;
  readonly starts: TempDirWatcher | undefined;
  private readonly finder: NewModuleFinder;
  private readonly pollTimer: Timer;
  private isPolling = false;

  /** With `isWatching` off it sets no watch and no timer. */
  constructor(
    host: Host,
    private readonly processIndex: ProcessIndex,
    isWatching: boolean,
  ) {
    const watches = isWatching ? new Inotify(host) : undefined;
    this.finder = new NewModuleFinder(host, processIndex);
    this.stdout = new StdoutWatcher(host, watches);
    this.starts = watches && new TempDirWatcher(host, watches, (payload) => this.attachNew(payload));
    this.pollTimer = host.timer(() => {
      this.pollTimer.set(POLL_MS);
      if (this.finder.hasNewPids()) this.attachNew(undefined);
    });
  }

  /** Call at each scan. */
  update(finder: TempDirFinder, canReadStacks: boolean): void {
    const { processIndex, starts } = this;
    this.stdout.releaseEnded(processIndex.table);
    this.finder.reset();
    if (!starts) return;
    const parents = [...processIndex.operators, ...processIndex.runnersAndPlaybooks].filter((process) =>
      processIndex.inScope(process),
    );
    starts.follow(processIndex.root ? [processIndex.root, ...parents] : parents, finder);
    // A task can name a temporary directory that is not watched yet. Where nothing else is likely to show a quick
    // module's write afterwards, new processes are looked for between the scans too.
    const mayMissWrites = (!canReadStacks || starts.tasksChooseTheirOwn) && !this.stdout.ownPipes.kernelStampsWrites();
    const mustPoll = mayMissWrites && parents.some(isRunLeader);
    if (mustPoll && !this.isPolling) this.pollTimer.set(POLL_MS);
    if (!mustPoll) this.pollTimer.clear();
    this.isPolling = mustPoll;
  }

  /** A read that fails here is made again, and reported, by the next scan. */
  private attachNew(trigger: NewPayload | undefined): void {
    for (const module of attempt(() => this.finder.findModules()) ?? [])
      attempt(() => this.stdout.attach(module, trigger));
  }
}

function isRunLeader(process: Proc): boolean {
  return !hasKind(process, "operator");
}
