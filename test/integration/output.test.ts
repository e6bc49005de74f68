import { execFileSync, spawn } from "node:child_process";
import { closeSync, constants, openSync, writeSync } from "node:fs";
import { describe, expect } from "vitest";
import { itOnModules as it } from "../support/fixtures.ts";
import { start } from "../support/modules.ts";
import { freePort } from "../support/ports.ts";
import { sleep, until } from "../support/wait.ts";
import { CLI, FAST, Watchdog } from "../support/watchdog.ts";

/** Turns into its arguments, with a terminal for output. It keeps the other end open, and never reads that. */
const UNREAD_TERMINAL = `
import os, sys
other_end, terminal = os.openpty()
os.set_inheritable(other_end, True)
os.dup2(terminal, 1)
os.dup2(terminal, 2)
os.execv(sys.argv[1], sys.argv[1:])`;

function fullPipe(box) {
  execFileSync("mkfifo", [box.path("out")]);
  const reader = openSync(box.path("out"), constants.O_RDONLY | constants.O_NONBLOCK);
  const filler = openSync(box.path("out"), constants.O_WRONLY | constants.O_NONBLOCK);
  expect(() => Array.from({ length: 1000 }, () => writeSync(filler, Buffer.alloc(4096)))).toThrow(/EAGAIN/);
  return { reader, output: openSync(box.path("out"), "w") };
}

function closedPipe(box) {
  const { reader, output } = fullPipe(box);
  closeSync(reader);
  return { output };
}

describe.concurrent("it drops and counts lines, and still cures, when its output is", () => {
  it.for([
    ["a pipe that nobody reads", fullPipe],
    ["a pipe whose reader has closed it", closedPipe],
    ["a terminal that nobody reads", () => ({ before: ["python3", "-c", UNREAD_TERMINAL] })],
  ])("%s", async ([, prepare], { box }) => {
    const { output = "ignore", before = [] } = prepare(box);
    // Each is a warning: together, more than the watchdog will hold.
    const typos = Array.from({ length: 1500 }, (_, index) => [`ANSIBLE_WATCHDOG_${"X".repeat(100)}${index}`, "1"]);
    const address = `127.0.0.1:${await freePort()}`;
    const options = [...FAST, "--listen", address, "--root-pid", String(box.operator.pid)];
    const [program, ...args] = [...before, process.execPath, CLI, ...options];
    const child = spawn(program, args, {
      stdio: ["ignore", output, output],
      env: { ...Object.fromEntries(typos), PATH: process.env.PATH, TEST_SANDBOX: box.dir },
    });
    const watchdog = Object.assign(new Watchdog(), { child, url: `http://${address}` });
    const probe = () => fetch(`${watchdog.url}/healthz`, { signal: AbortSignal.timeout(5000) }).catch(() => false);
    await until("an answer to a probe", probe);
    await (await start(box, "hang_thread")).run.succeeds();
    await watchdog.reaches("kills_total", {}, 1);
    expect(await watchdog.get("/healthz")).toBe("ok");
    expect(await watchdog.value("log_lines_dropped_total")).toBeGreaterThan(0);
    expect(await Promise.race([watchdog.stop("SIGTERM"), sleep(10_000, "still running")])).toBe(0);
  });
});
