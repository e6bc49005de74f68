import { errorCode, type Files, isGone } from "../linux/host.ts";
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

export interface WatchSettings extends Policy {
  intervalMs: number;
  dryRun: boolean;
  dryRunFile: string | undefined;
  rootPid: number | undefined;
  stacks: boolean;
  /** `auto`, `off` or a URL. */
  operatorMetrics: string;
}

/** The form in which settings store a module's name or a Kind: the part after any last dot, in lower case. */
export function settingName(name: string): string {
  return name.slice(name.lastIndexOf(".") + 1).toLowerCase();
}

/** A module of unknown name may be an excluded module. */
export function isExcluded(name: string | undefined, { excludeModules }: Policy): boolean {
  return excludeModules.some((excluded) => name === undefined || excluded === settingName(name));
}

export function durationFor(setting: DurationByName, name: string | undefined): number {
  return (name !== undefined && setting.names.get(settingName(name))) || setting.defaultMs;
}

/** Parses a setting or the dry-run file. Undefined for text that means neither true nor false. */
export function parseBoolean(text: string): boolean | undefined {
  const word = text.trim().toLowerCase();
  if (["true", "yes", "on", "1"].includes(word)) return true;
  return ["false", "no", "off", "0"].includes(word) ? false : undefined;
}

const MAX_DRY_RUN_BYTES = 64;

export interface DryRunReading {
  on: boolean;
  /** Set if --dry-run-file decides. `trouble` says what is wrong with that file. */
  file?: string;
  trouble?: string;
}

/** Whether the flag or the file switches signals off. A missing or empty file is false, like an unset annotation. */
export function readDryRun(host: Files, { dryRun: flag, dryRunFile: file }: WatchSettings): DryRunReading {
  if (flag || file === undefined) return { on: flag };
  // A file that cannot be read or understood may have been meant as "stop", so it turns dry run on.
  const unknown = (trouble: string): DryRunReading => ({ on: true, file, trouble });
  try {
    const path = Buffer.from(file).toString("latin1");
    const text = host
      .withFile(path, (opened) => opened.read(0, MAX_DRY_RUN_BYTES).toString(), { followLink: true })
      .trim();
    const value = text.replace(/^(["'])(.*)\1$/, "$2");
    const on = value === "" ? false : parseBoolean(value);
    return on === undefined ? unknown("holds none of true/false, yes/no, on/off or 1/0") : { on, file };
  } catch (error) {
    return isGone(error) ? { on: false, file } : unknown(`cannot be read (${errorCode(error)})`);
  }
}
