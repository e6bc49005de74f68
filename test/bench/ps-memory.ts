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

/** The peaks of a `ps` of one resource, and of its py-spy. Node's own pages are left out: the sidecar has them already. */
export async function measurePs(hasRuns) {
  const peaks = { psMiB: 0, helperMiB: 0 };
  // As the image's launcher starts it.
  const [program, ...args] = [process.env.NODE24, "--lite-mode", CLI];
  // A module may end before its stack is read.
  for (let index = 0; index < 30 && (index < 3 || (hasRuns && peaks.helperMiB === 0)); index++) {
    const ps = spawn(program, [...args, "ps", ...(index === 0 ? [] : [`AWX/prod/awx-${index}`])], { stdio: "ignore" });
    while (ps.exitCode === null && ps.signalCode === null) {
      peaks.psMiB = Math.max(peaks.psMiB, sample(ps.pid, "RssAnon"));
      const helpers = childrenOf(ps.pid).filter((pid) => readIfThere(`/proc/${pid}/comm`) === "py-spy\n");
      peaks.helperMiB = Math.max(peaks.helperMiB, ...helpers.map((pid) => sample(pid, "VmHWM")));
      await sleep(5);
    }
    ok(ps.exitCode === 0, "ps failed");
  }
  ok(!hasRuns || peaks.helperMiB > 0, "ps read no stack");
  return peaks;
}
