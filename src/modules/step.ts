import type { Policy } from "../core/policy.ts";
import type { Effects, Scan } from "../core/scan.ts";
import { mayOwn, stepClaim } from "./claim.ts";
import {
  type Directories,
  type Directory,
  explainRemovals,
  isRecent,
  observeDirectories,
  type Remover,
} from "./directories.ts";
import { type Module, stepModule } from "./module.ts";
import { requestWitnesses } from "./requests.ts";
import type { DirectoriesSample, ModuleSample } from "./sample.ts";
import { stepSigns } from "./signs.ts";

export interface Modules {
  byId: ReadonlyMap<string, Module>;
  directories: Directories;
}

export interface ModulesSample {
  modules: ModuleSample[];
  directories: DirectoriesSample;
}

export const NO_MODULES: Modules = { byId: new Map(), directories: new Map() };

type Observed = Pick<Module, "sample" | "signs" | "claim">;

export function stepModules(
  before: Modules,
  sample: ModulesSample,
  scan: Scan,
  policy: Policy,
  effects: Effects,
): Modules {
  const seen = observeDirectories(before.directories, sample.directories, scan);
  const observed = sample.modules.map((one): Observed => {
    const last = before.byId.get(one.id);
    return { sample: one, signs: stepSigns(last?.signs, one, scan), claim: stepClaim(last?.claim, one, seen) };
  });
  const { directories, surelyRemoved } = explainRemovals(seen, findRemovers(before, observed, scan), scan);
  const byId = new Map<string, Module>();
  for (const { sample, signs, claim } of observed) {
    const current = claim && surelyRemoved.has(sample.id) ? { ...claim, released: true } : claim;
    const module = stepModule(before.byId.get(sample.id), { sample, signs, claim: current }, directories, scan, policy);
    byId.set(sample.id, module);
    if (sample.watched) requestWitnesses(module, scan, policy, effects);
  }
  return { byId, directories: stillOfUse(directories, byId, scan) };
}

/** Those that have given output, and those that have just exited. One that had finished before has nothing to remove. */
function findRemovers(before: Modules, observed: Observed[], scan: Scan): Remover[] {
  const alive = new Set(observed.map(({ sample }) => sample.id));
  const exited = [...before.byId.values()].filter(({ sample }) => !alive.has(sample.id));
  return [
    ...observed.filter(({ signs }) => signs.outputScan > 0).map((one) => asRemover(one, one.signs.outputScan)),
    ...exited.map((one) => asRemover(one, one.finishedAt === undefined ? scan.number : one.signs.outputScan)),
  ].filter(({ id }) => !before.byId.get(id)?.claim?.released);
}

function asRemover({ sample, claim }: Observed, scan: number): Remover {
  // Its claim lacks its own directory only if no scan had the chance to add it.
  const mayBeUnclaimed = ({ newborn, foundScan, seenScan, parentId }: Directory): boolean =>
    ((newborn && seenScan === foundScan) || sample.unreadable !== undefined) &&
    (claim?.tempDirIds.includes(parentId) ?? true);
  return {
    id: sample.id,
    scan,
    mayOwn: (directory) =>
      claim?.candidates.has(directory.key) || (mayBeUnclaimed(directory) && mayOwn(sample, directory)),
  };
}

function stillOfUse(directories: Directories, modules: Modules["byId"], scan: Scan): Directories {
  const claims: ReadonlySet<string>[] = [];
  for (const { claim } of modules.values()) if (claim && !claim.released) claims.push(claim.candidates);
  const kept = new Map<string, Directory>();
  directories.forEach((directory, key) => {
    if (isRecent(directory, scan) || claims.some((candidates) => candidates.has(key))) kept.set(key, directory);
  });
  return kept;
}
