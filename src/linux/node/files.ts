import * as fs from "node:fs";
import { errnoError, type FileInfo, type Files } from "../host.ts";

const scratch = Buffer.allocUnsafeSlow(16 * 1024);

export const linuxFiles: Files = {
  readShort: (path) => fs.readFileSync(path, "utf8"),

  readLong(path, maxBytes) {
    return withDescriptor(path, fs.constants.O_RDONLY, (fd) => {
      let text = "";
      while (text.length < maxBytes) {
        const length = fs.readSync(fd, scratch, 0, scratch.length, null);
        text += scratch.toString("latin1", 0, length);
        // Only cmdline and environ end in a NUL, and a short read of either is the last. That saves a system call.
        if (length === 0 || (length < scratch.length && scratch[length - 1] === 0)) break;
      }
      return text;
    });
  },

  *lines(path) {
    const fd = fs.openSync(nativePath(path), fs.constants.O_RDONLY);
    try {
      let rest = "";
      const readMore = (): number => fs.readSync(fd, scratch, 0, scratch.length, null);
      for (let length = readMore(); length > 0; length = readMore()) {
        const lines = (rest + scratch.toString("latin1", 0, length)).split("\n");
        rest = lines.pop() ?? "";
        yield* lines;
      }
      if (rest !== "") yield rest;
    } finally {
      fs.closeSync(fd);
    }
  },

  withFile(path, use, { followLink = false } = {}) {
    const flags = fs.constants.O_RDONLY | fs.constants.O_NONBLOCK | fs.constants.O_NOCTTY;
    return withDescriptor(path, followLink ? flags : flags | fs.constants.O_NOFOLLOW, (fd) => {
      const stats = fs.fstatSync(fd);
      if (!stats.isFile()) throw errnoError("EFTYPE", "not a regular file");
      const read = (position: number, length: number, into?: Buffer): Buffer => {
        const bytes = Math.max(0, Math.min(length, stats.size - position));
        const buffer = into ?? Buffer.allocUnsafe(bytes);
        return buffer.subarray(0, fs.readSync(fd, buffer, 0, bytes, position));
      };
      return use({ size: stats.size, mtimeMs: stats.mtimeMs, read });
    });
  },

  *entries(path) {
    const directory = fs.opendirSync(nativePath(path), { encoding: "latin1", bufferSize: 128 });
    try {
      for (let entry = directory.readSync(); entry; entry = directory.readSync()) yield entry.name;
    } finally {
      directory.closeSync();
    }
  },

  stat(path, options) {
    const stats = (options?.followLink ? fs.statSync : fs.lstatSync)(nativePath(path), { throwIfNoEntry: false });
    if (!stats) return undefined;
    const { dev, ino, atimeMs, mtimeMs, ctimeMs, birthtimeMs } = stats;
    return { type: typeOf(stats), id: `${dev}:${ino}`, atimeMs, mtimeMs, ctimeMs, birthtimeMs };
  },

  hold(path) {
    const fd = fs.openSync(nativePath(path), fs.constants.O_RDONLY | fs.constants.O_DIRECTORY);
    return { path: `/proc/self/fd/${fd}`, release: () => fs.closeSync(fd) };
  },

  watch(path, onEvent) {
    const options = { persistent: false, encoding: "latin1" } as const;
    return fs.watch(nativePath(path), options, (type, name) => onEvent({ type, name: name ?? "" }));
  },

  space(path) {
    const { bsize, blocks, bavail, files, ffree } = fs.statfsSync(nativePath(path));
    return { bytes: { free: bavail * bsize, total: blocks * bsize }, inodes: { free: ffree, total: files } };
  },

  readLink: (path) => fs.readlinkSync(nativePath(path), "latin1"),
  list: (path) => fs.readdirSync(nativePath(path), "latin1"),
  isWritable: (path) => hasAccess(nativePath(path), fs.constants.W_OK | fs.constants.X_OK),
  exists: (path) => fs.existsSync(nativePath(path)),
  fileSystemType: (path) => fs.statfsSync(nativePath(path)).type >>> 0,
  removeTree: (path) => fs.rmSync(nativePath(path), { recursive: true, force: true }),
};

export function hasAccess(path: fs.PathLike, mode: number): boolean {
  try {
    fs.accessSync(path, mode);
    return true;
  } catch {
    return false;
  }
}

/** Node would encode a string as UTF-8, so a byte string that is not ASCII goes as a buffer. */
function nativePath(path: string): string | Buffer {
  return Buffer.byteLength(path) === path.length ? path : Buffer.from(path, "latin1");
}

function withDescriptor<T>(path: string, flags: number, use: (fd: number) => T): T {
  const fd = fs.openSync(nativePath(path), flags);
  try {
    return use(fd);
  } finally {
    fs.closeSync(fd);
  }
}

function typeOf(stats: fs.Stats): FileInfo["type"] {
  if (stats.isDirectory()) return "directory";
  if (stats.isFile()) return "file";
  if (stats.isSymbolicLink()) return "link";
  return stats.isFIFO() ? "fifo" : "other";
}
