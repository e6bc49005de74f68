import { matchesSelector } from "../../ansible/resource.ts";
import type { Host } from "../../linux/host.ts";
import { printableBytes } from "../../linux/printable.ts";
import { CONFIRM_WITHIN_MS, confirmDelayMs } from "../../model/scan.ts";
import type { Program } from "../../model/wait.ts";
import type { Run } from "../../reconciles/runs/run.ts";
import { formatDuration } from "../../report/messages/format.ts";
import { snapshotOf } from "../../report/snapshot/snapshot.ts";
import type { Scanner } from "../../scanner/scanner.ts";
import type { Invocation } from "../arguments.ts";
import { scanInDetail } from "../look.ts";
import type { Answer } from "../result.ts";
import { findTarget, nameRun, refuse } from "../target-run.ts";

export async function abort(host: Host, { settings, resource: selector = "", force }: Invocation): Promise<Answer> {
  // A stack tells the run's payload directory from its twins'.
  const scanner = await scanInDetail(host, settings, {
    trySignal: true,
    isSelected: (run) => matchesSelector(selector, run),
  });
  const { health, scan } = scanner.state;
  const run = findTarget(scanner.state, selector);
  if ("status" in run) return run;
  if (!run.stalled && !force) {
    const [quiet, threshold] = [scan.now - run.progress.at, run.limits.stallMs].map((ms) =>
      Number.isFinite(ms) ? formatDuration(ms) : "off",
    );
    return refuse(
      `${nameRun(run)} is not stalled. Its last progress was ${quiet} ago, and --stall-after is ${threshold}. --force ends it anyway.`,
    );
  }
  if (health.dryRun.on && !force) return refuse(`dry run is on. --force ends ${nameRun(run)} anyway.`);
  return endRun(host, scanner, run);
}

async function endRun(host: Host, scanner: Scanner, run: Run): Promise<Answer> {
  const signalled = new Map<number, Program>();
  // The kernel's name for a playbook and its workers is "ansible-playboo".
  const { runs } = await snapshotOf(host, scanner, { inDetail: false });
  const { processes = [] } = runs.find(({ pid }) => pid === run.sample.pid) ?? {};
  const roles = new Map(processes.flatMap(({ pid, role }) => (role === "other" ? [] : [[pid, role]])));
  const list = (programs: Iterable<Program>): string =>
    [...programs].map(({ name, pid }) => `${roles.get(pid) ?? name} (pid ${pid})`).join(", ");
  const startedAt = host.monotonicMs();
  for (let sinceMs = 0; ; sinceMs = host.monotonicMs() - startedAt) {
    const { survivors, removed } = scanner.aborter.end(run.sample.id, scanner.state);
    for (const program of survivors) signalled.set(program.pid, program);
    if (survivors.length === 0) {
      const task = run.progress.taskState?.task;
      const lines = [
        `Ended ${nameRun(run)}${task ? ` in the task "${task.name}"` : ""}. Nothing is left of it.`,
        `  ended    ${list(signalled.values()) || "nothing: it had just ended by itself"}`,
        ...(removed.length > 0
          ? [`  removed  ${removed.map((directory) => printableBytes(directory)).join(", ")}`]
          : []),
      ];
      return { status: 0, text: `${lines.join("\n")}\n` };
    }
    if (sinceMs >= CONFIRM_WITHIN_MS)
      return { status: 1, error: `could not end all of ${nameRun(run)}. Still there: ${list(survivors)}` };
    await host.sleep(confirmDelayMs(sinceMs));
    scanner.sampler.follow(run.sample.id);
  }
}
