// A payload directory's name holds no pid, so all we can do is rule out modules that cannot own it.

export interface PossibleOwner {
  /** Undefined if the module's name says nothing about its zip. */
  fileName: string | undefined;
  notBeforeMs: number;
}

export interface Directory {
  name: string;
  bornByMs: number;
  /** The modules in its zip, if that could be read. */
  modules: readonly string[] | undefined;
}

export function mayOwn(module: PossibleOwner, directory: Directory): boolean {
  if (directory.bornByMs < module.notBeforeMs) return false;
  if (module.fileName === undefined || directory.modules === undefined) return true;
  // A deprecated module's file has an underscore that its name in the zip may lack.
  const bare = (name: string): string => name.replace(/^_+/, "");
  return directory.modules.map(bare).includes(bare(module.fileName));
}

/**
 * Whether the directories that vanished can each have been removed by a different one of their possible removers.
 * A module removes one directory, its own; if more vanished, someone else deleted them.
 * `rivals` are other directories that have first call on the same removers. (Bipartite matching.)
 */
export function allAccountedFor<Module>(
  removersOf: readonly (readonly Module[])[],
  rivals: readonly (readonly Module[])[] = [],
): boolean {
  const taken = new Map<Module, readonly Module[]>();
  const assign = (removers: readonly Module[], tried: Set<Module>): boolean =>
    removers.some((module) => {
      if (tried.has(module)) return false;
      tried.add(module);
      const rival = taken.get(module);
      if (rival && !assign(rival, tried)) return false;
      taken.set(module, removers);
      return true;
    });
  for (const removers of rivals) assign(removers, new Set());
  return removersOf.every((removers) => assign(removers, new Set()));
}
