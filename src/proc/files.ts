import { closeSync, constants, fstatSync, openSync, readSync } from "node:fs";

// Paths and contents are "byte strings" (latin1), so that names which are not UTF-8 survive a round trip.

const scratch = Buffer.allocUnsafeSlow(16 * 1024);

/** The errno name of a failed call. Its message is never shown: it can quote a path that holds a secret. */
export function errorCode(error: unknown): string {
  const code = (error as NodeJS.ErrnoException | undefined)?.code;
  return typeof code === "string" ? code : error instanceof Error ? error.name : "unknown error";
}

/** A process or file that vanishes is normal; any other failure leaves us not knowing. */
export function isGone(error: unknown): boolean {
  const code = errorCode(error);
  return code === "ENOENT" || code === "ESRCH";
}

export function isDenied(error: unknown): boolean {
  const code = errorCode(error);
  return code === "EACCES" || code === "EPERM";
}

/** For facts that only describe: a failed read leaves them out. */
export function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

export function rawPath(path: string): string | Buffer {
  return /[\x80-\xff]/.test(path) ? Buffer.from(path, "latin1") : path;
}

/** Reads a /proc file that the kernel hands over in one piece. */
export function readShort(path: string): string {
  const fd = openSync(path, constants.O_RDONLY);
  try {
    return readFromStart(fd);
  } finally {
    closeSync(fd);
  }
}

/** The kernel makes the content afresh for each such read. */
export function readFromStart(fd: number): string {
  return scratch.toString("latin1", 0, readSync(fd, scratch, 0, scratch.length, 0));
}

/** Reads a /proc file of any length, stopping once it has `maxBytes`. */
export function readLong(path: string, maxBytes: number): string {
  const fd = openSync(path, constants.O_RDONLY);
  try {
    let text = "";
    while (text.length < maxBytes) {
      const length = readSync(fd, scratch, 0, scratch.length, null);
      if (length === 0) break;
      text += scratch.toString("latin1", 0, length);
    }
    return text;
  } finally {
    closeSync(fd);
  }
}

export interface OpenFile {
  size: number;
  mtimeMs: number;
  read(position: number, length: number): Buffer;
}

/** Opens a file that someone else controls. Never blocks on a FIFO, and refuses all but regular files. */
export function withFile<T>(path: string, use: (file: OpenFile) => T, { followLink = false } = {}): T {
  const flags = constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOCTTY;
  const fd = openSync(rawPath(path), followLink ? flags : flags | constants.O_NOFOLLOW);
  try {
    const stats = fstatSync(fd);
    if (!stats.isFile()) throw Object.assign(new Error("not a regular file"), { code: "EFTYPE" });
    const read = (position: number, length: number): Buffer => {
      const buffer = Buffer.allocUnsafe(Math.max(0, Math.min(length, stats.size - position)));
      return buffer.subarray(0, readSync(fd, buffer, 0, buffer.length, position));
    };
    return use({ size: stats.size, mtimeMs: stats.mtimeMs, read });
  } finally {
    closeSync(fd);
  }
}
