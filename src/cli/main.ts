#!/usr/bin/env node
import { errorCode, type Host } from "../linux/host.ts";
import { linuxHost } from "../linux/node/host.ts";
import { type Invocation, parseArguments } from "./arguments.ts";
import { abort, cure } from "./commands/cure-and-abort.ts";
import { doctor } from "./commands/doctor.ts";
import { history } from "./commands/history.ts";
import { ps } from "./commands/ps.ts";
import type { CommandResult } from "./result.ts";
import { UsageError, unknownVariables } from "./settings.ts";

const COMMANDS: Record<Invocation["command"], (host: Host, invocation: Invocation) => Promise<CommandResult>> = {
  // Loaded late, so that the other commands do not load the HTTP server.
  run: async (host, invocation) => (await import("./commands/run.ts")).run(host, invocation),
  ps,
  cure,
  abort,
  doctor,
  history,
};

function printError(message: string): void {
  process.stderr.write(`ansible-watchdog: ${message}\n`);
}

async function main(): Promise<number> {
  const invocation = parseArguments(process.argv.slice(2), process.env, linuxHost);
  if (!invocation) return 0;
  if (process.platform !== "linux") {
    printError(`the watchdog reads Linux's /proc, so it cannot run on ${process.platform}`);
    return 1;
  }
  // The sidecar reports unknown variables in its log instead.
  const ignored = invocation.command === "run" ? [] : unknownVariables(process.env);
  for (const variable of ignored) printError(`${variable} is not a setting, and is ignored; see --help`);
  const { status, text, error } = await COMMANDS[invocation.command](linuxHost, invocation);
  if (text !== undefined) await new Promise((resolve) => process.stdout.write(text, resolve));
  if (error !== undefined) printError(error);
  return status;
}

// A closed pipe, as with `| head`, is no reason to crash.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

// Exits by force: a blocked stdout or an open connection must not keep the pod from terminating.
process.exit(
  await main().catch((error: unknown) => {
    printError(error instanceof UsageError ? error.message : `the command failed unexpectedly (${errorCode(error)})`);
    return error instanceof UsageError ? 2 : 1;
  }),
);
