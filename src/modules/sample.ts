import type { PayloadEntry } from "../ansible/payload.ts";
import type { Launch } from "../ansible/roles.ts";
import type { Activity } from "../proc/activity.ts";
import type { Io, ThreadStatus } from "../proc/process.ts";
import type { Socket } from "../proc/sockets.ts";

/** One process that may be a module, as one scan read it. */
export interface ModuleSample {
  id: string;
  pid: number;
  startMs: number;
  /** Undefined for a pipelined module. */
  name: string | undefined;
  /** Its name, if that says something about its zip. */
  fileName: string | undefined;
  /** One outside --root-pid is not judged, but may own a directory that a judged one waits for. */
  watched: boolean;
  runId: string | undefined;
  launch: Launch | undefined;
  /** By its file, or for a bare Python by how it was started and fed. Undefined while that is not known. */
  isWrapper: boolean | undefined;
  /** Its argv or its shell's is that of a module, whatever it turns out to be. */
  looksLikeModule: boolean;
  /** It started no earlier than this, by the wall clock. */
  notBeforeMs: number;
  threads: number;
  cpuMs: number;
  catchesSigint: boolean;
  /** The errno of a read that failed. */
  unreadable: string | undefined;
  vitals: Vitals | undefined;
  /** Set by a scan that listed its temporary directories. */
  search: Search | undefined;
  searchError: string | undefined;
  /** Set only where it may have finished. */
  family: Family | undefined;
}

/** The cheap signs of life, read at every scan. */
export interface Vitals {
  main: ThreadStatus;
  wchan: string;
  io: Io;
  /** All that its worker has read so far. Taken before the rest. */
  readerBytes: number | undefined;
}

export interface Search {
  tempDirIds: string[];
  /** False if its temporary directory has not changed since it started. */
  mayHaveUnpacked: boolean;
}

/** Every thread and connection of a module and its descendants. */
export interface Family {
  activity: Activity;
  hasChild: boolean;
  connections: Socket[];
}

export interface DirectoriesSample {
  /** Those that no earlier scan had found. */
  found: FoundDirectory[];
  /** By key, of those found earlier. One that could not be checked is in neither. */
  present: Set<string>;
  gone: Set<string>;
  /** The module names in the zips that were read. */
  zips: Map<string, readonly string[]>;
}

export interface FoundDirectory extends PayloadEntry {
  key: string;
  parentId: string;
}
