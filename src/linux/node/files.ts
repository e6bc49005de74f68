import {
  accessSync,
  closeSync,
  constants,
  existsSync,
  fstatSync,
  lstatSync,
  opendirSync,
  openSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  readSync,
  rmSync,
  type Stats,
  statfsSync,
  statSync,
  watch,
} from "node:fs";
import { failure } from "../errors.ts";
import type { FileInfo, Files } from "../host.ts";

const scratch = Buffer.allocUnsafeSlow(16 * 1024);
const MAY_BE_MISSING = { throwIfNoEntry: false };

export const linuxFiles: Files = {
  readShort: (path) => readFileSync(path, "utf8"),

  readLong(path, maxBytes) {
    return withDescriptor(path, constants.O_RDONLY, (fd) => {
      let text = "";
      while (text.length < maxBytes) {
        const length = readSync(fd, scratch, 0, scratch.length, null);
        text += scratch.toString("latin1", 0, length);
        // Only argv and the environment end in a NUL, and they fill the buffer for as long as there is more.
        if (length === 0 || (length < scratch.length && scratch[length - 1] === 0)) break;
      }
      return text;
    });
  },

  withFile(path, use, { followLink = false } = {}) {
    const flags = constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOCTTY;
    return withDescriptor(path, followLink ? flags : flags | constants.O_NOFOLLOW, (fd) => {
      const stats = fstatSync(fd);
      if (!stats.isFile()) throw failure("EFTYPE", "not a regular file");
      const read = (position: number, length: number): Buffer => {
        const buffer = Buffer.allocUnsafe(Math.max(0, Math.min(length, stats.size - position)));
        return buffer.subarray(0, readSync(fd, buffer, 0, buffer.length, position));
      };
      return use({ size: stats.size, mtimeMs: stats.mtimeMs, read });
    });
  },

  *entries(path) {
    const directory = opendirSync(raw(path), { encoding: "latin1", bufferSize: 128 });
    try {
      for (let entry = directory.readSync(); entry; entry = directory.readSync()) yield entry.name;
    } finally {
      directory.closeSync();
    }
  },

  stat(path, options) {
    const stats = (options?.followLink ? statSync : lstatSync)(raw(path), MAY_BE_MISSING);
    if (!stats) return undefined;
    const { dev, ino, atimeMs, mtimeMs, ctimeMs, birthtimeMs } = stats;
    return { type: typeOf(stats), id: `${dev}:${ino}`, atimeMs, mtimeMs, ctimeMs, birthtimeMs };
  },

  isWritable(path) {
    try {
      accessSync(raw(path), constants.W_OK | constants.X_OK);
      return true;
    } catch {
      return false;
    }
  },

  hold(path) {
    const fd = openSync(raw(path), constants.O_RDONLY | constants.O_DIRECTORY);
    return { path: `/proc/self/fd/${fd}`, release: () => closeSync(fd) };
  },

  watch(path, onEvent) {
    const options = { persistent: false, encoding: "latin1" } as const;
    return watch(raw(path), options, (type, name) => onEvent({ type, name: name ?? "" }));
  },

  readLink: (path) => readlinkSync(raw(path), "latin1"),
  list: (path) => readdirSync(raw(path), "latin1"),
  exists: (path) => existsSync(raw(path)),
  fileSystemType: (path) => statfsSync(raw(path)).type >>> 0,
  removeTree: (path) => rmSync(raw(path), { recursive: true, force: true }),
};

function raw(path: string): string | Buffer {
  return Buffer.byteLength(path) === path.length ? path : Buffer.from(path, "latin1");
}

function withDescriptor<T>(path: string, flags: number, use: (fd: number) => T): T {
  const fd = openSync(raw(path), flags);
  try {
    return use(fd);
  } finally {
    closeSync(fd);
  }
}

function typeOf(stats: Stats): FileInfo["type"] {
  if (stats.isDirectory()) return "directory";
  if (stats.isFile()) return "file";
  if (stats.isSymbolicLink()) return "link";
  return stats.isFIFO() ? "fifo" : "other";
}
