import type { Proc } from "../ansible/command.ts";
import { findLaunch, hasKind, mayRunModule } from "../ansible/roles.ts";
import { mayHaveUnpacked, type TempDir } from "../ansible/temp-dirs.ts";
import { isWrapperScript, wasFedPayload } from "../ansible/wrapper.ts";
import { errorCode, isDenied, isGone } from "../host/errors.ts";
import type { Host } from "../host/host.ts";
import { needsSearch } from "../modules/claim.ts";
import { type Module, mayEndGrace } from "../modules/module.ts";
import type { Family, ModuleSample } from "../modules/sample.ts";
import type { Modules, ModulesSample } from "../modules/step.ts";
import { readActivity } from "../proc/activity.ts";
import { isAlive } from "../proc/table.ts";
import type { Connections } from "./connections.ts";
import { DirectoryReader } from "./directories.ts";
import type { Inventory } from "./inventory.ts";
import { startSample } from "./module-facts.ts";
import type { RunTrees } from "./run-trees.ts";
import { readVitals } from "./vitals.ts";

/** What is read of a module only once. */
interface Constants {
  /** An exec makes a new program, of which nothing that we knew holds. */
  id: string;
  command: Proc["command"];
  tempDirs: TempDir[];
}

interface Reading {
  process: Proc;
  reader: Proc | undefined;
  constants: Constants;
  before: Module | undefined;
  sample: ModuleSample;
}

/** Reads every module: all their vitals first, then the directories, then the threads of those that may have finished. */
export class ModuleReader {
  private readonly constants = new WeakMap<Proc, Constants>();

  constructor(
    private readonly host: Host,
    private readonly inventory: Inventory,
    private readonly trees: RunTrees,
    private readonly connections: Connections,
    private readonly onError: (error: unknown) => void,
  ) {}

  idOf(process: Proc): string | undefined {
    return this.constants.get(process)?.id;
  }

  tempDirsOf(process: Proc): readonly TempDir[] {
    return this.constants.get(process)?.tempDirs ?? [];
  }

  read(known: Modules, bootWallMs: number, elapsedMs: number): ModulesSample {
    // Once a module, always: a read that fails, or a parent that dies, must not pass for its exit.
    const isModule = (process: Proc): boolean =>
      (this.constants.has(process) && this.constants.get(process)?.command === process.command) ||
      mayRunModule(this.inventory.table, process);
    // Helpers serve them in this order. By pid, the same ones would come last after every restart.
    const readings = [...this.inventory.tasks]
      .filter(isModule)
      .sort((one, other) => one.stat.startMs - other.stat.startMs)
      .map((process) => this.start(process, known, bootWallMs));
    const directories = new DirectoryReader(this.host, known.directories);
    for (const { sample, constants } of readings) {
      sample.searchError = this.guard(() => {
        for (const dir of constants.tempDirs) directories.check(dir);
      });
    }
    const waitsForNone = ({ before }: Reading): boolean => {
      if (before?.claim?.released) return true;
      for (const key of before?.claim?.candidates ?? []) if (directories.remains(key)) return false;
      return true;
    };
    const searchers = readings.filter((reading) => {
      const { vitals, isWrapper } = reading.sample;
      return (
        vitals &&
        isWrapper !== false &&
        needsSearch(reading.before?.claim, vitals.io.writtenBytes, () => waitsForNone(reading))
      );
    });
    const owners = searchers.map(({ sample }) => sample);
    for (const reading of searchers)
      reading.sample.searchError ??= this.guard(() => this.search(reading, directories, owners));
    for (const reading of readings) {
      const { sample, before, process } = reading;
      const mayBeDone = sample.search ? !directories.hasAnyFor(sample) : before?.claim && waitsForNone(reading);
      if (!(mayBeDone || before?.finishedAt !== undefined) || !sample.watched || sample.unreadable !== undefined)
        continue;
      sample.unreadable = this.guard(() => {
        sample.family = this.readFamily(process, before !== undefined && mayEndGrace(before, elapsedMs));
      });
    }
    return { modules: readings.map(({ sample }) => sample), directories: directories.sample };
  }

  private start(process: Proc, known: Modules, bootWallMs: number): Reading {
    const { pid, command } = process;
    const constants = this.constantsOf(process);
    const before = known.byId.get(constants.id);
    const file = command?.kind === "module_file" ? command : undefined;
    const { launch, reader } = findLaunch(this.inventory.table, process) ?? {};
    const facts = { id: constants.id, runId: this.trees.of(process)?.root.id, launch, bootWallMs };
    const sample = startSample(this.host, this.inventory, process, facts, before?.sample);
    sample.unreadable ??= this.guard(() => {
      sample.vitals = readVitals(this.host, process, reader, before?.sample);
      if (file) sample.isWrapper ??= file.script !== undefined && isWrapperScript(this.host, pid, file.script);
    });
    return { process, reader, constants, before, sample };
  }

  private constantsOf(process: Proc): Constants {
    const known = this.constants.get(process);
    if (known && known.command === process.command) return known;
    const constants = { id: known ? `${known.id}+` : process.id, command: process.command, tempDirs: [] };
    this.constants.set(process, constants);
    return constants;
  }

  private search(
    { process, reader, constants, sample }: Reading,
    directories: DirectoryReader,
    owners: ModuleSample[],
  ): void {
    const { host } = this;
    constants.tempDirs = directories.tempDirs.find(process.pid, process.stat.ppid);
    for (const dir of constants.tempDirs) {
      directories.check(dir);
      directories.list(dir, owners);
    }
    const unpacked = mayHaveUnpacked(constants.tempDirs, sample.notBeforeMs);
    const viaShell = process.stat.ppid !== reader?.pid;
    if (sample.name === undefined && unpacked && reader && wasFedPayload(host, process.pid, reader.pid, viaShell)) {
      sample.isWrapper = true;
    }
    sample.search = { tempDirIds: constants.tempDirs.map(({ id }) => id), mayHaveUnpacked: unpacked };
  }

  private readFamily(module: Proc, deciding: boolean): Family {
    const family = this.inventory.table.subtree(module);
    return {
      activity: readActivity(
        { list: (path) => this.host.list(path), readShort: this.host.readKept },
        family.map(({ pid }) => pid),
      ),
      hasChild: family.slice(1).some((member) => isAlive(member) && !hasKind(member, "helper")),
      connections: this.connections.of(family, { deciding }),
    };
  }

  /** Returns the errno if `read` fails. */
  private guard(read: () => void): string | undefined {
    try {
      read();
      return undefined;
    } catch (error) {
      // Vanishing is normal, and a refusal shows in the verdict and in can_inspect.
      if (!isGone(error) && !isDenied(error)) this.onError(error);
      return errorCode(error);
    }
  }
}
