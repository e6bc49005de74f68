import { matchesSelector } from "../../ansible/resource.ts";
import type { Host } from "../../linux/host.ts";
import { printableBytes } from "../../linux/printable.ts";
import type { RunIdentity } from "../../model/events.ts";
import type { Program } from "../../model/wait.ts";
import type { Run } from "../../reconciles/runs/run.ts";
import { formatDuration, nameProgram } from "../../report/messages/format.ts";
import { snapshotOf } from "../../report/snapshot/snapshot.ts";
import type { Scanner } from "../../scanner/scanner.ts";
import type { Invocation } from "../arguments.ts";
import type { CommandResult } from "../result.ts";
import { scanInDetail } from "../scans.ts";
import { findTarget, nameRun, nameRunAndTask, refuse, reportSurvivors, signalUntilGone } from "../target-run.ts";

export async function abort(
  host: Host,
  { settings, resource: selector = "", force }: Invocation,
): Promise<CommandResult> {
  // A stack shows which payload directory is this run's, when other runs use the same module.
  const isSelected = (run: RunIdentity): boolean => matchesSelector(selector, run);
  const scanner = await scanInDetail(host, settings, { trySignal: true, isSelected });
  const { health, scan } = scanner.state;
  const run = findTarget(scanner.state, selector);
  if ("status" in run) return run;
  if (!run.stalled && !force) {
    const quiet = formatDuration(scan.now - run.progress.at);
    const threshold = Number.isFinite(run.limits.stallMs) ? formatDuration(run.limits.stallMs) : "off";
    return refuse(
      `${nameRun(run)} is not stalled. Its last progress was ${quiet} ago, and --stall-after is ${threshold}. --force ends it anyway.`,
    );
  }
  if (health.dryRun.on && !force) return refuse(`dry run is on. --force ends ${nameRun(run)} anyway.`);
  return endRun(host, scanner, run);
}

async function endRun(host: Host, scanner: Scanner, run: Run): Promise<CommandResult> {
  const signalled = new Map<number, Program>();
  // Processes are listed by role, because the kernel names a playbook and all its workers "ansible-playboo".
  const { runs } = await snapshotOf(host, scanner, { inDetail: false });
  const { processes = [] } = runs.find(({ pid }) => pid === run.sample.pid) ?? {};
  const roles = new Map(processes.flatMap(({ pid, role }) => (role === "other" ? [] : [[pid, role]])));
  const list = (programs: Iterable<Program>): string =>
    [...programs].map(({ name, pid }) => nameProgram({ name: roles.get(pid) ?? name, pid })).join(", ");
  let removed: readonly string[] = [];
  const survivors = await signalUntilGone(host, scanner, run, () => {
    const attempt = scanner.aborter.end(run.sample.id, scanner.state);
    for (const program of attempt.survivors) signalled.set(program.pid, program);
    removed = attempt.removed;
    return attempt.survivors;
  });
  if (survivors.length > 0) return reportSurvivors(run, list(survivors));
  const lines = [
    `Ended ${nameRunAndTask(run)}. None of its processes is left.`,
    `  ended    ${list(signalled.values()) || "nothing: the run had just ended by itself"}`,
  ];
  if (removed.length > 0) lines.push(`  removed  ${removed.map((path) => printableBytes(path)).join(", ")}`);
  return { status: 0, text: `${lines.join("\n")}\n` };
}
