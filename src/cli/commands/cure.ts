import type { Proc } from "../../ansible/processes/command-line.ts";
import { toProgram } from "../../ansible/processes/process-index.ts";
import { hasKind } from "../../ansible/processes/roles.ts";
import { withoutSshTransports } from "../../ansible/processes/ssh-transports.ts";
import { type Finish, findFinish } from "../../hangs/manual-cure.ts";
import { labelOf, type Module } from "../../hangs/module.ts";
import { verdictOf } from "../../hangs/verdict.ts";
import { isAlive } from "../../linux/caches/process-table.ts";
import type { Host } from "../../linux/host.ts";
import { kill } from "../../linux/signal.ts";
import type { Answers } from "../../model/scan.ts";
import type { Run } from "../../reconciles/runs/run.ts";
import { nameProgram } from "../../report/messages/format.ts";
import { nameModule } from "../../report/messages/stalls.ts";
import type { ModuleView } from "../../report/snapshot/views.ts";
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

export async function cure(
  host: Host,
  { settings, resource: selector = "", force }: Invocation,
): Promise<CommandResult> {
  const answer = await askSidecar(host, settings.listen);
  const { sidecar } = answer;
  const scanner = await scanInDetail(host, settings, { trySignal: true, sidecar });
  const run = findTarget(scanner.state, selector);
  if ("status" in run) return run;

  const awaited = await readAwaitedModules(scanner, run);
  if (awaited.length === 0)
    return refuse(`${nameRun(run)} waits for no module. "ansible-watchdog ps" shows its state.`);

  const views = sidecar?.runs.find(({ pid }) => pid === run.sample.pid)?.modules ?? [];
  const viewOf = ({ sample }: Module): ModuleView | undefined => views.find(({ pid }) => pid === sample.pid);
  const finishOf = (module: Module): Finish | undefined => findFinish(module.evidence, viewOf(module));
  const finished = awaited.filter(finishOf);
  if (finished.length === 0) {
    const verdicts = awaited
      .map((module) => `\n  ${nameModule(labelOf(module), module.sample.pid)}: ${verdictOf(module).reason}`)
      .join("");
    if (awaited.length > 1)
      return refuse(`none of the modules of ${nameRun(run)} shows that it has finished.${verdicts}`);
    if (!force) {
      return refuse(
        `the module of ${nameRun(run)} does not show that it has finished. --force ends it anyway, which fails the task if the module is still at work.${verdicts}`,
      );
    }
  }
  const dryRun = findDryRun(scanner, answer);
  if (dryRun && !force) return refuse(`${dryRun}. --force ends the module of ${nameRun(run)} anyway.`);
  const targets = finished.length > 0 ? finished : awaited;
  const modules = targets.map((module) => ({ pid: module.sample.pid, proof: finishOf(module)?.proof }));
  const notes = await tellSidecar(host, settings.listen, answer, { command: "cure", pid: host.self.pid, modules });
  // The command has looked for half a second, and can miss work that comes in bursts.
  const verdicts = targets.flatMap((module) => viewOf(module) ?? []).map(({ reason }) => `  sidecar   ${reason}`);
  const lines = targets.flatMap((module) => describeCure(run, module, finishOf(module)));
  return endModules(host, scanner, run, targets, { lines, notes: [...verdicts, ...notes] });
}

/** The modules that a run waits for, as they are now, with their stacks. */
async function readAwaitedModules(scanner: Scanner, { waiting }: Run): Promise<Module[]> {
  const modules = waiting?.sample.modules.flatMap(({ id }) => scanner.state.modules.get(id) ?? []) ?? [];
  const stacks: Answers["stacks"] = new Map();
  for (const { sample } of modules) {
    if (scanner.tools.canUse("py-spy")) stacks.set(sample.id, await scanner.tools.readStack(sample.pid));
  }
  return modules.flatMap((module) => scanner.recheckModule(module, stacks) ?? []);
}

async function endModules(
  host: Host,
  scanner: Scanner,
  run: Run,
  modules: readonly Module[],
  { lines, notes }: { lines: string[]; notes: string[] },
): Promise<CommandResult> {
  const { processIndex } = scanner.sampler;
  const targets = new Set(modules.flatMap(({ sample }) => processIndex.table.get(sample.pid) ?? []));
  const isEndable = (child: Proc): boolean => isAlive(child) && !hasKind(child, "helper");
  const survivors = await signalUntilGone(host, scanner, run, () => {
    processIndex.table.assertAllRead();
    // Parents go first, so that none reacts to a child's death.
    for (const process of targets) {
      const children = [...processIndex.table.children(process)].filter(isEndable);
      for (const child of withoutSshTransports(host, processIndex, children)) targets.add(child);
    }
    return [...targets].filter(({ pid, stat }) => kill(host, pid, stat.startMs).result !== "gone");
  });
  if (survivors.length > 0) return reportSurvivors(run, list(survivors));
  const descendants = [...targets].slice(modules.length);
  const children = descendants.length > 0 ? [`  children  ${list(descendants)}`] : [];
  return { status: 0, text: `${[...lines, ...children, ...notes].join("\n")}\n` };
}

function describeCure(run: Run, module: Module, finish: Finish | undefined): string[] {
  return [
    `Ended ${nameModule(labelOf(module), module.sample.pid)} of ${nameRunAndTask(run)}.`,
    finish
      ? `  finished  ${finish.text}`
      : `  forced    the task fails unless the module had written its result (${verdictOf(module).reason})`,
  ];
}

function list(processes: readonly Proc[]): string {
  return processes.map(toProgram).map(nameProgram).join(", ");
}
