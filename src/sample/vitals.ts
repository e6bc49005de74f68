import type { Proc } from "../ansible/command.ts";
import type { Files } from "../host/host.ts";
import type { ModuleSample, Vitals } from "../modules/sample.ts";
import { readIo, readMainThreadIo, readThreadStatus, readWchan, type ThreadStatus } from "../proc/process.ts";

const RUNNING: ThreadStatus = { state: "R", sleeps: -1, preemptions: 0, threads: 0 };

/** `last` is its sample of the scan before, which spares the reads of what cannot have changed. */
export function readVitals(
  files: Files,
  module: Proc,
  reader: Proc | undefined,
  last: ModuleSample | undefined,
): Vitals {
  const { pid } = module;
  const host = { readShort: files.readKept };
  const readerBytes = reader && readMainThreadIo(host, reader.pid).readBytes;
  // One that runs cannot sleep again without its count of sleeps changing, so that need not be known.
  if (module.stat.state === "R") return { readerBytes, main: RUNNING, io: readIo(host, pid), wchan: "0" };
  const main = readThreadStatus(host, pid, pid);
  const then = last?.vitals;
  const sleepsOn =
    then?.main.state === "S" && main.state === "S" && then.main.sleeps === main.sleeps && then.wchan !== "0";
  if (!sleepsOn) return { readerBytes, main, io: readIo(host, pid), wchan: readWchan(files, pid) };
  // A lone thread that has not woken has done no I/O, and started no other.
  return { readerBytes, main, io: then.main.threads === 1 ? then.io : readIo(host, pid), wchan: then.wchan };
}
