#!/usr/bin/env node
import { parseArguments } from "./commands/arguments.ts";
import { doctor } from "./commands/doctor.ts";
import { ps } from "./commands/ps.ts";
import { UsageError, unknownVariables } from "./commands/settings.ts";
import { errorCode } from "./proc/files.ts";

function print(text: string): Promise<unknown> {
  return new Promise((resolve) => process.stdout.write(text, resolve));
}

function complain(message: string): void {
  process.stderr.write(`ansible-watchdog: ${message}\n`);
}

async function main(): Promise<number> {
  const invocation = parseArguments(process.argv.slice(2), process.env);
  if (!invocation) return 0;
  const { command, settings, json } = invocation;
  if (process.platform !== "linux") {
    complain(`it reads Linux's /proc, so it cannot run on ${process.platform}`);
    return 1;
  }
  // Loaded late, so that ps and doctor do not pay for the server.
  if (command === "run") return (await import("./commands/run.ts")).run(settings);
  for (const variable of unknownVariables(process.env)) complain(`${variable} is not a setting, and is ignored`);
  if (command === "ps") {
    await print(await ps(settings, json));
    return 0;
  }
  const { text, healthy } = doctor(settings);
  await print(text);
  return healthy ? 0 : 1;
}

// A reader that goes away is no reason to crash.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

// Exits by force: a blocked stdout or an open connection must not keep the pod from terminating.
process.exit(
  await main().catch((error: unknown) => {
    complain(error instanceof UsageError ? error.message : `failed with ${errorCode(error)}`);
    return error instanceof UsageError ? 2 : 1;
  }),
);
