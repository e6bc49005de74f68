import { isPayloadName } from "../../ansible/modules/payload.ts";
import { chooseTempDir, type TempDir, type TempDirFinder } from "../../ansible/modules/temp-dirs.ts";
import type { Proc } from "../../ansible/processes/command-line.ts";
import { attempt } from "../../linux/errors.ts";
import type { Host, Watch, WatchEvent } from "../../linux/host.ts";
import type { Inotify } from "../../linux/inotify.ts";

const MAX_DIRECTORIES = 16;
const MAX_NAMES = 1000;
/** A directory in which other files cause more events than this within the window is left unwatched for a pause. */
const MAX_OTHER_EVENTS = 100;
const EVENT_WINDOW_MS = 1000;
const PAUSE_MS = 10_000;

export interface NewPayload {
  parent: TempDir;
  name: string;
}

interface WatchedDir {
  dir: TempDir;
  watch?: Watch;
  /** The payload directories that have appeared. Node.js reports a removal just as it does a creation. */
  names: Set<string>;
  otherEvents: number;
  countedSince: number;
  pausedUntil?: number;
}

/** Detects that a module begins to run, by watching the temporary directories into which modules unpack. */
export class TempDirWatcher {
  /** A module has used a temporary directory that it did not inherit from the operator or the playbook. */
  hasSeenTaskTempDir = false;
  /** The watched directories by id, the least recently used first. */
  private readonly watched = new Map<string, WatchedDir>();
  private coveredProcesses = new WeakSet<Proc>();

  constructor(
    private readonly host: Host,
    private readonly inotify: Inotify,
    private readonly listener: { onPayload(payload: NewPayload): void; onNewWatch(): void },
  ) {}

  /** Watches the temporary directory that modules inherit from each of these processes. */
  watchInherited(processes: readonly Proc[], finder: TempDirFinder): void {
    for (const [id, { pausedUntil }] of this.watched) {
      if (pausedUntil === undefined || this.host.monotonicMs() < pausedUntil) continue;
      this.remove(id);
      this.coveredProcesses = new WeakSet();
    }
    for (const process of processes) {
      if (this.coveredProcesses.has(process)) continue;
      const dirs = attempt(() => finder.find(process.pid, process.pid));
      const dir = dirs && chooseTempDir(dirs);
      // A restarted container's /tmp can have the id of the old one, so each new process renews the watch.
      if (dirs && (!dir || this.renew(dir))) this.coveredProcesses.add(process);
    }
  }

  /** Watches a directory that a module uses, which the module's task may have chosen. */
  add(dir: TempDir): void {
    if (this.watched.has(dir.id)) return;
    this.hasSeenTaskTempDir = true;
    this.renew(dir);
  }

  /** False if the watch was refused. Modules are then found by the scans alone. */
  private renew(dir: TempDir): boolean {
    const old = this.watched.get(dir.id);
    if (old?.pausedUntil !== undefined) return true;
    const entry: WatchedDir = old ?? { dir, names: new Set(), otherEvents: 0, countedSince: 0 };
    const watch = attempt(() => this.inotify.add(dir.path, (event) => this.handleEvent(entry, event)));
    if (!watch) return false;
    this.remove(dir.id);
    this.watched.set(dir.id, Object.assign(entry, { watch }));
    if (!old) this.listener.onNewWatch();
    const [oldest] = this.watched.keys();
    if (oldest !== undefined && this.watched.size > MAX_DIRECTORIES) this.remove(oldest);
    return true;
  }

  private remove(id: string): void {
    this.watched.get(id)?.watch?.close();
    this.watched.delete(id);
  }

  private handleEvent(entry: WatchedDir, { type, name }: WatchEvent): void {
    if (type !== "rename" || !isPayloadName(name)) this.countOtherEvent(entry);
    else if (!entry.names.delete(name)) {
      if (entry.names.size >= MAX_NAMES) entry.names.clear();
      entry.names.add(name);
      if (this.watched.delete(entry.dir.id)) this.watched.set(entry.dir.id, entry);
      this.listener.onPayload({ parent: entry.dir, name });
    }
  }

  private countOtherEvent(entry: WatchedDir): void {
    const now = this.host.monotonicMs();
    if (now - entry.countedSince > EVENT_WINDOW_MS) Object.assign(entry, { otherEvents: 0, countedSince: now });
    if (++entry.otherEvents <= MAX_OTHER_EVENTS) return;
    this.inotify.closeLater(entry.watch);
    entry.pausedUntil = now + PAUSE_MS;
  }
}
