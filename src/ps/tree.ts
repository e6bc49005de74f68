import type { RunProcess } from "../sample/processes.ts";
import type { ModuleView, RunView } from "../snapshot/views.ts";

const STATES: Record<string, string> = { Z: "zombie", T: "stopped", t: "stopped", D: "in uninterruptible sleep" };
const MAX_CHILDREN = 12;

export function renderTree({ processes, modules }: RunView): string[] {
  const childrenOf = (parent: RunProcess): RunProcess[] =>
    processes
      .filter((process) => process.parentPid === parent.pid)
      // Shells that only pass a command on are noise.
      .flatMap((child) => (child.role === "shell" && childrenOf(child).length > 0 ? childrenOf(child) : [child]));
  const render = (process: RunProcess): string[] => {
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

export function renderModule({ module, reason }: ModuleView): string {
  return `module ${module === "unknown" ? "(pipelined)" : module}: ${reason}`;
}
