import { listPayloads, payloadExists, readPayloadModules } from "../ansible/payload.ts";
import { type TempDir, TempDirFinder } from "../ansible/temp-dirs.ts";
import { failure } from "../host/errors.ts";
import type { Files } from "../host/host.ts";
import { isNamedAfter, mayOwn, type PossibleOwner } from "../modules/claim.ts";
import type { Directories } from "../modules/directories.ts";
import type { DirectoriesSample, FoundDirectory, ModuleSample } from "../modules/sample.ts";

const MAX_DIRECTORIES = 2000;

/** One scan's look at the payload directories. Each is checked, and each temporary directory listed, at most once. */
export class DirectoryReader {
  readonly sample: DirectoriesSample = { found: [], present: new Set(), gone: new Set(), zips: new Map() };
  readonly tempDirs: TempDirFinder;
  private readonly unchecked = new Map<string, FoundDirectory[]>();
  private readonly listed = new Set<string>();

  constructor(
    private readonly host: Files,
    private readonly known: Directories,
  ) {
    this.tempDirs = new TempDirFinder(host);
    for (const directory of known.values()) {
      if (directory.gone) continue;
      const siblings = this.unchecked.get(directory.parentId);
      if (siblings) siblings.push(directory);
      else this.unchecked.set(directory.parentId, [directory]);
    }
  }

  /** Checks the known directories in `dir`, unless that was done through another module's root. */
  check(dir: TempDir): void {
    const directories = this.unchecked.get(dir.id) ?? [];
    for (let next = directories.at(-1); next; next = directories.at(-1)) {
      (payloadExists(this.host, dir, next.name) ? this.sample.present : this.sample.gone).add(next.key);
      directories.pop();
    }
  }

  /** Whether it may still be there. */
  remains(key: string): boolean {
    return !this.sample.gone.has(key) && this.known.get(key)?.gone === undefined;
  }

  /** Whether a directory is there that this module, which has just been searched for, may own. */
  hasAnyFor(module: ModuleSample): boolean {
    const mayBeIts = (one: FoundDirectory, modules?: readonly string[]): boolean =>
      one.bornByMs >= module.notBeforeMs &&
      module.search?.tempDirIds.includes(one.parentId) === true &&
      mayOwn(module, { ...one, modules: modules ?? this.sample.zips.get(one.key) });
    if (this.sample.found.some((one) => mayBeIts(one))) return true;
    for (const one of this.known.values()) if (mayBeIts(one, one.modules) && this.remains(one.key)) return true;
    return false;
  }

  /** Finds the directories in `dir` that any of `searchers` may own. */
  list(dir: TempDir, searchers: readonly PossibleOwner[]): void {
    if (this.listed.has(dir.id)) return;
    const keyOf = (name: string): string => `${dir.id}/${name}`;
    const isKnown = (name: string): boolean => this.known.has(keyOf(name)) && this.remains(keyOf(name));
    const entries = listPayloads(this.host, dir, Math.min(...searchers.map(({ notBeforeMs }) => notBeforeMs)), isKnown);
    if (entries.length + this.known.size > MAX_DIRECTORIES) throw failure("E2BIG", "too many payload directories");
    const found = entries.map((entry) => ({ ...entry, key: keyOf(entry.name), parentId: dir.id }));
    this.sample.found.push(...found);
    this.listed.add(dir.id);
    const unread = [...this.known.values()].filter(
      (one) => one.parentId === dir.id && !one.modules && isKnown(one.name),
    );
    // Only a zip can rule a directory out, and only for a module that it is not named after.
    const names = [...new Set(searchers.flatMap(({ fileName }) => fileName ?? []))];
    for (const { key, name } of [...unread, ...found]) {
      const modules = !names.every((one) => isNamedAfter(name, one)) && readPayloadModules(this.host, dir, name);
      if (modules) this.sample.zips.set(key, modules);
    }
  }
}
