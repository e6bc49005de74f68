import { unlessGoneOrDenied } from "../../linux/errors.ts";
import type { Files } from "../../linux/host.ts";
import { isWriteEnd, readDescriptors, readPipe } from "../../linux/proc/descriptors.ts";
import type { Proc } from "./command-line.ts";
import type { ProcessIndex } from "./process-index.ts";

/**
 * Leaves out the processes through which an ssh master reaches its host, as with ProxyJump or ProxyCommand.
 * The run that first needed the master started them, but every run that shares the master depends on them.
 * Throws if a read fails, since any of the processes may then be such a transport.
 */
export function withoutSshTransports(
  host: Files,
  { helpers, table }: ProcessIndex,
  processes: readonly Proc[],
): Proc[] {
  const masters = [...helpers].map(({ pid }) => readPipeEnds(host, pid));
  // A transport has the master on its stdin and answers through another pipe, unlike an ssh client or its worker.
  const isTransport = ({ pid }: Proc): boolean => {
    const stdin = unlessGoneOrDenied(() => readPipe(host, pid, 0));
    const master = masters.find(({ writes }) => stdin !== undefined && writes.includes(stdin));
    return master !== undefined && readPipeEnds(host, pid).writes.some((pipe) => master.reads.includes(pipe));
  };
  const transports = masters.length > 0 ? processes.filter(isTransport) : [];
  const shared = new Set(transports.flatMap((transport) => table.subtree(transport)));
  return processes.filter((process) => !shared.has(process));
}

/** The inodes of a process's pipes, by the end that it holds. */
function readPipeEnds(host: Files, pid: number): { reads: string[]; writes: string[] } {
  const ends = { reads: [] as string[], writes: [] as string[] };
  for (const pipe of unlessGoneOrDenied(() => readDescriptors(host, pid, "pipe")) ?? []) {
    ends[unlessGoneOrDenied(() => isWriteEnd(host, pid, pipe)) ? "writes" : "reads"].push(pipe.inode);
  }
  return ends;
}
