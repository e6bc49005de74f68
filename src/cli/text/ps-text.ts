import type { Task } from "../../ansible/artifacts/types.ts";
import { formatFrame } from "../../ansible/python/frames.ts";
import type { Thread } from "../../ansible/python/stack.ts";
import { kindKey } from "../../ansible/resource.ts";
import { isFull } from "../../reconciles/operator/workload.ts";
import { count, formatBytes, formatDuration, formatResource } from "../../report/messages/format.ts";
import { BEING_DELETED, describeFailure, describeLoop } from "../../report/messages/records.ts";
import { commandFor } from "../../report/messages/stalls.ts";
import type { HelperProcess, RunProcess } from "../../report/snapshot/process-listing.ts";
import type { FailingView, LoopingView, ModuleView, RunView, Snapshot } from "../../report/snapshot/views.ts";
import { renderAtRest, renderFullSlots, renderOperator, renderOperatorErrors, renderWaiting } from "./operator-text.ts";

const HELPERS: Record<HelperProcess["type"], string> = { turbo_server: "turbo server", ssh_master: "ssh master" };

const NO_SIDECAR =
  "No sidecar answered at --listen, so ps looked for itself. A short look can miss work that comes in bursts.";

/** Matches Ansible's library and programs and the AnsiballZ wrapper, but not a module's own file. */
const ANSIBLE_FILE =
  /^(ansible\/(?!modules\/|legacy\/)|ansible_runner\/|AnsiballZ_|<stdin>|<frozen runpy>|runpy\.py)|\/bin\/ansible[\w-]*$/;

/** The text output of `ps`. The snapshot's strings are already escaped for a terminal. */
export function renderSnapshot(snapshot: Snapshot, ofOneResource: boolean): string {
  const { runs, failing, looping, otherModules, helpers, problem, processes } = snapshot;
  const { operator, slots, waiting, atRest = [], operatorErrors } = snapshot;
  const withoutRun = new Set([...waiting, ...failing, ...atRest].map(({ resource }) => kindKey(resource)));
  const full = slots.filter((kind) => isFull(kind) && (!ofOneResource || withoutRun.has(kindKey(kind))));
  const blocks = [
    // Runs with no operator are normal in a job pod.
    ...(operator || runs.length === 0 ? [renderOperator(snapshot)] : []),
    ...runs.map((run) => renderRun(run, ofOneResource)),
    ...renderWaiting(waiting, slots),
    ...failing.map(renderFailing),
    ...looping.map(renderLooping),
    ...atRest.map((resource) => renderAtRest(resource, slots)),
    ...full.map(renderFullSlots),
    ...operatorErrors.map(renderOperatorErrors),
  ];
  const moduleLines = otherModules.map((module) => `  ${module.pid} ${renderModule(module)}`);
  if (moduleLines.length > 0) blocks.push(["Modules outside any running reconcile", ...moduleLines]);
  if (helpers.length > 0) blocks.push(renderHelpers(helpers));
  if (problem) blocks.push([`Warning: ${problem.summary}.`, problem.nextStep]);
  const stalled = runs.filter((run) => run.stalled).length;
  const none = ofOneResource ? "This resource has no run at the moment" : "No reconciles are running";
  const isWorking = operator?.up !== false && operator?.leader !== false;
  const waitingCount = ofOneResource ? waiting.length : (operator?.resourcesWithoutRun ?? 0);
  const totals = [
    runs.length > 0 ? `${count(runs.length, "reconcile")}, ${stalled} stalled` : isWorking && none,
    waitingCount > 0 && `${waitingCount} waiting for a first run`,
    failing.length > 0 && `${failing.length} failing`,
    looping.length > 0 && `${looping.length} looping`,
    processes.zombies > 0 && count(processes.zombies, "zombie"),
    processes.orphans > 0 && count(processes.orphans, "orphan"),
  ];
  if (totals.some(Boolean)) blocks.push([`${totals.filter(Boolean).join("; ")}.`]);
  if (snapshot.source === "command") blocks.push([NO_SIDECAR]);
  return `${blocks.map((lines) => lines.join("\n")).join("\n\n")}\n`;
}

function renderRun(run: RunView, withStack: boolean): string[] {
  const { wait } = run;
  const quiet = formatDuration(run.quietSeconds * 1000);
  const facts = [
    ...(run.job ? [`job ${run.job}`] : []),
    `running for ${formatDuration(run.ageSeconds * 1000)}`,
    `${formatBytes(run.memoryBytes)}, ${run.cpuCores} cores`,
  ];
  const title = run.resource ? formatResource(run.resource) : run.job ? `Job ${run.job}` : `Playbook ${run.pid}`;
  // Do not offer an abort when `cure` can end just the module and keep the run.
  const isCurable = wait.reason === "exit_hang" || wait.detail === "result_not_seen";
  const abort = run.stalled && !isCurable ? commandFor("abort", wait, run) : undefined;
  // Show where a module hangs at exit, even before its run counts as stalled.
  const { where, stack = [] } = wait.where ? wait : (run.modules.find((module) => module.where) ?? {});
  return [
    `${title}: ${run.stalled ? `STALLED, no progress for ${quiet} (${wait.reason})` : `last progress ${quiet} ago`}`,
    ...(run.finalizer ? [`  note  ${BEING_DELETED}`] : []),
    ...(run.deleted ? ["  note  the resource has been deleted, but this run still holds a slot"] : []),
    ...renderTask(run.task),
    ...(where ? [`  where ${where}`] : []),
    ...(run.stalled || withStack ? [`  why   ${wait.summary}`] : []),
    ...(run.stalled ? [`  next  ${wait.nextStep}`] : []),
    ...(abort && !wait.nextStep.includes(abort) ? [`  abort ${abort}`] : []),
    `  run   ${facts.join(", ")}`,
    ...renderTree(run).map((line) => `  ${line}`),
    ...(withStack ? stack.flatMap((thread) => renderThread(thread, where)) : []),
  ];
}

function renderTask(task: Task | undefined): string[] {
  if (!task) return [];
  return [
    `  task  ${task.name}${task.action ? ` (${task.action})` : ""}`,
    ...(task.path ? [`        ${task.path}`] : []),
  ];
}

/** Hides Ansible's own frames, except the frame that waits. A thread with only such frames is shown in full. */
function renderThread({ name, main, frames }: Thread, where: string | undefined): string[] {
  const title = main ? "main thread" : `thread${name ? ` ${name}` : ""}`;
  const others = frames.filter((frame) => !ANSIBLE_FILE.test(frame.file));
  const shown = frames.filter((frame) => others.length === 0 || others.includes(frame) || formatFrame(frame) === where);
  return [`  stack of ${title}, innermost first`, ...shown.map((frame) => `        ${formatFrame(frame)}`)];
}

function renderFailing(failing: FailingView): string[] {
  return [
    `${formatResource(failing.resource)}: FAILING, ${count(failing.consecutiveFailures, "run")} in a row`,
    ...renderTask(failing.task),
    // The artifacts of an interrupted run end at its last event.
    `  why   job ${failing.job} ${describeFailure(failing, 0, failing.outcome === "interrupted")}`,
    `  next  See Ansible's output in the operator's log. For the error's text: ansible-watchdog history RESOURCE --errors`,
  ];
}

function renderLooping({ resource, runs, changedTasks }: LoopingView): string[] {
  return [
    `${formatResource(resource)}: LOOPING, ${describeLoop(runs, changedTasks.length)}`,
    ...changedTasks.flatMap(renderTask),
    "  next  Look for a task that modifies a watched object in every run, as by writing a timestamp.",
  ];
}

function renderHelpers(helpers: HelperProcess[]): string[] {
  const lines = Object.entries(HELPERS).flatMap(([type, noun]) => {
    const ofType = helpers.filter((helper) => helper.type === type);
    const bytes = ofType.reduce((sum, { memoryBytes }) => sum + memoryBytes, 0);
    return ofType.length > 0 ? `  ${count(ofType.length, noun)}, ${formatBytes(bytes)}` : [];
  });
  return ["Helper processes, which outlive runs by design", ...lines];
}

const STATES: Record<string, string> = { Z: "zombie", T: "stopped", t: "stopped", D: "in uninterruptible sleep" };
const MAX_CHILDREN = 12;

function renderTree({ processes, modules, stalled }: RunView): string[] {
  const childrenOf = (parent: RunProcess): RunProcess[] =>
    processes
      .filter((process) => process.parentPid === parent.pid)
      // Shells that only pass a command on are noise.
      .flatMap((child) => (child.role === "shell" && childrenOf(child).length > 0 ? childrenOf(child) : [child]));
  const render = (process: RunProcess): string[] => {
    const module = modules.find(({ pid }) => pid === process.pid);
    const label = process.role === "shell" || process.role === "other" ? process.name : process.role;
    const name = module ? renderModule(module, stalled) : label;
    const state = STATES[process.state];
    const children = childrenOf(process);
    const branches = children.slice(0, MAX_CHILDREN).map(render);
    if (children.length > MAX_CHILDREN) branches.push([`and ${children.length - MAX_CHILDREN} more`]);
    return [
      `${process.pid} ${name}${state ? ` [${state}]` : ""}`,
      ...branches.flatMap((lines, index) => {
        const [first, rest] = index === branches.length - 1 ? ["└ ", "  "] : ["├ ", "│ "];
        return lines.map((line, at) => (at === 0 ? first : rest) + line);
      }),
    ];
  };
  return processes.filter((process) => !processes.some(({ pid }) => pid === process.parentPid)).flatMap(render);
}

/** The evidence on a healthy module is noise, unless its run is stalled. */
function renderModule({ module, reason, looksHealthy }: ModuleView, isStalled = false): string {
  return `module ${module === "unknown" ? "(pipelined)" : module}: ${looksHealthy && !isStalled ? "running" : reason}`;
}
