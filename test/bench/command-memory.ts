import { ok } from "node:assert/strict";
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { parse } from "yaml";
import { REPO } from "../support/sandbox.ts";
import { memoryMiB } from "../support/shipped.ts";
import { childrenOf, readIfThere, sleep } from "../support/wait.ts";
import { CLI } from "../support/watchdog.ts";

export function readLimitMiB() {
  const { sidecar } = parse(readFileSync(`${REPO}charts/ansible-watchdog/values.yaml`, "utf8"));
  return Number(/^(\d+)Mi$/.exec(sidecar.resources.limits.memory)[1]);
}

function sample(pid, field) {
  try {
    return memoryMiB(pid, field);
  } catch {
    // It has just ended.
    return 0;
  }
}

/** The peak of one command, and of its py-spy. Node's own pages are left out: the sidecar has them already. */
async function measureCommand(args) {
  const peaks = { ownMiB: 0, helperMiB: 0 };
  // As the image's launcher starts it.
  const command = spawn(process.env.NODE24, ["--lite-mode", CLI, ...args], { stdio: "ignore" });
  while (command.exitCode === null && command.signalCode === null) {
    peaks.ownMiB = Math.max(peaks.ownMiB, sample(command.pid, "RssAnon"));
    const helpers = childrenOf(command.pid).filter((pid) => readIfThere(`/proc/${pid}/comm`) === "py-spy\n");
    peaks.helperMiB = Math.max(peaks.helperMiB, ...helpers.map((pid) => sample(pid, "VmHWM")));
    await sleep(2);
  }
  ok(command.exitCode === 0, `${args.join(" ")} failed`);
  return peaks;
}

/** The peaks of `history` and of a `ps` that looks for itself, which takes more than one that asks the sidecar. */
export async function measureCommands(runs) {
  const resourceAt = (index) => `AWX/prod/awx-${1 + (index % Math.max(2, runs - 1))}`;
  const [ps, history] = [[await measureCommand(["ps"])], [await measureCommand(["history"])]];
  const highest = (all, field) => Math.max(...all.map((peaks) => peaks[field]));
  // A module may end before its stack is read.
  for (let index = 0; index < 30 && (index < 2 || (runs > 0 && highest(ps, "helperMiB") === 0)); index++) {
    ps.push(await measureCommand(["ps", resourceAt(index)]));
    if (index < 2) history.push(await measureCommand(["history", resourceAt(index), "--errors"]));
  }
  ok(runs === 0 || highest(ps, "helperMiB") > 0, "ps read no stack");
  return { psMiB: highest(ps, "ownMiB"), historyMiB: highest(history, "ownMiB"), helperMiB: highest(ps, "helperMiB") };
}
