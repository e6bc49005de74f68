import type { Proc } from "../../ansible/command.ts";
import type { Files } from "../../host/host.ts";
import { readIo, readThreadStatus, readWchan, type ThreadStatus } from "../../proc/process.ts";
import type { Counters } from "../sample.ts";

const RUNNING: ThreadStatus = { state: "R", sleeps: -1, preemptions: 0, threads: 0 };

/** `last` holds the counters of the scan before, which spares the reads of what cannot have changed. */
export function readCounters(files: Files, module: Proc, last: Counters | undefined): Counters {
  const { pid } = module;
  const host = { readShort: files.readKept };
  // A thread that runs cannot sleep again without its count of sleeps changing, so that count need not be known.
  if (module.stat.state === "R") return { main: RUNNING, io: readIo(host, pid), wchan: "0" };
  const main = readThreadStatus(host, pid, pid);
  const sleepsOn =
    last?.main.state === "S" && main.state === "S" && last.main.sleeps === main.sleeps && last.wchan !== "0";
  if (!sleepsOn) return { main, io: readIo(host, pid), wchan: readWchan(files, pid) };
  // A lone thread that has not woken has done no I/O, and started no other thread.
  return { main, io: last.main.threads === 1 ? last.io : readIo(host, pid), wchan: last.wchan };
}
