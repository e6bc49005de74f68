import type { Task } from "../../ansible/artifacts/types.ts";
import { kindKey } from "../../ansible/resource.ts";
import { formatFrame, type Thread } from "../../ansible/stack.ts";
import type { HelperProcess } from "../../inspection/inspect.ts";
import { isOnlySlow } from "../../model/wait.ts";
import { isFull } from "../../reconciles/workload.ts";
import { count, formatBytes, formatDuration } from "../../report/messages/format.ts";
import { describeFailure, describeLoop } from "../../report/messages/records.ts";
import { commandFor, describeHeldUp } from "../../report/messages/stalls.ts";
import { MAX_STREAKS } from "../../report/snapshot.ts";
import type { FailingView, LoopingView, ModuleView, RunProcess, RunView, Snapshot } from "../../report/views.ts";
import {
  NOT_LISTED,
  nameStall,
  renderAtRest,
  renderDryRun,
  renderFullSlots,
  renderOperator,
  renderOperatorErrors,
  renderWaiting,
  type Section,
  sectionOf,
} from "./operator-text.ts";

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
  const stalledRuns = runs.filter((run) => run.stalled);
  const sections = [
    ...stalledRuns.map((run) => renderRun(run, ofOneResource)),
    ...renderWaiting(waiting, slots),
    ...failing.map(renderFailing),
    ...looping.map(renderLooping),
    ...runs.filter((run) => !run.stalled).map((run) => renderRun(run, ofOneResource)),
  ];
  const blocks = [
    ...(snapshot.dryRun ? [renderDryRun(snapshot)] : []),
    // Runs with no operator are normal in a job pod.
    ...(operator || runs.length === 0 ? [renderOperator(snapshot)] : []),
    ...joinSections(sections),
    ...atRest.map((resource) => renderAtRest(resource, slots)),
    ...full.map(renderFullSlots),
    ...operatorErrors.map(renderOperatorErrors),
  ];
  const moduleLines = otherModules.map((module) => `  ${module.pid} ${renderModule(module)}`);
  if (moduleLines.length > 0) blocks.push(["Modules outside any running reconcile", ...moduleLines]);
  if (helpers.length > 0) blocks.push(renderHelpers(helpers));
  if (problem) blocks.push([`Warning: ${problem.summary}.`, problem.nextStep]);
  const slow = stalledRuns.filter((run) => isOnlySlow(run.wait.reason)).length;
  const states = `${stalledRuns.length - slow} stalled${slow > 0 ? `, ${slow} slow` : ""}`;
  const none = ofOneResource ? "This resource has no run at the moment" : "No reconciles are running";
  const isWorking = operator?.up !== false && operator?.leader !== false;
  const waitingCount = ofOneResource ? waiting.length : (operator?.resourcesWithoutRun ?? 0);
  const countStreaks = ({ length }: unknown[]): string => (length < MAX_STREAKS ? `${length}` : `${length} or more`);
  const totals = [
    runs.length > 0 ? `${count(runs.length, "reconcile")}, ${states}` : isWorking && none,
    waitingCount > 0 && `${waitingCount} waiting for a first run`,
    failing.length > 0 && `${countStreaks(failing)} failing`,
    looping.length > 0 && `${countStreaks(looping)} looping`,
    processes.zombies > 0 && count(processes.zombies, "zombie"),
    processes.orphans > 0 && count(processes.orphans, "orphan"),
  ];
  if (totals.some(Boolean)) blocks.push([`${totals.filter(Boolean).join("; ")}.`]);
  if (snapshot.source === "command") blocks.push([NO_SIDECAR]);
  return `${blocks.map((lines) => lines.join("\n")).join("\n\n")}\n`;
}

/** One block for each resource, headed by its first section. */
function joinSections(sections: readonly Section[]): string[][] {
  const blocks = new Map<string, string[]>();
  for (const { key, title, state, alsoState, lines } of sections) {
    const earlier = blocks.get(key);
    blocks.set(
      key,
      earlier ? [...earlier, `  also  ${alsoState ?? state}`, ...lines] : [`${title}: ${state}`, ...lines],
    );
  }
  return [...blocks.values()];
}

function renderRun(run: RunView, isNamed: boolean): Section {
  const { wait, resource, job, stalled } = run;
  const quiet = formatDuration(run.quietSeconds * 1000);
  const facts = [
    ...(job ? [`job ${job}`] : []),
    `running for ${formatDuration(run.ageSeconds * 1000)}`,
    `${formatBytes(run.memoryBytes)}, ${run.cpuCores} cores`,
  ];
  const heldUp = (stalled || run.finalizer) && describeHeldUp({ ...run, ...wait });
  // Show where a module hangs at exit, even before its run counts as stalled.
  const { where, stack = [] } = wait.where ? wait : (run.modules.find((module) => module.where) ?? {});
  const troubled = run.modules.filter((module) => !module.looksHealthy);
  const processes =
    stalled || isNamed ? renderTree(run) : troubled.map((module) => `${module.pid} ${renderModule(module)}`);
  const state = stalled
    ? `${nameStall(wait.reason)}, no progress for ${quiet} (${wait.reason})`
    : `last progress ${quiet} ago`;
  const lines = [
    ...(heldUp ? [`  note  ${heldUp}`] : []),
    ...(run.deleted ? [`  note  the resource is ${NOT_LISTED} in watches.yaml; this run still holds a slot`] : []),
    ...renderTask(run.task),
    ...(where ? [`  where ${where}`] : []),
    ...(stalled || isNamed ? [`  why   ${wait.summary}`] : []),
    ...(stalled ? [`  next  ${wait.nextStep}`, ...renderAbort(run)] : []),
    `  run   ${facts.join(", ")}`,
    ...processes.map((line) => `  ${line}`),
    ...(isNamed ? stack.flatMap((thread) => renderThread(thread, where)) : []),
  ];
  if (resource) return { ...sectionOf(resource, state, lines), alsoState: stalled ? state : `running now, ${state}` };
  return { key: String(run.pid), title: job ? `Job ${job}` : `Playbook ${run.pid}`, state, lines };
}

function renderAbort(run: RunView): string[] {
  const { reason, detail, nextStep } = run.wait;
  // `cure` can end just the module and keep the run. A turbo-mode server would go on with the task.
  if (reason === "exit_hang" || detail === "result_not_seen" || detail === "turbo_server") return [];
  const command = commandFor("abort", run, run.wait);
  if (!command || nextStep.includes(command)) return [];
  return [
    `  abort ${command}`,
    ...(run.resource
      ? ["        The operator then starts again from the first task, so the playbook must be safe to repeat."]
      : []),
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

function renderFailing(failing: FailingView): Section {
  const history = commandFor("history", failing);
  return sectionOf(failing.resource, `FAILING, ${count(failing.consecutiveFailures, "run")} in a row`, [
    ...renderTask(failing.task),
    // The artifacts of an interrupted run end at its last event.
    `  why   job ${failing.job} ${describeFailure(failing, 0, failing.outcome === "interrupted")}`,
    `  next  See Ansible's output in the operator's log.${history ? ` For the error's text: ${history} --errors` : ""}`,
  ]);
}

function renderLooping({ resource, runs, changedTasks }: LoopingView): Section {
  return sectionOf(resource, `LOOPING, ${describeLoop(runs, changedTasks.length)}`, [
    ...changedTasks.flatMap(renderTask),
    "  next  Look for a task that modifies a watched object in every run, as by writing a timestamp.",
  ]);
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
