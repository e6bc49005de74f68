import { Command, CommanderError, Option } from "commander";
import manifest from "../../package.json" with { type: "json" };
import type { Files } from "../linux/host.ts";
import { printable } from "../linux/printable.ts";
import { resolveSettings, SETTINGS, type Setting, type Settings, UsageError, wrongValue } from "./settings.ts";

export const VERSION: string = manifest.version;

interface Subcommand {
  about: string;
  resource?: "optional" | "required";
  /** The help for the command's own flags. */
  json?: string;
  force?: string;
  /** The settings that its help lists. Every command accepts them all, so that one set of flags fits each. */
  settings?: (keyof Settings)[];
}

const SCAN_SETTINGS: (keyof Settings)[] = ["stacks", "rootPid", "listen"];

const SUBCOMMANDS = {
  run: { about: "run the sidecar: scan, cure hung modules, log and serve metrics (the default command)" },
  ps: {
    about: "show each reconcile, its task and what it waits for; with RESOURCE, its Python stacks too",
    resource: "optional",
    json: "print JSON",
    settings: ["stallAfter", "grace", "restlessGrace", ...SCAN_SETTINGS],
  },
  cure: {
    about: "end the finished module that a run waits for, so that the task keeps its result",
    resource: "required",
    force: "also end a module that does not show that it has finished, and also in dry run",
    settings: ["dryRun", "dryRunFile", ...SCAN_SETTINGS],
  },
  abort: {
    about: "end one stalled run, so that the operator starts it again",
    resource: "required",
    force: "also end a run that is not stalled, and also in dry run",
    settings: ["stallAfter", "dryRun", "dryRunFile", ...SCAN_SETTINGS],
  },
  history: {
    about: "list recent runs; with RESOURCE, its slowest tasks too",
    resource: "optional",
    json: "print JSON",
    settings: ["rootPid"],
  },
  doctor: { about: "check that the operator's processes can be seen, read and signalled", settings: SCAN_SETTINGS },
} satisfies Record<string, Subcommand>;

const RESOURCE_FORMS = "Kind/namespace/name, Kind/name or a job id";
const ABOUT = "Ends Ansible modules that hang after writing their result, and names every other stuck reconcile.";
const NOTES = `
Each setting also has an environment variable: --grace-period is ANSIBLE_WATCHDOG_GRACE_PERIOD. The flag wins.
Write a duration as 250ms, 30s, 1m30s or bare seconds. For a list, repeat the flag or use commas.`;

export interface Invocation {
  command: keyof typeof SUBCOMMANDS;
  resource: string | undefined;
  json: boolean;
  force: boolean;
  settings: Settings;
}

/** Returns undefined after --help or --version. Throws a UsageError for anything wrong. */
export function parseArguments(args: readonly string[], env: NodeJS.ProcessEnv, host: Files): Invocation | undefined {
  const flags = new Map<string, string[]>();
  let chosen: Omit<Invocation, "settings"> | undefined;
  const program: Command = new Command("ansible-watchdog")
    .description(ABOUT)
    .version(VERSION)
    .addHelpText(
      "after",
      () =>
        `\nEach command has its own --help. This is the default one's:\n\n${program.commands[0]?.helpInformation()}${NOTES}`,
    )
    .configureOutput({ outputError: () => {} })
    .exitOverride();
  for (const [name, spec] of Object.entries<Subcommand>(SUBCOMMANDS)) {
    const command = program.command(name, { isDefault: name === "run" }).description(spec.about);
    if (spec.resource) command.argument(spec.resource === "required" ? "<RESOURCE>" : "[RESOURCE]", RESOURCE_FORMS);
    for (const flag of ["json", "force"] as const) if (spec[flag]) command.option(`--${flag}`, spec[flag]);
    addSettings(command, spec.settings, flags);
    command.addHelpText("after", NOTES).action(() => {
      const { json = false, force = false } = command.opts();
      chosen = { command: name as Invocation["command"], resource: command.args[0]?.trim(), json, force };
    });
  }
  try {
    program.parse(putCommandFirst(args), { from: "user" });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    if (error.exitCode === 0) return undefined;
    const needs = `this command needs a RESOURCE, which is ${RESOURCE_FORMS}; ps lists them`;
    const message = error.code === "commander.missingArgument" ? needs : error.message.replace(/^error: |\.$/g, "");
    throw new UsageError(`${printable(message.replaceAll("\n", " "))}; see --help`);
  }
  const settings = resolveSettings(flags, env);
  if (settings.rootPid !== undefined && !host.exists(`/proc/${settings.rootPid}`)) {
    throw wrongValue(SETTINGS.rootPid, String(settings.rootPid), !flags.has(SETTINGS.rootPid.flag));
  }
  return chosen && { ...chosen, settings };
}

/** Collects each setting's values in `flags`. With `listed`, the help leaves the other settings out. */
function addSettings(command: Command, listed: readonly string[] | undefined, flags: Map<string, string[]>): void {
  for (const [key, setting] of Object.entries<Setting<unknown>>(SETTINGS)) {
    const help = setting.default ? `${setting.help} (default: ${setting.default})` : setting.help;
    command.addOption(new Option(`--${setting.flag} ${setting.value}`, help).hideHelp(listed?.includes(key) === false));
    command.on(`option:${setting.flag}`, (value: string | null) => {
      flags.set(setting.flag, [...(flags.get(setting.flag) ?? []), value ?? "true"]);
    });
  }
}

/** Flags may stand before the command, and a switch such as --dry-run must not take the command or RESOURCE as its value. */
function putCommandFirst(args: readonly string[]): string[] {
  const isCommand = (word: string): boolean => word === "help" || Object.hasOwn(SUBCOMMANDS, word);
  const argumentOf = (arg = ""): string | undefined =>
    Object.values(SETTINGS).find(({ flag }) => arg === `--${flag}`)?.value;
  const words = args.map((arg, at) => {
    const next = args[at + 1] ?? "";
    return argumentOf(arg) === "[boolean]" && (isCommand(next) || next.includes("/")) ? `${arg}=true` : arg;
  });
  const at = words.findIndex((word, index) => !word.startsWith("-") && argumentOf(words[index - 1]) === undefined);
  const command = words[at];
  if (command === undefined) return words;
  if (isCommand(command)) return [command, ...words.toSpliced(at, 1)];
  throw new UsageError(
    `unknown command "${printable(command)}"; the commands are ${Object.keys(SUBCOMMANDS).join(", ")}`,
  );
}
