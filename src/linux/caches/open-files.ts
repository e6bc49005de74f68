import { closeSync, constants, openSync, readFileSync, readSync } from "node:fs";

// Opening a file of /proc costs more than reading it, so those that every scan reads stay open.

/** Far below the usual limit of 1,024 descriptors. */
const MAX_KEPT = 256;

const scratch = Buffer.allocUnsafeSlow(16 * 1024);
const kept = new Map<string, { fd: number; read: boolean }>();

export function readKept(path: string): string {
  const known = kept.get(path);
  if (known) {
    try {
      known.read = true;
      return readFromStart(known.fd);
    } catch {
      // Its process has gone, and the path may be another's by now.
      close(known, path);
    }
  }
  if (kept.size >= MAX_KEPT) return readFileSync(path, "utf8");
  const fd = openSync(path, constants.O_RDONLY);
  kept.set(path, { fd, read: true });
  return readFromStart(fd);
}

export function closeUnread(): void {
  kept.forEach((file, path) => {
    if (!file.read) close(file, path);
    file.read = false;
  });
}

export function isKept(fd: number): boolean {
  return [...kept.values()].some((file) => file.fd === fd);
}

function close({ fd }: { fd: number }, path: string): void {
  kept.delete(path);
  closeSync(fd);
}

/** The kernel makes the content afresh for each such read. */
function readFromStart(fd: number): string {
  return scratch.toString("utf8", 0, readSync(fd, scratch, 0, scratch.length, 0));
}
