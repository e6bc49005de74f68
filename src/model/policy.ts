import type { StallReason } from "./wait.ts";

/** A duration with overrides by Kind or by module name. Infinity means off. */
export interface DurationByName {
  defaultMs: number;
  /** Keys are lower case. */
  names: ReadonlyMap<string, number>;
}

/** The settings that decide about hangs, stalls and aborts. */
export interface Policy {
  grace: DurationByName;
  /** Unset or 0 means ten times the module's grace period. The result is never less than that grace period. */
  restlessGrace: DurationByName | undefined;
  /** Module names, in lower case. */
  excludeModules: readonly string[];
  stallAfter: DurationByName;
  abortAfter: DurationByName;
  abortReasons: readonly StallReason[];
  kubeEvents: boolean;
}

export function durationFor(setting: DurationByName, name: string | undefined): number {
  return (name !== undefined && setting.names.get(name.toLowerCase())) || setting.defaultMs;
}
