import type { StallReason } from "./wait.ts";

/** A duration with overrides by Kind or by module name. Infinity means off. */
export interface PerName {
  defaultMs: number;
  /** Keys are lower case. */
  names: ReadonlyMap<string, number>;
}

/** The settings that decide about hangs, stalls and aborts. */
export interface Policy {
  grace: PerName;
  /** Unset or 0 means ten times the module's grace period. The result is never less than that grace period. */
  restlessGrace: PerName | undefined;
  /** Module names, in lower case. */
  excludeModules: readonly string[];
  stallAfter: PerName;
  abortAfter: PerName;
  abortReasons: readonly StallReason[];
  kubeEvents: boolean;
}

export function durationFor(setting: PerName, name: string | undefined): number {
  return (name !== undefined && setting.names.get(name.toLowerCase())) || setting.defaultMs;
}
