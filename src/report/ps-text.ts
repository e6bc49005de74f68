import type { ModuleView, Overview, ProcessView, RunView } from "./views.ts";
import { formatDuration, formatResource } from "./words.ts";

const STATES: Record<string, string> = { Z: "zombie", T: "stopped", t: "stopped", D: "in uninterruptible sleep" };
const MAX_CHILDREN = 12;

/** `ps` for a terminal. Every string in the overview is printable already. */
export function renderOverview({ runs, otherModules, problem, processes }: Overview): string {
  const blocks = runs.map(renderRun);
  if (otherModules.length > 0) {
    const lines = otherModules.map((module) => `  ${module.pid} ${renderModule(module)}`);
    blocks.push(["Modules outside any running reconcile", ...lines]);
  }
  if (problem) blocks.push([`Warning: ${problem.summary}.`, problem.nextStep]);
  const stalled = runs.filter((run) => run.stalled).length;
  const totals = [
    runs.length === 0 ? "No reconciles are running" : `${count(runs.length, "reconcile")}, ${stalled} stalled`,
    ...(processes.zombies > 0 ? [count(processes.zombies, "zombie")] : []),
    ...(processes.orphans > 0 ? [count(processes.orphans, "orphan")] : []),
  ];
  blocks.push([`${totals.join("; ")}.`]);
  return `${blocks.map((lines) => lines.join("\n")).join("\n\n")}\n`;
}

function renderRun(run: RunView): string[] {
  const { task, wait } = run;
  const quiet = formatDuration(run.quietSeconds * 1000);
  const facts = [
    ...(run.job ? [`job ${run.job}`] : []),
    `running for ${formatDuration(run.ageSeconds * 1000)}`,
    ...(run.memoryBytes === undefined ? [] : [`${Math.round(run.memoryBytes / 2 ** 20)} MiB, ${run.cpuCores} cores`]),
  ];
  const title = run.resource ? formatResource(run.resource) : `Playbook ${run.pid}`;
  return [
    `${title}: ${run.stalled ? `STALLED, no progress for ${quiet} (${wait.reason})` : `last progress ${quiet} ago`}`,
    ...(task ? [`  task  ${task.name}${task.action ? ` (${task.action})` : ""}`] : []),
    ...(task?.path ? [`        ${task.path}`] : []),
    ...(run.stalled ? [`  why   ${wait.summary}`, `  next  ${wait.nextStep}`] : []),
    `  run   ${facts.join(", ")}`,
    ...renderTree(run).map((line) => `  ${line}`),
  ];
}

function renderTree({ processes, modules }: RunView): string[] {
  const childrenOf = (parent: ProcessView): ProcessView[] =>
    processes
      .filter((process) => process.parentPid === parent.pid)
      // Shells that only pass a command on are noise.
      .flatMap((child) => (child.role === "shell" && childrenOf(child).length > 0 ? childrenOf(child) : [child]));
  const render = (process: ProcessView): string[] => {
    const module = modules.find(({ pid }) => pid === process.pid);
    const name = module ? renderModule(module) : /^(shell|other)$/.test(process.role) ? process.name : process.role;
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

function renderModule({ module, reason }: ModuleView): string {
  return `module ${module === "unknown" ? "(pipelined)" : module}: ${reason}`;
}

function count(number: number, noun: string): string {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}
