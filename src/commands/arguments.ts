import { Command, CommanderError } from "commander";
import type { Files } from "../host/host.ts";
import { printable } from "../proc/text.ts";
import {
  resolveSettings,
  SETTINGS,
  type Setting,
  type Settings,
  UsageError,
  variableOf,
  wrongValue,
} from "./settings.ts";
import { VERSION } from "./version.ts";

const COMMANDS = ["run", "ps", "doctor", "cure", "abort", "history"] as const;

const ABOUT = `Ends Ansible modules that hang after writing their result, and names every other stuck reconcile.

Commands:
  run                 the sidecar: scan, cure, log and serve metrics (the default)
  ps [RESOURCE]       show each reconcile, its task and what it waits for; for one, whole stacks
  cure RESOURCE       end the finished module that a run waits for, so that the task keeps its result
  abort RESOURCE      end one stalled run, so that the operator retries it
  history [RESOURCE]  show recent runs; for one resource, its slowest tasks too
  doctor              check that other containers can be seen, read and signalled

RESOURCE is Kind/namespace/name, Kind/name or a job id.`;

const NOTES = `
Each setting has a variable: --grace-period is ${variableOf(SETTINGS.grace)}.
The flag wins. Durations: 250ms, 30s, 1m30s, 1.5m, or bare seconds.
Lists: repeat the flag, or use commas.

Examples:
  ansible-watchdog --dry-run
  ansible-watchdog --grace-period 1m --stall-after 5m,AWXBackup=2h
  ansible-watchdog ps AWX/prod/demo`;

export interface Invocation {
  command: (typeof COMMANDS)[number];
  resource: string | undefined;
  json: boolean;
  force: boolean;
  settings: Settings;
}

/** Undefined after --help or --version. Throws a UsageError for anything wrong. */
export function parseArguments(args: readonly string[], env: NodeJS.ProcessEnv, host: Files): Invocation | undefined {
  const flags = new Map<string, string[]>();
  const program = new Command("ansible-watchdog")
    .usage("[command] [RESOURCE] [options]")
    .description(ABOUT)
    .argument("[command]")
    .argument("[resource]")
    .version(VERSION)
    .addHelpText("after", NOTES)
    .configureOutput({ outputError: () => {} })
    .exitOverride();
  for (const setting of Object.values<Setting<unknown>>(SETTINGS)) {
    const help = setting.default ? `${setting.help} (default: ${setting.default})` : setting.help;
    program.option(`--${setting.flag} ${setting.value}`, help).on(`option:${setting.flag}`, (value: string | null) => {
      flags.set(setting.flag, [...(flags.get(setting.flag) ?? []), value ?? "true"]);
    });
  }
  program.option("--json", "ps, history: print JSON");
  program.option(
    "--force",
    "cure, abort: also a module that shows no result or a run that is not stalled, and in dry run",
  );
  const isCommand = (word: string | undefined): boolean => COMMANDS.some((command) => command === word);
  try {
    // In `--dry-run ps`, ps is not the flag's value.
    const isSwitch = (arg: string): boolean =>
      Object.values(SETTINGS).some(({ flag, value }) => arg === `--${flag}` && value === "[boolean]");
    const isOperand = (word = ""): boolean => isCommand(word) || word.includes("/");
    const words = args.map((arg, at) => (isSwitch(arg) && isOperand(args[at + 1]) ? `${arg}=true` : arg));
    program.parse(words[0] === "help" ? ["--help"] : words, { from: "user" });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    if (error.exitCode === 0) return undefined;
    throw new UsageError(`${printable(error.message.replace(/^error: /, "").replaceAll("\n", " "))}; see --help`);
  }
  const word = program.args[0] ?? "run";
  const command = COMMANDS.find((command) => command === word);
  if (!command) throw new UsageError(`unknown command "${printable(word)}"; the commands are ${COMMANDS.join(", ")}`);
  const resource = program.args[1]?.trim();
  const [json, force] = [program.opts().json === true, program.opts().force === true];
  if (json && command !== "ps" && command !== "history") throw new UsageError("--json is for ps and history only");
  const endsSomething = command === "cure" || command === "abort";
  if (force && !endsSomething) throw new UsageError("--force is for the cure and abort commands only");
  if (endsSomething && !resource)
    throw new UsageError(`${command} needs a RESOURCE: Kind/namespace/name, Kind/name or a job id; ps lists them`);
  if (resource !== undefined && (command === "run" || command === "doctor"))
    throw new UsageError(`${command} takes no argument; see --help`);
  const settings = resolveSettings(flags, env);
  if (settings.rootPid !== undefined && !host.exists(`/proc/${settings.rootPid}`)) {
    throw wrongValue(SETTINGS.rootPid, String(settings.rootPid), !flags.has(SETTINGS.rootPid.flag));
  }
  return { command, resource, json, force, settings };
}
