import type { TempDirFinder } from "../../ansible/modules/temp-dirs.ts";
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
  readonly tempDirs: TempDirWatcher | undefined;
  private readonly newModules: NewModuleFinder;
  private readonly pollTimer: Timer;
  private isPolling = false;
  private isAttachQueued = false;

  /** With `isWatching` off, no inotify watch and no timer is set. */
  constructor(
    private readonly host: Host,
    private readonly processIndex: ProcessIndex,
    isWatching: boolean,
  ) {
    const inotify = isWatching ? new Inotify(host) : undefined;
    this.newModules = new NewModuleFinder(host, processIndex);
    this.stdout = new StdoutWatcher(host, inotify);
    this.tempDirs =
      inotify &&
      new TempDirWatcher(host, inotify, {
        onPayload: (payload) => void this.attachAfterBurst(payload),
        // A module that unpacked before the watch began must be found now, or the next payload would pass for its own.
        onNewWatch: () => this.attachNew(),
      });
    this.pollTimer = host.timer(() => {
      this.pollTimer.set(POLL_MS);
      if (this.newModules.mayFindModules()) this.attachNew();
    });
  }

  /** Call at each scan. */
  update(finder: TempDirFinder, canReadStacks: boolean): void {
    const { processIndex, tempDirs } = this;
    this.stdout.releaseEnded(processIndex.table);
    this.newModules.reset();
    if (!tempDirs) return;
    const { operators, runnersAndPlaybooks, root } = processIndex;
    const parents = [...operators, ...runnersAndPlaybooks].filter((process) => processIndex.inScope(process));
    tempDirs.watchInherited(root ? [root, ...parents] : parents, finder);
    // A task can name a temporary directory that is not watched yet. Where nothing else is likely to show a quick
    // module's write afterwards, poll for new processes between the scans too.
    const mayMissWrites = (!canReadStacks || tempDirs.hasSeenTaskTempDir) && !this.stdout.pipeProbe.writesMoveMtime();
    const mustPoll = mayMissWrites && parents.some((process) => !hasKind(process, "operator"));
    if (mustPoll && !this.isPolling) this.pollTimer.set(POLL_MS);
    if (!mustPoll) this.pollTimer.clear();
    this.isPolling = mustPoll;
  }

  /**
   * Node reads inotify's queue until it is empty. If each event cost a search, a watchdog that is short of CPU would
   * never catch up, and so never scan. One search therefore serves all the events of a burst, and goes by the oldest.
   */
  private async attachAfterBurst(oldest: NewPayload): Promise<void> {
    if (this.isAttachQueued) return;
    this.isAttachQueued = true;
    await this.host.sleep(0);
    this.isAttachQueued = false;
    this.attachNew(oldest);
  }

  /** A read that fails here is made again, and reported, by the next scan. */
  private attachNew(trigger?: NewPayload): void {
    for (const module of attempt(() => this.newModules.findModules()) ?? [])
      attempt(() => this.stdout.attach(module, trigger));
  }
}
