import { Command, CommanderError, Option } from "commander";
import manifest from "../../package.json" with { type: "json" };
import type { Files } from "../linux/host.ts";
import { printable } from "../linux/printable.ts";
import { parseBoolean } from "../model/policy.ts";
import { resolveSettings, SETTINGS, type Setting, type Settings, UsageError, wrongValue } from "./settings.ts";

export const VERSION: string = manifest.version;

interface Subcommand {
  about: string;
  resource?: "optional" | "required";
  json?: true;
  errors?: true;
  /** The help for --force, if the command has that flag. */
  force?: string;
  /** The settings that the command's help lists. Every command accepts them all, so that one set of flags fits each. */
  settings?: (keyof Settings)[];
}

const SCAN_SETTINGS: (keyof Settings)[] = ["stacks", "rootPid", "listen"];

const SUBCOMMANDS = {
  run: { about: "run the sidecar: end hung modules, log stalls and serve metrics (the default command)" },
  ps: {
    about:
      "show the operator, and each resource that runs, waits or fails, and why; with RESOURCE, its Python stacks too",
    resource: "optional",
    json: true,
    settings: ["stallAfter", "grace", "restlessGrace", "operatorMetrics", ...SCAN_SETTINGS],
  },
  cure: {
    about: "end a module that has finished but hangs at exit; the task keeps its result and the playbook continues",
    resource: "required",
    force: "end the module even in dry run, or if it may not have finished, which can fail the task",
    settings: ["dryRun", "dryRunFile", ...SCAN_SETTINGS],
  },
  abort: {
    about: "kill one stalled reconcile in mid-task; the operator then runs the playbook again from the first task",
    resource: "required",
    force: "end the run even in dry run, or if it is not stalled",
    settings: ["stallAfter", "dryRun", "dryRunFile", ...SCAN_SETTINGS],
  },
  history: {
    about: "list recent and running reconciles, and their outcomes; with RESOURCE, its slowest tasks too",
    resource: "optional",
    json: true,
    errors: true,
    settings: ["rootPid"],
  },
  doctor: {
    about: "check that the operator's processes can be seen, read and signalled, and try each other ability",
    settings: ["operatorMetrics", ...SCAN_SETTINGS],
  },
} satisfies Record<string, Subcommand>;

const RESOURCE_FORMS = "Kind/namespace/name, Kind/name or a job id";
const ABOUT = "Ends Ansible modules that hang after writing their result, and explains every other stuck reconcile.";
const DEFAULT_HELP_INTRO = "Each command has its own --help. This is the help for run, the default command:";
const NOTES = `
Each setting also has an environment variable: --grace-period is ANSIBLE_WATCHDOG_GRACE_PERIOD. The flag wins.
Write a duration as 250ms, 30s, 1m30s or bare seconds. For a list, repeat the flag or use commas.`;

export interface Invocation {
  command: keyof typeof SUBCOMMANDS;
  resource: string | undefined;
  json: boolean;
  errors: boolean;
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
    .addHelpText("after", () => `\n${DEFAULT_HELP_INTRO}\n\n${program.commands[0]?.helpInformation()}${NOTES}`)
    .configureOutput({ outputError: () => {} })
    .exitOverride();
  for (const [name, spec] of Object.entries<Subcommand>(SUBCOMMANDS)) {
    const command = program.command(name, { isDefault: name === "run" }).description(spec.about);
    if (spec.resource) command.argument(spec.resource === "required" ? "<RESOURCE>" : "[RESOURCE]", RESOURCE_FORMS);
    if (spec.json) command.option("--json", "print JSON");
    if (spec.errors)
      command.option("--errors", "with RESOURCE, also print why each run failed; the text may hold secrets");
    if (spec.force) command.option("--force", spec.force);
    addSettings(command, spec.settings, flags);
    command.addHelpText("after", NOTES).action(() => {
      const { json = false, errors = false, force = false } = command.opts();
      chosen = { command: name as Invocation["command"], resource: command.args[0]?.trim(), json, errors, force };
    });
  }
  try {
    program.parse(putCommandFirst(args), { from: "user" });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    if (error.exitCode === 0) return undefined;
    const noResource = `this command needs a RESOURCE, which is ${RESOURCE_FORMS}; "ansible-watchdog ps" lists them`;
    const message =
      error.code === "commander.missingArgument" ? noResource : error.message.replace(/^error: |\.$/g, "");
    throw new UsageError(`${printable(message.replaceAll("\n", " "))}; see --help`);
  }
  if (chosen?.errors && chosen.resource === undefined)
    throw new UsageError(
      `--errors needs a RESOURCE, which is ${RESOURCE_FORMS}; "ansible-watchdog history" lists them`,
    );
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
  const isCommand = (arg: string): boolean => arg === "help" || Object.hasOwn(SUBCOMMANDS, arg);
  const normalized = closeSwitches(args, (next) => isCommand(next) || next.includes("/"));
  const [at, resourceAt] = normalized.flatMap((arg, index) =>
    !arg.startsWith("-") && argumentOf(normalized[index - 1]) === undefined ? index : [],
  );
  if (at === undefined) return normalized;
  const command = normalized[at] ?? "";
  if (!isCommand(command)) {
    throw new UsageError(
      `unknown command "${printable(command)}"; the commands are ${Object.keys(SUBCOMMANDS).join(", ")}`,
    );
  }
  const rest = normalized.toSpliced(at, 1);
  const { resource } = (SUBCOMMANDS as Record<string, Subcommand>)[command] ?? {};
  if (!resource || resourceAt !== undefined) return [command, ...rest];
  // A job id is the only RESOURCE without a slash. Job 1 is also a boolean, so it counts only where it turns dry run on.
  const withJob = closeSwitches(rest, (next) => parseBoolean(next) === undefined);
  const lacksJob = resource === "required" && withJob.every((arg, index) => arg === rest[index]);
  return [command, ...(lacksJob ? closeSwitches(rest, (next, flag) => flag === "--dry-run" && next === "1") : withJob)];
}

/** Gives a switch the value true if the word after it `standsAlone`. */
function closeSwitches(args: readonly string[], standsAlone: (next: string, flag: string) => boolean): string[] {
  return args.map((arg, at) => {
    const next = args[at + 1] ?? "-";
    return argumentOf(arg) === "[boolean]" && !next.startsWith("-") && standsAlone(next, arg) ? `${arg}=true` : arg;
  });
}

function argumentOf(arg: string | undefined): string | undefined {
  return Object.values(SETTINGS).find(({ flag }) => arg === `--${flag}`)?.value;
}
