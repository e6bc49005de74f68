import { attempt, isGone } from "../errors.ts";
import type { Files } from "../host.ts";

// Descriptors are looked at and never opened: reading a module's stdout would steal its result.

export interface Descriptor {
  fd: string;
  inode: string;
}

/** A process's open sockets or pipes. */
export function readDescriptors(host: Files, pid: number, type: "socket" | "pipe"): Descriptor[] {
  const found: Descriptor[] = [];
  for (const fd of host.list(`/proc/${pid}/fd`)) {
    try {
      const target = host.readLink(`/proc/${pid}/fd/${fd}`);
      if (target.startsWith(`${type}:[`)) found.push({ fd, inode: target.slice(type.length + 2, -1) });
    } catch (error) {
      if (!isGone(error)) throw error;
    }
  }
  return found;
}

export function isWriteEnd(host: Files, pid: number, { fd }: Descriptor): boolean {
  return /\nflags:\t\d*[12]\n/.test(host.readShort(`/proc/${pid}/fdinfo/${fd}`));
}

/** The inode of the pipe behind a descriptor. Undefined if it is anything else, or closed. */
export function readPipe(host: Files, pid: number, fd: number): string | undefined {
  try {
    return /^pipe:\[(\d+)\]$/.exec(host.readLink(`/proc/${pid}/fd/${fd}`))?.[1];
  } catch (error) {
    if (isGone(error)) return undefined;
    throw error;
  }
}

export function holdsPipe(host: Files, pid: number, inode: string | undefined): boolean {
  return readDescriptors(host, pid, "pipe").some((pipe) => pipe.inode === inode);
}

/** The earliest timestamp on its standard pipes, which were made just before it started. */
export function readPipeBirthMs(host: Files, pid: number): number | undefined {
  const times = [0, 1, 2].flatMap((fd) => {
    const info = attempt(() => host.stat(`/proc/${pid}/fd/${fd}`, { followLink: true }));
    return info?.type === "fifo" ? [info.atimeMs, info.ctimeMs] : [];
  });
  return times.length > 0 ? Math.min(...times) : undefined;
}
