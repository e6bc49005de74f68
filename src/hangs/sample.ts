import type { Launch } from "../ansible/processes/roles.ts";
import type { Activity } from "../linux/proc/activity.ts";
import type { Io, ThreadStatus } from "../linux/proc/process.ts";
import type { Socket } from "../linux/proc/sockets.ts";

/** A process that may be a module, as one scan read it. */
export interface ModuleSample {
  id: string;
  pid: number;
  startMs: number;
  /** Undefined for a pipelined module. */
  name: string | undefined;
  inScope: boolean;
  runId: string | undefined;
  launch?: Launch;
  /** The worker or async wrapper that reads the module's output. */
  readerPid: number | undefined;
  /** Whether the process is an AnsiballZ wrapper, by its file or, if pipelined, by its launch. Undefined if unknown. */
  isWrapper: boolean | undefined;
  /** The argv of the process, or of its shell, is that of a module. */
  looksLikeModule: boolean;
  threads: number;
  cpuMs: number;
  isFinalizing: boolean;
  hasReapedChild: boolean;
  /** The errno of a read that failed. */
  unreadable: string | undefined;
  counters?: Counters;
  stdout: Stdout;
  payload: Payload;
  /** Read only for a module that may have finished. */
  family?: Family;
}

/** What is known of the pipe on which a module gives its result. */
export type Stdout =
  /** The watch saw a write. */
  | "written"
  /** The pipe's mtime shows a write from before the watch began. */
  | "written_earlier"
  /** The watch began before any write, and has seen none. */
  | "empty"
  /** The watch has seen no write, but began too late to be sure. */
  | "unknown"
  /** The watch was refused, or its events may have been lost. */
  | "unwatched";

/** What is known of the directory into which a module unpacks itself. */
export type Payload =
  | { state: "unpacking" }
  /** `wroteOnlyZip`: beyond the zip, the module has written too little for a result that Python would not buffer. */
  | { state: "present"; directory: string; wroteOnlyZip: boolean }
  | { state: "gone" }
  | { state: "unknown"; error: string };

/** The module's counters in /proc, which are cheap enough to read at every scan. */
export interface Counters {
  main: ThreadStatus;
  wchan: string;
  io: Io;
}

/** A module with all its descendants. */
export interface Family {
  activity: Activity;
  /** The live descendants that still run the module's own program, parents first. */
  forks: { pid: number; startMs: number }[];
  /** A live descendant runs another program. */
  hasChildProgram: boolean;
  /** A zombie counts as a child too. */
  hasChild: boolean;
  connections: Socket[];
  /** There are connections, and a thread that sleeps on something other than a lock. */
  mayWaitOnConnection: boolean;
}
