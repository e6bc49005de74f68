import { printable } from "../linux/printable.ts";
import { parseBoolean } from "../model/boolean.ts";
import { STALL_REASONS } from "../model/wait.ts";
import {
  parseAddress,
  parseChoice,
  parseDurationWithin,
  parseKind,
  parseList,
  parseModuleName,
  parsePerName,
  parsePid,
} from "./setting-values.ts";

const PREFIX = "ANSIBLE_WATCHDOG_";
/** What Kubernetes sets for a Service whose name starts with ours. */
const SERVICE_VARIABLE = /_(PORT(_\d+_(TCP|UDP|SCTP)(_[A-Z]+)?)?|SERVICE_(HOST|PORT(_\w+)?))$/;
const LOG_LEVELS = ["trace", "debug", "info", "warn", "error", "fatal", "silent"] as const;
const BOOLEAN = "true/false, yes/no, on/off or 1/0";
const PER_KIND = "one duration above 0 (or off) for all, and one per Kind, such as 5m,AWXBackup=1.5h";

/** A wrong flag or variable: the message is the one line that the user sees. */
export class UsageError extends Error {}

export interface Setting<T> {
  flag: string;
  /** The argument's name in --help. */
  value: string;
  help: string;
  accepts: string;
  default?: string;
  /** Repeats of the flag add up. With `exceptions`, a later plain duration replaces an earlier one. */
  list?: true | "exceptions";
  parse(text: string): T | undefined;
}

export const SETTINGS = {
  grace: {
    flag: "grace-period",
    value: "<durations>",
    help: "how long a finished module may sit still before it is ended; module=duration overrides it, as in 30s,k8s=2s",
    accepts: "one duration above 0 for all, and one per module, such as 30s, 1m30s or 30s,k8s=2s",
    default: "30s",
    list: "exceptions",
    parse: (text: string) =>
      text.trim() === ""
        ? undefined
        : parsePerName(text, { defaultMs: 30_000, parseName: parseModuleName, allowsOff: false }),
  },
  restlessGrace: {
    flag: "restless-grace-period",
    value: "<durations>",
    help: "the same for one that shows no work but is not still or has something pending, or off; never less than its grace (default: ten times that)",
    accepts: "one duration above 0 (or off) for all, and one per module, such as 5m or off,k8s=1m",
    list: "exceptions",
    parse: (text: string) => parsePerName(text, { defaultMs: 0, parseName: parseModuleName, allowsOff: true }),
  },
  stacks: {
    flag: "stacks",
    value: "[boolean]",
    help: "read Python stacks, with the py-spy on PATH, where the kernel allows it",
    accepts: BOOLEAN,
    default: "on",
    parse: parseBoolean,
  },
  intervalMs: {
    flag: "interval",
    value: "<duration>",
    help: "time between scans",
    accepts: "a duration from 50ms to 1h, such as 1s",
    default: "1s",
    parse: (text: string) => parseDurationWithin(text, 50, 3_600_000),
  },
  dryRun: {
    flag: "dry-run",
    value: "[boolean]",
    help: "decide, log and count, but send no signal",
    accepts: BOOLEAN,
    default: "off",
    parse: parseBoolean,
  },
  dryRunFile: {
    flag: "dry-run-file",
    value: "<path>",
    help: "dry run while this file holds a true value; it is re-read",
    accepts: "a file's path",
    parse: (text: string) => text.trim() || undefined,
  },
  excludeModules: {
    flag: "exclude-module",
    value: "<names>",
    help: "modules never to end; with any given, pipelined modules, whose name is unknown, are spared too",
    accepts: "module names separated by commas, such as k8s_exec,helm",
    default: "",
    list: true,
    parse: (text: string) => parseList(text, parseModuleName),
  },
  rootPid: {
    flag: "root-pid",
    value: "<pid>",
    help: "watch only this process's descendants, and the async modules that they started",
    accepts: "the id of a running process",
    parse: parsePid,
  },
  stallAfter: {
    flag: "stall-after",
    value: "<durations>",
    help: "no progress for this long is a stall; Kind=duration overrides it, as in 5m,AWXBackup=2h",
    accepts: PER_KIND,
    default: "5m",
    list: true,
    parse: (text: string) => parsePerName(text, { defaultMs: 300_000, parseName: parseKind, allowsOff: true }),
  },
  abortAfter: {
    flag: "abort-after",
    value: "<durations>",
    help: "end a run that has made no progress for this long; takes Kind=duration too. This acts without proof, and the playbook starts again from the top",
    accepts: PER_KIND,
    default: "off",
    list: true,
    parse: (text: string) =>
      parsePerName(text, { defaultMs: Number.POSITIVE_INFINITY, parseName: parseKind, allowsOff: true }),
  },
  abortReasons: {
    flag: "abort-reason",
    value: "<reasons>",
    help: `the stall reasons that may be aborted, out of ${STALL_REASONS.join(", ")}`,
    accepts: `any of ${STALL_REASONS.join(", ")}`,
    default: "worker_lock,no_worker",
    list: true,
    parse: (text: string) => parseList(text, (item) => parseChoice(item, STALL_REASONS)),
  },
  kubeEvents: {
    flag: "kube-events",
    value: "[boolean]",
    help: "post Kubernetes Events on the custom resource, with the pod's service account",
    accepts: BOOLEAN,
    default: "off",
    parse: parseBoolean,
  },
  listen: {
    flag: "listen",
    value: "<[host]:port>",
    help: "where to serve /metrics, /healthz and /status",
    accepts: "[host]:port, such as :9742, 127.0.0.1:9742 or [::1]:9742",
    default: ":9742",
    parse: parseAddress,
  },
  logLevel: {
    flag: "log-level",
    value: "<level>",
    help: LOG_LEVELS.join(", "),
    accepts: `one of ${LOG_LEVELS.join(", ")}`,
    default: "info",
    parse: (text: string) => parseChoice(text.replace(/warning/i, "warn"), LOG_LEVELS),
  },
} satisfies Record<string, Setting<unknown>>;

type Specs = typeof SETTINGS;
export type Settings = {
  [Key in keyof Specs]: Specs[Key] extends { default: string }
    ? NonNullable<ReturnType<Specs[Key]["parse"]>>
    : ReturnType<Specs[Key]["parse"]>;
};

export function variableOf(setting: Setting<unknown>): string {
  return PREFIX + setting.flag.toUpperCase().replaceAll("-", "_");
}

/** `flags` holds every value given for each flag. A flag wins over its variable, and an empty variable is unset. */
export function resolveSettings(flags: ReadonlyMap<string, string[]>, env: NodeJS.ProcessEnv): Settings {
  const resolve = (setting: Setting<unknown>): unknown => {
    const given = flags.get(setting.flag);
    const lastPlain = given?.findLastIndex((text) => text.split(",").some((item) => !item.includes("=")));
    const isKept = (text: string, at: number): boolean => at === lastPlain || text.includes("=");
    const kept = setting.list === "exceptions" ? given?.filter(isKept) : given;
    const fromFlag = setting.list ? kept?.join(",") : kept?.at(-1);
    const text = fromFlag ?? (env[variableOf(setting)]?.trim() || setting.default);
    if (text === undefined) return undefined;
    const value = setting.parse(text);
    if (value === undefined) throw wrongValue(setting, text, fromFlag === undefined);
    return value;
  };
  return Object.fromEntries(Object.entries(SETTINGS).map(([key, setting]) => [key, resolve(setting)])) as Settings;
}

export function wrongValue(setting: Setting<unknown>, text: string, fromVariable = false): UsageError {
  const source = fromVariable ? ` (from ${variableOf(setting)})` : "";
  return new UsageError(`--${setting.flag}${source}: "${printable(text)}" is not valid; it takes ${setting.accepts}`);
}

/** Names only, as a value may be a secret. */
export function unknownVariables(env: NodeJS.ProcessEnv): string[] {
  const known = Object.values(SETTINGS).map(variableOf);
  return Object.keys(env)
    .filter((name) => name.startsWith(PREFIX) && !known.includes(name) && !SERVICE_VARIABLE.test(name))
    .map((name) => printable(name));
}
