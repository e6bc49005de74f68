export interface Matching {
  /** The directories that some best matching leaves without a remover. */
  unexplained: Set<string>;
  /** The modules that every best matching needs, where there are enough of them. */
  needed: Set<string>;
}

/**
 * Matches vanished directories to the modules that may have removed them. A module removes one directory, its own;
 * if more vanished, someone else deleted them. (A maximum bipartite matching, split after Dulmage and Mendelsohn.)
 */
export function matchRemovers(removersOf: ReadonlyMap<string, readonly string[]>): Matching {
  const directoryOf = new Map<string, string>();
  const assign = (directory: string, tried: Set<string>): boolean => {
    const removers = removersOf.get(directory) ?? [];
    const remover =
      removers.find((module) => !directoryOf.has(module)) ??
      removers.find((module) => !tried.has(module) && assign(directoryOf.get(module) ?? "", tried.add(module)));
    if (remover !== undefined) directoryOf.set(remover, directory);
    return remover !== undefined;
  };
  const unexplained = new Set<string>();
  let tried = new Set<string>();
  // With the fewest removers first, twins seldom need to swap.
  for (const [directory] of [...removersOf].sort(([, one], [, other]) => one.length - other.length)) {
    // What led nowhere still does, until the matching changes.
    if (assign(directory, tried)) tried = new Set();
    else unexplained.add(directory);
  }
  // Any directory that an unexplained one could take a remover from is as doubtful.
  for (const directory of unexplained) {
    for (const module of removersOf.get(directory) ?? []) unexplained.add(directoryOf.get(module) ?? directory);
  }
  const needed = new Set([...directoryOf].filter(([, directory]) => !unexplained.has(directory)).map(([id]) => id));
  // A module is not needed if one that is free, or can be freed, could take its place.
  for (let size = -1; size !== needed.size; ) {
    size = needed.size;
    for (const module of needed) {
      const rivals = removersOf.get(directoryOf.get(module) ?? "") ?? [];
      const isSpare = (rival: string): boolean => !needed.has(rival) && !unexplained.has(directoryOf.get(rival) ?? "");
      if (rivals.some(isSpare)) needed.delete(module);
    }
  }
  return { unexplained, needed };
}
