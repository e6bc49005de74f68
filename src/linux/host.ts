// All that the watchdog asks of the machine. Tests put a simulated host in its place.
// Paths and contents are "byte strings" (latin1), so that names which are not UTF-8 survive a round trip.
// A call that fails throws an error with an errno `code`.

export interface Host extends Files, Clocks {
  /** `script` is the path of the file that holds the watchdog's code. */
  readonly self: { pid: number; uid: number; gid: number; script: string };
  /** kill(2). Signal 0 asks for permission and sends nothing. */
  signal(pid: number, signal: "SIGKILL" | 0): void;
  /** Whether a tool is on PATH. */
  hasTool(name: string): boolean;
  /**
   * Runs a tool from PATH. Never rejects.
   * With `onLine`, the output is handed over line by line and not kept, and `maxBytes` limits only a line's length.
   */
  run(name: string, args: readonly string[], limits: Limits, onLine?: (line: string) => void): Promise<ToolResult>;
  /** A process's average CPU use since it started, and its resident memory. Undefined if they cannot be read. */
  usage(pid: number): Promise<Usage | undefined>;
  /** Sends an HTTPS request, trusting only `ca` and following no redirect. */
  request(request: HttpsRequest): Promise<HttpReply>;
  /** Sends a GET to a server in this pod, following no redirect. Such a server's certificate is not verified. */
  get(url: string, limits: Limits, bearerToken?: string): Promise<HttpReply>;
  /** Sends JSON to a server in this pod, over plain HTTP. */
  post(url: string, body: object, limits: Limits): Promise<HttpReply>;
}

export interface Clocks {
  monotonicMs(): number;
  wallMs(): number;
  /** A timer that does not start until it is set. Setting it again replaces its delay. */
  timer(callback: () => void): Timer;
  /** A sleep of 0 only yields to the event loop. */
  sleep(ms: number): Promise<void>;
  /** A long read calls this now and then, so that the hang loop and scrapes can run every few milliseconds. */
  yieldIfDue(): Promise<void>;
}

export interface Timer {
  set(delayMs: number): void;
  clear(): void;
}

export interface Files {
  /** Reads a small file of /proc or /sys as UTF-8 text, not as a byte string. */
  readShort(path: string): string;
  /** Reads a file of /proc of any length, stopping once it has `maxBytes`. */
  readLong(path: string, maxBytes: number): string;
  /** Streams the lines of a file of /proc, which may have a million. */
  lines(path: string): Iterable<string>;
  /** Opens a file that someone else controls. Never blocks on a FIFO, and refuses all but regular files. */
  withFile<T>(path: string, use: (file: OpenFile) => T, options?: { followLink?: boolean }): T;
  readLink(path: string): string;
  /** The names in a small directory. */
  list(path: string): string[];
  /** Streams the names in a directory, which may have a hundred thousand. */
  entries(path: string): Iterable<string>;
  /** Undefined if there is no such file. */
  stat(path: string, options?: { followLink?: boolean }): FileInfo | undefined;
  /** Cheaper than `stat`, but returns false on any failure. */
  exists(path: string): boolean;
  isWritable(path: string): boolean;
  /** The magic number of statfs(2). */
  fileSystemType(path: string): number;
  /** The room that is left on the file system that holds `path`. */
  space(path: string): Space;
  /** Opens a directory, so that it stays reachable through /proc/self/fd after `path` stops leading to it. */
  hold(path: string): HeldDirectory;
  /** Removes a directory with all that is in it, following no link. */
  removeTree(path: string): void;
  /** Watches a file or a directory with inotify, which neither opens nor reads it. */
  watch(path: string, onEvent: (event: WatchEvent) => void): Watch;
}

export interface WatchEvent {
  /** `change` is a write. `rename` is a file that was made, moved or removed. */
  type: "change" | "rename";
  name: string;
}

export interface Watch {
  close(): void;
}

export interface OpenFile {
  size: number;
  mtimeMs: number;
  /** With `into`, the result may be a part of that buffer. A long search then leaves no garbage outside the heap. */
  read(position: number, length: number, into?: Buffer): Buffer;
}

/** A file system that does not count its inodes has 0 of them in all. */
export type Space = Record<"bytes" | "inodes", { free: number; total: number }>;

export interface FileInfo {
  type: "file" | "directory" | "link" | "fifo" | "other";
  /** Device and inode. */
  id: string;
  atimeMs: number;
  mtimeMs: number;
  ctimeMs: number;
  /** 0 where the file system keeps none. */
  birthtimeMs: number;
}

export interface HeldDirectory {
  path: string;
  release(): void;
}

export interface Limits {
  timeoutMs: number;
  maxBytes: number;
}

/** A tool's stdout, after exit status 0. `stderr` can quote secrets of the inspected process, so never show it. */
export type ToolResult =
  { output: string } | { failure: "missing" | "timeout" | "too_long" | "failed"; stderr?: string };

/** Things of the watchdog's own, on which it tries its abilities. Each call gives undefined if it cannot make one. */
export interface TrialSubjects {
  /** A child process that does nothing. */
  startChild(): Child | undefined;
  /** A child that runs the `python3` on PATH, once that has started up. */
  startPython(): Promise<Child | undefined>;
  /** A TCP connection on loopback, with both ends in this process, on which a few bytes have been sent. */
  connect(): Promise<{ close(): void } | undefined>;
}

export interface Child {
  pid: number;
  /** Lets the child exit, and returns the signal that has ended it, if one has. */
  stop(): Promise<string | null>;
}

export interface Usage {
  cpuCores: number;
  memoryBytes: number;
}

export interface HttpsRequest {
  hostname: string;
  port: number;
  method: "POST" | "PATCH";
  path: string;
  headers: Record<string, string>;
  body: string;
  ca: string;
  limits: Limits;
}

/** `isCut` is set if the body was longer than the limit. */
export type HttpReply = { status: number; body: string; isCut?: true };

// What a failed call means.

/** The errno name of a failed call. An error's message is never shown, as it can quote a path that holds a secret. */
export function errorCode(error: unknown): string {
  const code = (error as NodeJS.ErrnoException | undefined)?.code;
  return typeof code === "string" ? code : error instanceof Error ? error.name : "unknown error";
}

/** An error with an errno `code`, like that of a failed system call. */
export function errnoError(code: string, message: string): Error {
  return Object.assign(new Error(message), { code });
}

/** Whether a process or file has vanished, which is normal. Any other failure leaves its state unknown. */
export function isGone(error: unknown): boolean {
  return ["ENOENT", "ESRCH"].includes(errorCode(error));
}

export function isDenied(error: unknown): boolean {
  return ["EACCES", "EPERM"].includes(errorCode(error));
}

/** Returns undefined if the process or file has vanished, and throws any other error. */
export function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (isGone(error)) return undefined;
    throw error;
  }
}

/** Like `unlessGone`, and also undefined for a process that the watchdog may not read, such as another user's. */
export function unlessGoneOrDenied<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (isGone(error) || isDenied(error)) return undefined;
    throw error;
  }
}

/** Returns undefined on any error, for facts that the caller can do without. */
export function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
