import { resolve } from "node:path";
import { attempt } from "../../linux/errors.ts";
import type { Files, HeldDirectory } from "../../linux/host.ts";
import { readCwd, resolveInRoot, rootOf } from "../../linux/proc/paths.ts";
import { readVariables } from "../../linux/proc/process.ts";
import type { RunnerArgs } from "../processes/runner-args.ts";

/** The artifacts directory of a process's run. The runner exports this variable, and its descendants inherit it. */
export function readArtifactsVariable(host: Files, pid: number): string | undefined {
  return attempt(() => readVariables(host, pid, ["AWX_ISOLATED_DATA_DIR"])[0]);
}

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

/** When the last event was written, by the wall clock. */
export function readLastEventMs(host: Files, artifacts: HeldDirectory): number | undefined {
  const info = attempt(() => host.stat(`${artifacts.path}/job_events`));
  return info?.type === "directory" ? info.mtimeMs : undefined;
}
