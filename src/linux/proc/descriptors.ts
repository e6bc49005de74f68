import { unlessGone } from "../errors.ts";
import type { Files } from "../host.ts";

// Descriptors are inspected and never opened: reading a module's stdout would steal its result.

interface Descriptor {
  fd: string;
  inode: string;
}

/** A process's open sockets or pipes. */
export function readDescriptors(host: Files, pid: number, type: "socket" | "pipe"): Descriptor[] {
  return host.list(`/proc/${pid}/fd`).flatMap((fd) => {
    const inode = readInode(host, pid, fd, type);
    return inode === undefined ? [] : [{ fd, inode }];
  });
}

/** What each of a process's descriptors leads to, by descriptor. */
export function readTargets(host: Files, pid: number): Map<string, string | undefined> {
  const targetOf = (fd: string): string | undefined => unlessGone(() => host.readLink(`/proc/${pid}/fd/${fd}`));
  return new Map(host.list(`/proc/${pid}/fd`).map((fd) => [fd, targetOf(fd)]));
}

function readInode(host: Files, pid: number, fd: string | number, type: "socket" | "pipe"): string | undefined {
  const target = unlessGone(() => host.readLink(`/proc/${pid}/fd/${fd}`));
  return target?.startsWith(`${type}:[`) ? target.slice(`${type}:[`.length, -1) : undefined;
}

export function isWriteEnd(host: Files, pid: number, { fd }: Descriptor): boolean {
  return /\nflags:\t\d*[12]\n/.test(host.readShort(`/proc/${pid}/fdinfo/${fd}`));
}

/** The inode of the pipe behind a descriptor. Undefined if it is anything else, or closed. */
export function readPipe(host: Files, pid: number, fd: number): string | undefined {
  return readInode(host, pid, fd, "pipe");
}

export function holdsPipe(host: Files, pid: number, inode: string | undefined): boolean {
  return readDescriptors(host, pid, "pipe").some((pipe) => pipe.inode === inode);
}

/** The earliest timestamp on a process's stdin, stdout and stderr pipes, which were made just before it started. */
export function readPipeBirthMs(host: Files, pid: number): number | undefined {
  const times = [0, 1, 2].flatMap((fd) => {
    const info = unlessGone(() => host.stat(`/proc/${pid}/fd/${fd}`, { followLink: true }));
    return info?.type === "fifo" ? [info.atimeMs, info.ctimeMs] : [];
  });
  return times.length > 0 ? Math.min(...times) : undefined;
}
