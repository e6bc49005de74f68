import { looksLikeWatchdog } from "../ansible/processes/command-line.ts";
import { attempt } from "../linux/errors.ts";
import type { Host } from "../linux/host.ts";
import { readArgv } from "../linux/proc/process.ts";
import type { Proof } from "../model/events.ts";
import type { Scanner } from "./scanner.ts";

/**
 * What the `abort` or `cure` command tells the sidecar just before it sends its signals, so that the sidecar can record
 * them. An announcement never makes the sidecar send a signal.
 */
export type Announcement = { pid: number } & (
  | { command: "abort"; runPid: number }
  /** A module with no `proof` is ended by --force. */
  | { command: "cure"; modules: { pid: number; proof?: Proof | undefined }[] }
);

/**
 * Hands an announcement to the next scan. Returns false if it is malformed, or if its `pid` is not a process that runs
 * that command: a service mesh can make a remote client look local, but cannot start a process in the pod.
 */
export function acceptAnnouncement(host: Host, scanner: Scanner, body: unknown): boolean {
  const announcement = body as Announcement;
  const { answers } = scanner.backgroundReads;
  const acceptOrThrow = (): boolean => {
    const pid = Number(announcement.pid);
    if (pid === host.self.pid || !["abort", "cure"].includes(announcement.command)) return false;
    const argv = readArgv(host, pid);
    // The command may run from a copy of the watchdog, in another container or at another path.
    if (!looksLikeWatchdog(argv) || !argv.includes(announcement.command)) return false;
    if (announcement.command === "abort") {
      const runs = [...scanner.state.runs].filter(([, { sample }]) => sample.pid === announcement.runPid);
      return answers.announcedAborts.push(...runs.map(([id]) => id)) > 0;
    }
    for (const [id, { sample }] of scanner.state.modules) {
      const named = announcement.modules.find((module) => module.pid === sample.pid);
      if (named)
        answers.announcedCures.set(
          id,
          PROOFS.find((proof) => proof === named.proof),
        );
    }
    return answers.announcedCures.size > 0;
  };
  return attempt(acceptOrThrow) ?? false;
}

const PROOFS: readonly Proof[] = ["stack", "directory"];
