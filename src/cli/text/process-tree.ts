import type { RunProcess } from "../../report/snapshot/process-listing.ts";
import type { ModuleView, RunView } from "../../report/snapshot/views.ts";

const STATES: Record<string, string> = { Z: "zombie", T: "stopped", t: "stopped", D: "in uninterruptible sleep" };
const MAX_CHILDREN = 12;

export function renderTree({ processes, modules, stalled }: RunView): string[] {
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
export function renderModule({ module, reason, looksHealthy }: ModuleView, isStalled = false): string {
  return `module ${module === "unknown" ? "(pipelined)" : module}: ${looksHealthy && !isStalled ? "running" : reason}`;
}
