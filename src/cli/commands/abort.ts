import type { Host } from "../../linux/host.ts";
import { printableBytes } from "../../linux/printable.ts";
import type { Program } from "../../model/wait.ts";
import type { Run } from "../../reconciles/runs/run.ts";
import { formatDuration, nameProgram } from "../../report/messages/format.ts";
import { snapshotOf } from "../../report/snapshot/snapshot.ts";
import type { Scanner } from "../../scanner/scanner.ts";
import type { Invocation } from "../arguments.ts";
import type { CommandResult } from "../result.ts";
import { scanInDetail } from "../scans.ts";
import { askSidecar } from "../sidecar.ts";
import {
  findDryRun,
  findTarget,
  nameRun,
  nameRunAndTask,
  refuse,
  reportSurvivors,
  signalUntilGone,
  tellSidecar,
} from "../target-run.ts";

export async function abort(
  host: Host,
  { settings, resource: selector = "", force }: Invocation,
): Promise<CommandResult> {
  const answer = await askSidecar(host, settings.listen);
  const { sidecar } = answer;
  // The run's stack shows which payload directory is its own, when other runs use the same module.
  const scanner = await scanInDetail(host, settings, { trySignal: true, selector, sidecar });
  const { scan } = scanner.state;
  // The sidecar has watched the run for longer, and its --stall-after is the one that raised the alert.
  const viewOf = ({ sample }: Run) => sidecar?.runs.find(({ pid }) => pid === sample.pid);
  const isStalled = (run: Run): boolean => (viewOf(run) ?? run).stalled;
  const run = findTarget(scanner.state, selector, isStalled);
  if ("status" in run) return run;
  if (!isStalled(run) && !force) {
    const quiet = formatDuration(1000 * (viewOf(run)?.quietSeconds ?? (scan.now - run.progress.at) / 1000));
    return refuse(
      `${nameRun(run)} is not stalled. Its last progress was ${quiet} ago, which is within --stall-after. --force ends it anyway.`,
    );
  }
  const dryRun = findDryRun(scanner, answer);
  if (dryRun && !force) return refuse(`${dryRun}. --force ends ${nameRun(run)} anyway.`);
  const announcement = { command: "abort", pid: host.self.pid, runPid: run.sample.pid } as const;
  return endRun(host, scanner, run, () => tellSidecar(host, settings.listen, answer, announcement));
}

async function endRun(
  host: Host,
  scanner: Scanner,
  run: Run,
  announce: () => Promise<string[]>,
): Promise<CommandResult> {
  const signalled = new Map<number, Program>();
  // Processes are listed by role, because the kernel names a playbook and all its workers "ansible-playboo".
  const { runs } = await snapshotOf(host, scanner, { inDetail: false });
  const { processes = [] } = runs.find(({ pid }) => pid === run.sample.pid) ?? {};
  const roles = new Map(processes.flatMap(({ pid, role }) => (role === "other" ? [] : [[pid, role]])));
  const list = (programs: Iterable<Program>): string =>
    [...programs].map(({ name, pid }) => nameProgram({ name: roles.get(pid) ?? name, pid })).join(", ");
  const notes = await announce();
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
  return { status: 0, text: `${[...lines, ...notes].join("\n")}\n` };
}
