import { matchesSelector } from "../ansible/resource.ts";
import { attempt } from "../linux/errors.ts";
import type { Host } from "../linux/host.ts";
import { CONFIRM_WITHIN_MS, confirmDelayMs } from "../model/scan.ts";
import { identify, type Run } from "../reconciles/runs/run.ts";
import type { Address } from "../report/http-server.ts";
import { describeAccess } from "../report/messages/abilities.ts";
import { formatResource } from "../report/messages/format.ts";
import type { Announcement } from "../scanner/announcements.ts";
import type { Scanner } from "../scanner/scanner.ts";
import type { State } from "../scanner/state.ts";
import { type CommandResult, unknownResource } from "./result.ts";
import { announce, type SidecarAnswer } from "./sidecar.ts";

// What `abort` and `cure` share: finding the run that the user means, and confirming that its processes are gone.

export function refuse(error: string): CommandResult {
  return { status: 1, error: `nothing was ended: ${error}` };
}

/** The run that RESOURCE names, or else a refusal. If several runs match and only one is stalled, picks that run. */
export function findTarget(
  { runs, health }: State,
  selector: string,
  isStalled = (run: Run): boolean => run.stalled,
): Run | CommandResult {
  if (health.problem) {
    const { summary, nextStep } = describeAccess(health.problem);
    return refuse(`${summary}. ${nextStep}`);
  }
  const matching = [...runs.values()].filter(({ sample }) => matchesSelector(selector, sample));
  const stalled = matching.filter(isStalled);
  const [run, ...others] = stalled.length === 1 ? stalled : matching;
  if (!run) return unknownResource(selector, "running reconcile", [...runs.values()].map(identify));
  if (others.length === 0) return run;
  const jobs = matching.map(({ sample }) => sample.job).join(", ");
  return refuse(`${matching.length} runs match. Repeat the command with one of their job ids: ${jobs}`);
}

export function nameRun({ sample: { resource, job } }: Run): string {
  return resource ? `${formatResource(resource)} (job ${job})` : `job ${job}`;
}

export function nameRunAndTask(run: Run): string {
  const task = run.progress.taskState?.task;
  return task ? `${nameRun(run)} in the task "${task.name}"` : nameRun(run);
}

/** Why dry run forbids a signal, or may forbid it. Undefined if dry run is known to be off. */
export function findDryRun(scanner: Scanner, { sidecar, silence }: SidecarAnswer): string | undefined {
  if (scanner.readDryRun().on || sidecar?.dryRun) return "dry run is on";
  return silence && `${silence}, so it is not known whether dry run is on`;
}

/** Lets the sidecar, if there is one, record what is about to be ended. Returns a line to print if it has not. */
export async function tellSidecar(
  host: Host,
  listen: Address,
  { sidecar, silence }: SidecarAnswer,
  announcement: Announcement,
): Promise<string[]> {
  if (!sidecar && !silence) return [];
  if (sidecar && (await announce(host, listen, announcement))) return [];
  return ["The sidecar could not be told, so its log will not name this command."];
}

/**
 * Repeats `signal`, which returns the processes that it still found, until none is left or the time is up.
 * `signal` throws when a failed read leaves it unsure of what to end. That is tried again too.
 */
export async function signalUntilGone<T>(host: Host, { sampler }: Scanner, run: Run, signal: () => T[]): Promise<T[]> {
  const startedAt = host.monotonicMs();
  for (let sinceMs = 0; ; sinceMs = host.monotonicMs() - startedAt) {
    if (sinceMs >= CONFIRM_WITHIN_MS) return signal();
    if (attempt(signal)?.length === 0) return [];
    await host.sleep(confirmDelayMs(sinceMs));
    sampler.follow(run.sample.id);
  }
}

export function reportSurvivors(run: Run, names: string): CommandResult {
  return { status: 1, error: `SIGKILL did not end ${names} of ${nameRun(run)}. Look for a stuck mount on the node.` };
}
