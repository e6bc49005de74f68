import { type Proc, ProcessTable, toProgram } from "../../ansible/process-table.ts";
import { resourceSelector } from "../../ansible/resource.ts";
import { Scope } from "../../ansible/roles.ts";
import { StackReader } from "../../ansible/stack.ts";
import { isWithoutResult } from "../../hangs/verdict.ts";
import type { Announcement } from "../../inspection/abort-log.ts";
import { checkAccess } from "../../inspection/access.ts";
import { Watchdog } from "../../inspection/watchdog.ts";
import type { Host } from "../../linux/host.ts";
import { printableBytes } from "../../linux/printable.ts";
import { ObservedClock, readMoment, seconds } from "../../linux/time.ts";
import { readDryRun } from "../../model/policy.ts";
import { endRun, killUntilGone, readRunModules } from "../../reconciles/abort.ts";
import { quietMsOf, readRun } from "../../reconciles/run.ts";
import { findRuns, gatherMembers, type RunProcesses } from "../../reconciles/run-processes.ts";
import { describeAccess } from "../../report/messages/abilities.ts";
import { formatDuration, formatResource, nameProgram } from "../../report/messages/format.ts";
import { nameModule } from "../../report/messages/stalls.ts";
import type { ModuleView, RunView } from "../../report/views.ts";
import type { Invocation } from "../arguments.ts";
import { look } from "../look.ts";
import { type CommandResult, unknownResource } from "../result.ts";
import { announce, askSidecar } from "../sidecar.ts";

// Both commands go by the sidecar's verdict, check each process's identity, and send their own signals.

const ASK_AGAIN_MS = 500;
const MAX_TRIES = 10;

export async function cure(host: Host, invocation: Invocation, triesLeft = MAX_TRIES): Promise<CommandResult> {
  const { force } = invocation;
  const target = await findTarget(host, invocation);
  if ("status" in target) return target;
  const { view: run, processes, dryRun } = target;
  // The sidecar reads a module's stack a moment after the module has finished.
  const awaitsStack = run.modules.some(({ isAwaited, state, finish }) => isAwaited && state !== "working" && !finish);
  if (awaitsStack && triesLeft > 0) {
    await host.sleep(ASK_AGAIN_MS);
    return cure(host, invocation, triesLeft - 1);
  }

  // The verdict holds only for the very process that it is about.
  const processOf = ({ pid, startMs }: ModuleView): Proc | undefined =>
    processes.members.find((member) => member.pid === pid && member.stat.startMs === startMs);
  const awaited = run.modules.filter((module) => module.isAwaited && processOf(module));
  if (awaited.length === 0)
    return refuse(`${nameRun(run)} waits for no module. "ansible-watchdog ps" shows its state.`);
  const finished = awaited.filter(({ finish }) => finish);
  const verdicts = awaited.map(({ module, pid, reason }) => `\n  ${nameModule(module, pid)}: ${reason}`).join("");
  if (finished.length === 0 && awaited.length > 1)
    return refuse(`none of the modules of ${nameRun(run)} shows that it has finished.${verdicts}`);
  if (finished.length === 0 && !force) {
    return refuse(
      `the module of ${nameRun(run)} does not show that it has finished. --force ends it anyway, which fails the task if the module is still at work.${verdicts}`,
    );
  }
  if (dryRun && !force) return refuse(`${dryRun}. --force ends the module of ${nameRun(run)} anyway.`);

  const modules = finished.length > 0 ? finished : awaited;
  const announced = modules.map(({ pid, finish }) => ({ pid, proof: finish?.proof }));
  const notes = await target.tellSidecar({ command: "cure", pid: host.self.pid, modules: announced });
  const targets = modules.flatMap((module) => processOf(module) ?? []);
  const { signalled = [], survivors = [] } = (await killUntilGone(host, targets, { expand: gatherMembers })) ?? {};
  if (survivors.length > 0) return reportSurvivors(run, listProcesses(run, survivors));
  const children = signalled.filter(({ id }) => !targets.some((module) => module.id === id));
  const lines = modules.flatMap(({ module, pid, finish, reason }) => [
    `Ended ${nameModule(module, pid)} of ${nameRunAndTask(run)}.`,
    finish ? `  finished  ${finish.text}` : "  forced    the task fails unless the module had written its result",
    `  verdict   ${reason}`,
  ]);
  if (children.length > 0) lines.push(`  children  ${listProcesses(run, children)}`);
  return { status: 0, text: `${[...lines, ...notes].join("\n")}\n` };
}

export async function abort(host: Host, invocation: Invocation): Promise<CommandResult> {
  const { settings, force } = invocation;
  const target = await findTarget(host, invocation);
  if ("status" in target) return target;
  const { view: run, processes, dryRun } = target;
  const isAtWork = ({ pid }: Proc): boolean =>
    run.modules.some((module) => module.pid === pid && isWithoutResult(module));
  const modules = await readRunModules(processes, new StackReader(host, settings.stacks), isAtWork);

  // The sidecar's view of the run can be seconds old, and py-spy takes time too, so progress is read again here.
  const moment = readMoment(host, new ObservedClock(host, settings.intervalMs));
  const fresh = await readRun(host, processes, undefined, { moment, policy: settings, operatorId: undefined });
  const isProgressGuessed = Boolean(fresh.taskState?.unreadBefore);
  // The fresh quiet time goes by the wall clock, which may have stepped, so it must be far below the sidecar's to count.
  const hasResumed = !isProgressGuessed && seconds(quietMsOf(fresh)) < run.quietSeconds / 2;
  if ((!run.stalled || hasResumed) && !force) {
    const quiet = formatDuration(hasResumed ? quietMsOf(fresh) : 1000 * run.quietSeconds);
    return refuse(
      `${nameRun(run)} is not stalled. Its last progress was ${quiet} ago, which is within --stall-after. --force ends it anyway.`,
    );
  }
  if (dryRun && !force) return refuse(`${dryRun}. --force ends ${nameRun(run)} anyway.`);

  const notes = await target.tellSidecar({ command: "abort", pid: host.self.pid, runPid: run.pid });
  const { signalled = [], survivors = [], removed = [] } = (await endRun(host, processes, modules)) ?? {};
  if (survivors.length > 0) return reportSurvivors(run, listProcesses(run, survivors));
  const lines = [
    `Ended ${nameRunAndTask(run)}. None of its processes is left.`,
    `  ended    ${listProcesses(run, signalled) || "nothing: the run had just ended by itself"}`,
  ];
  if (removed.length > 0) lines.push(`  removed  ${removed.map((path) => printableBytes(path)).join(", ")}`);
  return { status: 0, text: `${[...lines, ...notes].join("\n")}\n` };
}

interface Target {
  /** The sidecar's view of the run, or else the command's own. */
  view: RunView;
  /** The run's processes, as the command has just read them. */
  processes: RunProcesses;
  /** Why dry run forbids a signal, or may forbid it. Undefined if dry run is known to be off. */
  dryRun: string | undefined;
  /** Lets the sidecar, if there is one, record what is about to be ended. Returns a line to print if it has not. */
  tellSidecar(announcement: Announcement): Promise<string[]>;
}

/** The run that RESOURCE names, or else a refusal. If several runs match and only one is stalled, picks that run. */
async function findTarget(
  host: Host,
  { settings, resource: selector = "" }: Invocation,
): Promise<Target | CommandResult> {
  const { sidecar, silence } = await askSidecar(host, settings.listen, selector);
  const snapshot = sidecar ?? (await look(new Watchdog(host, settings), selector));

  const table = await ProcessTable.readAll(host);
  const scope = new Scope(host, settings.rootPid);
  const { problem } = checkAccess(
    { host, table, scope, trySignal: true, signalError: undefined, hasSeenOperator: false, now: 0 },
    undefined,
  );
  if (problem) return refuse(Object.values(describeAccess(problem)).join(". "));
  const running = findRuns(host, table, scope);
  const matching = snapshot.runs.flatMap((view) => {
    const processes = running.find(({ root }) => root.pid === view.pid && root.stat.startMs === view.startMs);
    return processes ? { view, processes } : [];
  });
  const stalled = matching.filter(({ view }) => view.stalled);
  const [run, ...others] = stalled.length === 1 ? stalled : matching;
  if (!run) return unknownResource(selector, "running reconcile", running);
  if (others.length > 0) {
    const names = matching.map(({ view: { job, resource } }) =>
      job === selector && resource ? resourceSelector(resource) : job,
    );
    return refuse(`${matching.length} runs match. Repeat the command with one of these: ${names.join(", ")}`);
  }

  const isDryRun = readDryRun(host, settings).on || sidecar?.dryRun;
  return {
    ...run,
    dryRun: isDryRun ? "dry run is on" : silence && `${silence}, so it is not known whether dry run is on`,
    async tellSidecar(announcement) {
      const isUntold = sidecar ? !(await announce(host, settings.listen, announcement)) : silence !== undefined;
      return isUntold ? ["The sidecar could not be told, so its log will not name this command."] : [];
    },
  };
}

function refuse(error: string): CommandResult {
  return { status: 1, error: `nothing was ended: ${error}` };
}

function nameRun({ resource, job }: RunView): string {
  return resource ? `${formatResource(resource)} (job ${job})` : `job ${job}`;
}

function nameRunAndTask(run: RunView): string {
  return run.task ? `${nameRun(run)} in the task "${run.task.name}"` : nameRun(run);
}

/** Processes are listed by role, because the kernel names a playbook and all its workers "ansible-playboo". */
function listProcesses(run: RunView, processes: readonly Proc[]): string {
  const name = (process: Proc): string => {
    const { role = "other" } = run.processes.find(({ pid }) => pid === process.pid) ?? {};
    return nameProgram(role === "other" ? toProgram(process) : { name: role, pid: process.pid });
  };
  return processes.map(name).join(", ");
}

function reportSurvivors(run: RunView, names: string): CommandResult {
  return { status: 1, error: `SIGKILL did not end ${names} of ${nameRun(run)}. Look for a stuck mount on the node.` };
}
