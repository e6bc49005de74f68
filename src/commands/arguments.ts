import { existsSync } from "node:fs";
import { Command, CommanderError } from "commander";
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

const COMMANDS = ["run", "ps", "doctor"] as const;

const ABOUT = `Ends Ansible modules that hang after writing their result, and names every other stuck reconcile.

Commands:
  run      the sidecar: scan, cure, log and serve metrics (the default)
  ps       show each reconcile, its task, and each module's verdict
  doctor   check that other containers can be seen, read and signalled`;

const NOTES = `
Each setting has a variable: --grace-period is ${variableOf(SETTINGS.graceMs)}.
The flag wins. Durations: 250ms, 30s, 1m30s, 1.5m, or bare seconds.
Lists: repeat the flag, or use commas.

Examples:
  ansible-watchdog --dry-run
  ansible-watchdog --grace-period 1m --stall-after 5m,AWXBackup=2h
  ansible-watchdog ps`;

export interface Invocation {
  command: (typeof COMMANDS)[number];
  json: boolean;
  settings: Settings;
}

/** Undefined after --help or --version. Throws a UsageError for anything wrong. */
export function parseArguments(args: readonly string[], env: NodeJS.ProcessEnv): Invocation | undefined {
  const flags = new Map<string, string[]>();
  const program = new Command("ansible-watchdog")
    .usage("[command] [options]")
    .description(ABOUT)
    .argument("[command]")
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
  program.option("--json", "ps: print JSON");
  const isCommand = (word: string | undefined): boolean => COMMANDS.some((command) => command === word);
  try {
    // In `--dry-run ps`, ps is not the flag's value.
    const words = args.map((arg, at) => (arg === "--dry-run" && isCommand(args[at + 1]) ? "--dry-run=true" : arg));
    program.parse(words[0] === "help" ? ["--help"] : words, { from: "user" });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    if (error.exitCode === 0) return undefined;
    throw new UsageError(`${printable(error.message.replace(/^error: /, "").replaceAll("\n", " "))}; see --help`);
  }
  const word = program.args[0] ?? "run";
  const command = COMMANDS.find((command) => command === word);
  if (!command) throw new UsageError(`unknown command "${printable(word)}"; the commands are ${COMMANDS.join(", ")}`);
  const json = program.opts().json === true;
  if (json && command !== "ps") throw new UsageError("--json is for the ps command only");
  const settings = resolveSettings(flags, env);
  if (settings.rootPid !== undefined && !existsSync(`/proc/${settings.rootPid}`)) {
    throw wrongValue(SETTINGS.rootPid, String(settings.rootPid), !flags.has(SETTINGS.rootPid.flag));
  }
  return { command, json, settings };
}
