import { isPayloadName } from "../../ansible/modules/payload.ts";
import { chooseTempDir, type TempDir, type TempDirFinder } from "../../ansible/modules/temp-dirs.ts";
import type { Proc } from "../../ansible/processes/command-line.ts";
import { attempt } from "../../linux/errors.ts";
import type { Host, Watch, WatchEvent } from "../../linux/host.ts";
import type { Inotify } from "../../linux/inotify.ts";

const MAX_DIRECTORIES = 16;
const MAX_NAMES = 1000;
/** A directory in which other files cause so many events within a second is left unwatched for a while. */
const MAX_OTHER_EVENTS = 100;
const REST_MS = 10_000;

export interface NewPayload {
  parent: TempDir;
  name: string;
}

interface WatchedDir {
  dir: TempDir;
  watch?: Watch;
  /** The payload directories that appeared in it. Node reports a removal as it does a creation. */
  names: Set<string>;
  otherEvents: number;
  countedSince: number;
  restsUntil?: number;
}

/** Tells when a module begins to run, by watching the temporary directories into which modules unpack. */
export class TempDirWatcher {
  /** A module has used a temporary directory that it did not inherit from the operator or the playbook. */
  tasksChooseTheirOwn = false;
  /** By id, the least recently used first. */
  private readonly watched = new Map<string, WatchedDir>();
  private followed = new WeakSet<Proc>();

  constructor(
    private readonly host: Host,
    private readonly watches: Inotify,
    private readonly onStart: (payload: NewPayload) => void,
  ) {}

  /** Inotify the temporary directory that modules inherit from each of these processes. */
  follow(processes: readonly Proc[], finder: TempDirFinder): void {
    for (const [id, { restsUntil }] of this.watched) {
      if (restsUntil === undefined || this.host.monotonicMs() < restsUntil) continue;
      this.remove(id);
      this.followed = new WeakSet();
    }
    for (const process of processes) {
      if (this.followed.has(process)) continue;
      const dirs = attempt(() => finder.find(process.pid, process.pid));
      const dir = dirs && chooseTempDir(dirs);
      // A restarted container's /tmp can have the id of the old one, so each new process renews the watch.
      if (dirs && (!dir || this.renew(dir))) this.followed.add(process);
    }
  }

  /** For a directory that a module uses, which its task may have chosen. */
  add(dir: TempDir): void {
    if (this.watched.has(dir.id)) return;
    this.tasksChooseTheirOwn = true;
    this.renew(dir);
  }

  /** False if the watch was refused. Modules are then found by the scans alone. */
  private renew(dir: TempDir): boolean {
    const old = this.watched.get(dir.id);
    if (old?.restsUntil !== undefined) return true;
    const one: WatchedDir = old ?? { dir, names: new Set(), otherEvents: 0, countedSince: 0 };
    const watch = attempt(() => this.watches.add(dir.path, (event) => this.take(one, event)));
    if (!watch) return false;
    this.remove(dir.id);
    this.watched.set(dir.id, Object.assign(one, { watch }));
    const [oldest] = this.watched.keys();
    if (oldest !== undefined && this.watched.size > MAX_DIRECTORIES) this.remove(oldest);
    return true;
  }

  private remove(id: string): void {
    this.watched.get(id)?.watch?.close();
    this.watched.delete(id);
  }

  private take(one: WatchedDir, { type, name }: WatchEvent): void {
    if (type !== "rename" || !isPayloadName(name)) this.countOtherEvent(one);
    else if (!one.names.delete(name)) {
      if (one.names.size >= MAX_NAMES) one.names.clear();
      one.names.add(name);
      if (this.watched.delete(one.dir.id)) this.watched.set(one.dir.id, one);
      this.onStart({ parent: one.dir, name });
    }
  }

  private countOtherEvent(one: WatchedDir): void {
    const now = this.host.monotonicMs();
    if (now - one.countedSince > 1000) Object.assign(one, { otherEvents: 0, countedSince: now });
    if (++one.otherEvents <= MAX_OTHER_EVENTS) return;
    this.watches.retire(one.watch);
    one.restsUntil = now + REST_MS;
  }
}
