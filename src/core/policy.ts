import type { RunIdentity } from "../events/events.ts";
import type { StallReason } from "../runs/wait.ts";

/** A duration with exceptions by Kind or by module. Infinity is off. */
export interface PerName {
  defaultMs: number;
  /** Keys are lower case. */
  names: ReadonlyMap<string, number>;
}

/** The settings that the steps go by. */
export interface Policy {
  grace: PerName;
  /** Where it is not set, or 0, it is ten times the module's grace. */
  restlessGrace: PerName | undefined;
  /** Lower case. */
  excludeModules: readonly string[];
  stallAfter: PerName;
  abortAfter: PerName;
  abortReasons: readonly StallReason[];
  kubeEvents: boolean;
  /** For a command that looks once and ends nothing by itself. `stacksOf` picks runs that are not stalled. */
  oneLook?: { stacksOf(run: RunIdentity): boolean };
}

const RESTLESS_FACTOR = 10;

export function durationFor(setting: PerName, name: string | undefined): number {
  return (name !== undefined && setting.names.get(name.toLowerCase())) || setting.defaultMs;
}

export interface Graces {
  stillMs: number;
  restlessMs: number;
}

/** A pipelined module's name is unknown, so it gets the longest periods that any module has. */
export function gracesFor({ grace, restlessGrace }: Policy, module: string | undefined): Graces {
  const of = (name: string | undefined): Graces => {
    const stillMs = durationFor(grace, name);
    return { stillMs, restlessMs: (restlessGrace && durationFor(restlessGrace, name)) || RESTLESS_FACTOR * stillMs };
  };
  if (module !== undefined) return of(module);
  const all = [undefined, ...grace.names.keys(), ...(restlessGrace?.names.keys() ?? [])].map(of);
  return {
    stillMs: Math.max(...all.map(({ stillMs }) => stillMs)),
    restlessMs: Math.max(...all.map(({ restlessMs }) => restlessMs)),
  };
}
