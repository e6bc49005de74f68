import { closeSync, constants, openSync, statSync } from "node:fs";
import { resolve } from "node:path";
import { attempt, rawPath, withFile } from "../proc/files.ts";
import { readCwd, resolveInRoot, rootOf } from "../proc/paths.ts";
import { readVariables } from "../proc/process.ts";
import type { RunnerArgs } from "./runner.ts";

/** The artifacts directory of the run that started this process. The runner exports it, and all below inherit it. */
export function readRunMarker(pid: number): string | undefined {
  return attempt(() => readVariables(pid, ["AWX_ISOLATED_DATA_DIR"])[0]);
}

/** A run's artifacts directory, held open: the outcome is written as the runner's /proc/PID/root vanishes. */
export class Artifacts {
  private constructor(
    private readonly fd: number,
    private readonly path: string,
  ) {}

  /** Holds the nearest directory that exists yet, so that a run seen only once, at its start, has an outcome. */
  static open(runnerPid: number, path: string): Artifacts | undefined {
    const parts = path.split("/");
    for (const missing of [0, 1, 2]) {
      const held = parts.slice(0, parts.length - missing).join("/");
      const fd = attempt(() => {
        const resolved = resolveInRoot(rootOf(runnerPid), held);
        return resolved && openSync(rawPath(resolved), constants.O_RDONLY | constants.O_DIRECTORY);
      });
      if (typeof fd === "number") return new Artifacts(fd, `/proc/self/fd/${fd}${path.slice(held.length)}`);
    }
    return undefined;
  }

  get eventsPath(): string {
    return `${this.path}/job_events`;
  }

  /** When the last event was written, by the wall clock. */
  lastEventMs(): number | undefined {
    const stats = attempt(() => statSync(rawPath(this.eventsPath), { throwIfNoEntry: false }));
    return stats?.isDirectory() ? stats.mtimeMs : undefined;
  }

  /** The runner's exit status is no guide: it can be 0 after its playbook was killed. */
  outcome(): "successful" | "failed" | "unknown" {
    const status = attempt(() => withFile(`${this.path}/status`, (file) => file.read(0, 32).toString().trim()));
    if (status === "successful") return "successful";
    return status === "failed" || status === "timeout" || status === "canceled" ? "failed" : "unknown";
  }

  close(): void {
    closeSync(this.fd);
  }
}

/** Where the runner's argv says that its artifacts go. Without `-i` it makes up a name. */
export function artifactsPath(runnerPid: number, args: RunnerArgs): string | undefined {
  const { directory, artifactDir = `${directory}/artifacts`, ident } = args;
  if (ident === undefined) return undefined;
  return attempt(() => resolve(artifactDir.startsWith("/") ? "/" : readCwd(runnerPid), artifactDir, ident));
}
