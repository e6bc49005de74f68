// All that the watchdog asks of the machine. Tests put a simulated host in its place.
// Paths and contents are "byte strings" (latin1), so that names which are not UTF-8 survive a round trip.
// A call that fails throws an error with an errno `code`.

export interface Host extends Files, Clocks {
  readonly self: { pid: number; uid: number; gid: number };
  /** kill(2). Signal 0 asks for permission and sends nothing. */
  signal(pid: number, signal: "SIGKILL" | 0): void;
  /** Whether a helper program is on PATH. */
  hasProgram(name: string): boolean;
  /** Runs a helper program from PATH. Never rejects. */
  run(name: string, args: readonly string[], limits: Limits): Promise<ProgramResult>;
  /** CPU use over the process's life, and resident memory. Undefined if it cannot be had. */
  usage(pid: number): Promise<Usage | undefined>;
  /** One HTTPS request, which trusts only `ca` and follows no redirect. */
  request(request: HttpsRequest): Promise<{ status: number; body: string }>;
  /** One plain HTTP GET, which follows no redirect. */
  get(url: string, limits: Limits): Promise<{ status: number; body: string }>;
}

export interface Clocks {
  monotonicMs(): number;
  wallMs(): number;
  /** A timer that does not start until it is set. Setting it again replaces its delay. */
  timer(callback: () => void): Timer;
  /** With 0, it only gives way to other work. */
  sleep(ms: number): Promise<void>;
}

export interface Timer {
  set(delayMs: number): void;
  clear(): void;
}

export interface Files {
  /** Reads a file of /proc or /sys that the kernel hands over in one piece, as text and not as bytes. */
  readShort(path: string): string;
  /** Reads a file of /proc of any length, stopping once it has `maxBytes`. */
  readLong(path: string, maxBytes: number): string;
  /** Opens a file that someone else controls. Never blocks on a FIFO, and refuses all but regular files. */
  withFile<T>(path: string, use: (file: OpenFile) => T, options?: { followLink?: boolean }): T;
  readLink(path: string): string;
  /** The names in a small directory. */
  list(path: string): string[];
  /** A directory's names, without holding them all if it is large: it may have a hundred thousand. */
  entries(path: string): Iterable<string>;
  /** Undefined if there is no such file. */
  stat(path: string, options?: { followLink?: boolean }): FileInfo | undefined;
  /** Cheaper than `stat`, but says no for any failure. */
  exists(path: string): boolean;
  isWritable(path: string): boolean;
  /** The magic number of statfs(2). */
  fileSystemType(path: string): number;
  /** Keeps a directory within reach, under a path of its own, after the way to it has gone. */
  hold(path: string): HeldDirectory;
  /** Removes a directory with all that is in it, following no link. */
  removeTree(path: string): void;
  /** Inotify a file or a directory with inotify, which opens and reads neither. */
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
  read(position: number, length: number): Buffer;
}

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

/** Only stdout, and only after exit status 0: a helper's stderr can quote its target's secrets. */
export type ProgramResult = { output: string } | { failure: "missing" | "timeout" | "too_long" | "failed" };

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
