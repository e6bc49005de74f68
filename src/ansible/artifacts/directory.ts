import { dirname, resolve } from "node:path";
import {
  attempt,
  errorCode,
  type Files,
  type HeldDirectory,
  type Host,
  type OpenFile,
  type Space,
} from "../../linux/host.ts";
import { readCwd, resolveInRoot, rootOf } from "../../linux/proc.ts";
import type { RunnerArgs } from "../command-line.ts";

/** The artifacts directory according to the runner's argv. Without `-i` the runner makes up a name. */
export function artifactsPath(host: Files, runnerPid: number, args: RunnerArgs): string | undefined {
  const { directory, artifactDir = `${directory}/artifacts`, ident } = args;
  if (ident === undefined) return undefined;
  return attempt(() => resolve(artifactDir.startsWith("/") ? "/" : readCwd(host, runnerPid), artifactDir, ident));
}

/**
 * Holds a run's artifacts directory, since the outcome is written as the runner's /proc/PID/root vanishes.
 * The nearest existing ancestor will do, so that a run seen only once, at its start, still has an outcome.
 */
export function holdArtifacts(host: Files, pid: number, path: string): HeldDirectory | undefined {
  const parts = path.split("/");
  for (const missing of [0, 1, 2]) {
    const nearest = parts.slice(0, parts.length - missing).join("/");
    const held = attempt(() => {
      const resolved = resolveInRoot(host, rootOf(pid), nearest);
      return resolved === undefined ? undefined : host.hold(resolved);
    });
    if (held) return { path: held.path + path.slice(nearest.length), release: held.release };
  }
  return undefined;
}

export function eventsPath(runDir: string): string {
  return `${runDir}/job_events`;
}

/** When the last event was written, by the wall clock. */
export function readLastEventMs(host: Files, artifacts: HeldDirectory): number | undefined {
  const info = attempt(() => host.stat(eventsPath(artifacts.path)));
  return info?.type === "directory" ? info.mtimeMs : undefined;
}

/** A listing checks whether to yield only after this many names, since the check costs as much as visiting a name. */
const NAMES_PER_STEP = 64;

/** Visits a directory's names until `visit` returns true. A directory that vanishes or is unreadable ends early. */
export async function visitNames(host: Host, path: string, visit: (name: string) => unknown): Promise<void> {
  try {
    let names = 0;
    for (const name of host.entries(path)) {
      if (++names % NAMES_PER_STEP === 0) await host.yieldIfDue();
      if (visit(name) === true) return;
    }
  } catch (error) {
    // Artifacts are rotated away at any time, and vanish with the operator's container.
    throwIfExhausted(error);
  }
}

/** A watchdog that is out of descriptors or memory must read again later, rather than find the artifacts empty. */
function throwIfExhausted(error: unknown): undefined {
  if (["EMFILE", "ENFILE", "ENOMEM"].includes(errorCode(error))) throw error;
  return undefined;
}

export function readMtimeMs(host: Files, path: string): number | undefined {
  return attempt(() => host.stat(path)?.mtimeMs);
}

export function readTail(file: OpenFile, bytes: number): string {
  return file.read(Math.max(0, file.size - bytes), bytes).toString("latin1");
}

// The small files of a run's artifacts directory, which the runner writes as it ends.

const RECAP_BYTES = 4096;

type Status = { outcome: "successful" | "failed"; endedMs: number } | { outcome: "interrupted" | "unknown" };

/** Reads the `status` file. The runner's exit status is no guide, as it can be 0 after the playbook was killed. */
export function readStatus(host: Host, runDir: string): Status {
  const status = readValue(host, `${runDir}/status`);
  if (status?.value === "successful") return { outcome: "successful", endedMs: status.writtenMs };
  if (status && ["failed", "timeout", "canceled"].includes(status.value)) {
    return { outcome: "failed", endedMs: status.writtenMs };
  }
  // A directory that was removed while it was held open lists as empty. `rc` is written after `status`.
  const names = attempt(() => host.list(runDir)) ?? [];
  const isInterrupted = names.length > 0 && !names.includes("status") && !names.includes("rc");
  return { outcome: isInterrupted ? "interrupted" : "unknown" };
}

/** The runner's own word for the outcome, which tells a failure from a timeout or a cancellation. */
export function readStatusWord(host: Host, runDir: string): string | undefined {
  return readValue(host, `${runDir}/status`)?.value;
}

/** The runner writes "None" for a playbook that had no exit status, and a negative number in subprocess mode. */
export function playbookDiedOfSignal(host: Host, runDir: string): boolean {
  return /^(None|-\d+)$/.test(readValue(host, `${runDir}/rc`)?.value ?? "");
}

/** Whether stdout ends in a recap with no failed or rescued task, which makes listing the events needless. */
export function hasCleanRecap(host: Host, runDir: string): boolean {
  const tail = attempt(() => host.withFile(`${runDir}/stdout`, (file) => readTail(file, RECAP_BYTES))) ?? "";
  const [, ...recaps] = tail.split(/^PLAY RECAP /m);
  const recap = recaps.at(-1) ?? "";
  return /rescued=0/.test(recap) && !/(failed|rescued)=[1-9]/.test(recap);
}

function readValue(host: Host, path: string): { value: string; writtenMs: number } | undefined {
  try {
    return host.withFile(path, (file) => ({ value: file.read(0, 32).toString().trim(), writtenMs: file.mtimeMs }));
  } catch (error) {
    return throwIfExhausted(error);
  }
}

/** With less room than this, the runner cannot write a task's events. */
const FULL = { bytes: 64 * 1024, inodes: 4 };
/** A volume is nearly full with less than a tenth of its room left, unless that is still more than this. */
const PLENTY = { bytes: 2 ** 30, inodes: 50_000 };
const NEARLY_FULL_SHARE = 0.1;
/** The state of a volume says nothing about a run that ended longer ago than this. */
const RECENT_MS = 60_000;
/** A kill can cut off one write by the runner and one by the playbook. */
const MAX_CUT_OFF_WRITES = 2;

/** Whether a run that has no status could not write its artifacts for lack of room. */
export async function ranOutOfSpace(host: Host, runDir: string): Promise<boolean> {
  // On a full volume a file can still be created, but stays empty.
  if (attempt(() => host.withFile(`${runDir}/command`, ({ size }) => size)) === 0) return true;
  // An event is written under a temporary name, which it keeps if the write fails.
  let failedWrites = 0;
  await visitNames(host, eventsPath(runDir), (name) => name.endsWith(".tmp") && ++failedWrites > MAX_CUT_OFF_WRITES);
  return failedWrites > MAX_CUT_OFF_WRITES || isFullNow(host, runDir);
}

function isFullNow(host: Host, runDir: string): boolean {
  if (host.wallMs() - (readMtimeMs(host, eventsPath(runDir)) ?? host.wallMs()) > RECENT_MS) return false;
  // The runner may have been unable to make the run's directory.
  const existing = [runDir, dirname(runDir), dirname(dirname(runDir))].find((path) => host.exists(path));
  const space = existing && attempt(() => host.space(existing));
  return space ? findShortage(space, (unit) => FULL[unit]) !== undefined : false;
}

/** What a volume has little left of, if anything. */
export function findNearShortage(space: Space): keyof Space | undefined {
  return findShortage(space, (unit) => Math.min(PLENTY[unit], NEARLY_FULL_SHARE * space[unit].total));
}

function findShortage(space: Space, minimumOf: (unit: keyof Space) => number): keyof Space | undefined {
  return (["bytes", "inodes"] as const).find((unit) => space[unit].total > 0 && space[unit].free < minimumOf(unit));
}

/** The runner writes `command` just before it starts the playbook. `latest` is a symbolic link, not a run. */
export function readStartMs(host: Host, runDir: string): number | undefined {
  const directory = host.stat(runDir);
  if (directory?.type !== "directory") return undefined;
  const commandMs = host.stat(`${runDir}/command`)?.mtimeMs;
  return commandMs ?? (host.exists(eventsPath(runDir)) ? directory.birthtimeMs || directory.mtimeMs : undefined);
}
