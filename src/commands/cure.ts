import { withoutShared } from "../act/shared.ts";
import { kill } from "../act/signal.ts";
import type { Proc } from "../ansible/command.ts";
import { hasKind } from "../ansible/roles.ts";
import { CONFIRM_WITHIN_MS, confirmDelayMs } from "../core/scan.ts";
import { describeFinish } from "../hangs/by-hand.ts";
import { labelOf, type Module } from "../hangs/module.ts";
import { verdictOf } from "../hangs/verdict.ts";
import type { Host } from "../host/host.ts";
import { lookAtModules, lookOnce } from "../loop/look.ts";
import type { Scanner } from "../loop/scanner.ts";
import { isAlive } from "../proc/table.ts";
import type { Run } from "../runs/run.ts";
import { toProgram } from "../sample/inventory.ts";
import type { Answer } from "./answer.ts";
import type { Invocation } from "./arguments.ts";
import { findTarget, nameRun, refuse } from "./target.ts";

export async function cure(host: Host, { settings, resource: selector = "", force }: Invocation): Promise<Answer> {
  const scanner = await lookOnce(host, settings, { stacksOf: () => false }, true);
  const run = findTarget(scanner.state, selector);
  if ("status" in run) return run;

  const awaited = await lookAtModules(scanner, run.waiting?.sample.modules.map(({ id }) => id) ?? []);
  if (awaited.length === 0) return refuse(`${nameRun(run)} waits for no module. ps shows what it waits for.`);

  const finished = awaited.filter(({ evidence }) => describeFinish(evidence) !== undefined);
  if (finished.length === 0) {
    const verdicts = awaited.map((module) => `\n  ${nameModule(module)}: ${verdictOf(module).reason}`).join("");
    if (awaited.length > 1)
      return refuse(`none of the modules of ${nameRun(run)} shows that it has finished.${verdicts}`);
    if (!force) {
      return refuse(
        `the module of ${nameRun(run)} does not show that it has finished. --force ends it anyway, which fails the task if it has not.${verdicts}`,
      );
    }
  }
  if (scanner.readDryRun().on && !force)
    return refuse(`dry run is on. --force ends the module of ${nameRun(run)} anyway.`);
  return endModules(host, scanner, run, finished.length > 0 ? finished : awaited);
}

async function endModules(host: Host, { sampler }: Scanner, run: Run, modules: readonly Module[]): Promise<Answer> {
  const { inventory } = sampler;
  const doomed = new Set(modules.flatMap(({ sample }) => inventory.table.get(sample.pid) ?? []));
  const startedAt = host.monotonicMs();
  for (let sinceMs = 0; ; sinceMs = host.monotonicMs() - startedAt) {
    // Parents go first, so that none reacts to a child's death.
    for (const process of doomed) {
      const children = [...inventory.table.children(process)].filter((one) => isAlive(one) && !hasKind(one, "helper"));
      for (const child of withoutShared(host, inventory, children)) doomed.add(child);
    }
    const survivors = [...doomed].filter(({ pid, stat }) => kill(host, pid, stat.startMs).result !== "gone");
    if (survivors.length === 0) return { status: 0, text: describeCure(run, modules, [...doomed]) };
    if (sinceMs >= CONFIRM_WITHIN_MS) {
      return { status: 1, error: `could not end the module of ${nameRun(run)}. Still there: ${list(survivors)}` };
    }
    await host.sleep(confirmDelayMs(sinceMs));
    sampler.follow(run.sample.id);
  }
}

function describeCure(run: Run, modules: readonly Module[], ended: readonly Proc[]): string {
  const task = run.progress.journal?.task;
  const descendants = ended.slice(modules.length);
  const lines = modules.flatMap((module) => {
    const finish = describeFinish(module.evidence);
    return [
      `Ended ${nameModule(module)} of ${nameRun(run)}${task ? ` in the task "${task.name}"` : ""}.`,
      finish
        ? `  finished  ${finish}`
        : `  forced    the task fails unless the module had written its result (${verdictOf(module).reason})`,
    ];
  });
  if (descendants.length > 0) lines.push(`  with      ${list(descendants)}`);
  return `${lines.join("\n")}\n`;
}

function nameModule(module: Module): string {
  return `${module.sample.name === undefined ? "a pipelined module" : `module ${labelOf(module)}`} (pid ${module.sample.pid})`;
}

function list(processes: readonly Proc[]): string {
  return processes
    .map(toProgram)
    .map(({ name, pid }) => `${name} (pid ${pid})`)
    .join(", ");
}
