import type { StallReason } from "./wait.ts";

/** A duration with exceptions by Kind or by module. Infinity is off. */
export interface PerName {
  defaultMs: number;
  /** Keys are lower case. */
  names: ReadonlyMap<string, number>;
}

/** The settings that the steps go by. */
export interface Policy {
  grace: PerName;
  /** Where it is not set, or 0, it is ten times the module's grace. It is never less than that grace. */
  restlessGrace: PerName | undefined;
  /** Lower case. */
  excludeModules: readonly string[];
  stallAfter: PerName;
  abortAfter: PerName;
  abortReasons: readonly StallReason[];
  kubeEvents: boolean;
}

export function durationFor(setting: PerName, name: string | undefined): number {
  return (name !== undefined && setting.names.get(name.toLowerCase())) || setting.defaultMs;
}
