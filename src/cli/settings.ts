import { printable } from "../linux/printable.ts";
import { type DurationByName, parseBoolean } from "../model/policy.ts";
import { STALL_REASONS, type StallReason } from "../model/wait.ts";
import {
  parseAddress,
  parseChoice,
  parseDurationByName,
  parseDurationWithin,
  parseKind,
  parseList,
  parseMetricsSource,
  parseModuleName,
  parsePid,
} from "./setting-values.ts";

const PREFIX = "ANSIBLE_WATCHDOG_";
/** The variables that Kubernetes sets for a Service whose name starts with ansible-watchdog. */
const SERVICE_VARIABLE = /_(PORT(_\d+_(TCP|UDP|SCTP)(_[A-Z]+)?)?|SERVICE_(HOST|PORT(_\w+)?))$/;
/** A URL's user and password, or its query. An error that quotes the URL must not show them. */
const URL_CREDENTIALS = /(?<=:\/\/).*(?=@)|(?<=:\/\/.*\?).*/gs;
const LOG_LEVELS = ["trace", "debug", "info", "warn", "error", "fatal", "silent"] as const;

/** A wrong flag or variable: the message is the one line that the user sees. */
export class UsageError extends Error {}

export interface Setting<T> {
  flag: string;
  /** The argument's name in --help. */
  value: string;
  help: string;
  /** Completes "it takes …" in the error for a wrong value. */
  accepts: string;
  default?: string;
  /** `earlier` is the value so far of a flag that is repeated. A list adds to it, and any other setting replaces it. */
  parse(text: string, earlier?: T): T | undefined;
}

function onOff(flag: string, byDefault: "on" | "off", help: string): Setting<boolean> & { default: string } {
  const accepts = "true/false, yes/no, on/off or 1/0";
  return { flag, value: "[boolean]", help, accepts, default: byDefault, parse: parseBoolean };
}

function perKind(defaultMs: number): Omit<Setting<DurationByName>, "flag" | "help"> {
  return {
    value: "<durations>",
    accepts: "a duration above 0 (or off), with optional overrides by Kind, such as 5m,AWXBackup=1.5h",
    parse: (text, earlier) => parseDurationByName(text, { defaultMs, parseName: parseKind, allowsOff: true }, earlier),
  };
}

export const SETTINGS = {
  grace: {
    flag: "grace-period",
    value: "<durations>",
    help: "how long a module that has written its result may hang, completely still, before it is ended; module=duration overrides it, as in 30s,k8s=2s",
    accepts: "a duration above 0, with optional overrides by module, such as 30s, 1m30s or 30s,k8s=2s",
    default: "30s",
    parse: (text: string, earlier?: DurationByName) =>
      text.trim() === ""
        ? undefined
        : parseDurationByName(text, { defaultMs: 30_000, parseName: parseModuleName, allowsOff: false }, earlier),
  },
  restlessGrace: {
    flag: "restless-grace-period",
    value: "<durations>",
    help: "the grace period for a finished module that does no work, but still wakes up or may have work pending; off never ends such a module; at least --grace-period (default: ten times --grace-period)",
    accepts: "a duration above 0 (or off), with optional overrides by module, such as 5m or off,k8s=1m",
    parse: (text: string, earlier?: DurationByName) =>
      parseDurationByName(text, { defaultMs: 0, parseName: parseModuleName, allowsOff: true }, earlier),
  },
  stacks: onOff("stacks", "on", "read Python stacks with py-spy, if it is on PATH and the kernel allows it"),
  intervalMs: {
    flag: "interval",
    value: "<duration>",
    help: "time between two searches for hung modules",
    accepts: "a duration from 50ms to 1h, such as 1s",
    default: "1s",
    parse: (text: string) => parseDurationWithin(text, 50, 3_600_000),
  },
  dryRun: onOff("dry-run", "off", "log and count what would be ended, but end nothing"),
  dryRunFile: {
    flag: "dry-run-file",
    value: "<path>",
    help: "turn dry run on while this file holds true, yes, on or 1; a change needs no restart",
    accepts: "a file's path",
    parse: (text: string) => text.trim() || undefined,
  },
  excludeModules: {
    flag: "exclude-module",
    value: "<names>",
    help: "never end these modules; if any is given, pipelined modules are never ended either, as their names are unknown",
    accepts: "module names separated by commas, such as k8s_exec,helm",
    default: "",
    parse: (text: string, earlier?: string[]) => parseList(text, parseModuleName, earlier),
  },
  rootPid: {
    flag: "root-pid",
    value: "<pid>",
    help: "watch only this process's descendants, and the async modules that they started",
    accepts: "the id of a running process",
    parse: parsePid,
  },
  stallAfter: {
    ...perKind(300_000),
    flag: "stall-after",
    help: "report a run as stalled after this long without progress; Kind=duration overrides it, as in 5m,AWXBackup=2h",
    default: "5m",
  },
  abortAfter: {
    ...perKind(Number.POSITIVE_INFINITY),
    flag: "abort-after",
    help: "kill a run after this long without progress; Kind=duration overrides it. The current task is cut off, and the operator runs the playbook again from the first task",
    default: "off",
  },
  abortReasons: {
    flag: "abort-reason",
    value: "<reasons>",
    help: `the stall reasons to which --abort-after applies, out of ${STALL_REASONS.join(", ")}`,
    accepts: `any of ${STALL_REASONS.join(", ")}`,
    default: "worker_lock,no_worker",
    parse: (text: string, earlier?: StallReason[]) =>
      parseList(text, (item) => parseChoice(item, STALL_REASONS), earlier),
  },
  kubeEvents: onOff("kube-events", "off", "post Kubernetes Events on custom resources, as the pod's service account"),
  operatorMetrics: {
    flag: "operator-metrics",
    value: "<auto|off|url>",
    help: "read the operator's own metrics: auto reads them with no credentials, and a loopback https:// URL with the pod's token",
    accepts: "auto, off, or a loopback https:// URL such as https://127.0.0.1:8443/metrics",
    default: "auto",
    parse: parseMetricsSource,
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
    help: `the lowest level to log, out of ${LOG_LEVELS.join(", ")}`,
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

function variableOf(setting: Setting<unknown>): string {
  return PREFIX + setting.flag.toUpperCase().replaceAll("-", "_");
}

/** `flags` holds every value given for each flag. A flag wins over its variable, and an empty variable is unset. */
export function resolveSettings(flags: ReadonlyMap<string, string[]>, env: NodeJS.ProcessEnv): Settings {
  const resolve = (setting: Setting<unknown>): unknown => {
    const given = flags.get(setting.flag);
    const fallback = env[variableOf(setting)]?.trim() || setting.default;
    let value: unknown;
    for (const text of given ?? (fallback === undefined ? [] : [fallback])) {
      value = setting.parse(text, value);
      if (value === undefined) throw wrongValue(setting, text, given === undefined);
    }
    return value;
  };
  return Object.fromEntries(Object.entries(SETTINGS).map(([key, setting]) => [key, resolve(setting)])) as Settings;
}

export function wrongValue(setting: Setting<unknown>, text: string, fromVariable = false): UsageError {
  const source = fromVariable ? ` (from ${variableOf(setting)})` : "";
  return new UsageError(
    `--${setting.flag}${source}: "${printable(text.replace(URL_CREDENTIALS, "…"))}" is not valid; it takes ${setting.accepts}`,
  );
}

/** The ANSIBLE_WATCHDOG_ variables that are not settings. Returns only names, because a value may be a secret. */
export function unknownVariables(env: NodeJS.ProcessEnv): string[] {
  const known = Object.values(SETTINGS).map(variableOf);
  return Object.keys(env)
    .filter((name) => name.startsWith(PREFIX) && !known.includes(name) && !SERVICE_VARIABLE.test(name))
    .map((name) => printable(name));
}
