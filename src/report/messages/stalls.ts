import { resourceSelector } from "../../ansible/resource.ts";
import type { RunIdentity } from "../../model/events.ts";
import type { Wait } from "../../model/wait.ts";
import { type Advice, count, formatDuration } from "./format.ts";

// What a run waits for, and what to do about it. The log, /status, ps and Kubernetes Events share these sentences.

export function describeWait(wait: Wait, run: RunIdentity): Advice {
  const { summary, nextStep } = describeReason(wait, run);
  const hosts = wait.answered && wait.hosts ? `; ${wait.hosts.join(", ")} did not answer, though other hosts did` : "";
  const percent = Math.round(100 * (wait.cpuThrottled ?? 0));
  const throttled = percent > 0 ? `; the container hits its CPU limit ${percent}% of the time` : "";
  // The advice on the CPU limit goes first, so that a command to paste stays last.
  const raiseLimit = throttled && "If the run is only slow, raise the container's CPU limit. ";
  return { summary: summary + hosts + throttled, nextStep: raiseLimit + nextStep };
}

/** The command to paste into a shell. Undefined if the run has no name that a shell takes as one plain word. */
export function commandFor(command: "abort" | "cure", wait: Wait, { resource, job }: RunIdentity): string | undefined {
  // A run that has lost its runner shares its resource with the operator's retry, so it goes by its job id.
  const selector = resource && wait.reason !== "no_runner" ? resourceSelector(resource) : job;
  return selector && /^[\w./:-]+$/.test(selector) ? `ansible-watchdog ${command} ${selector}` : undefined;
}

export function nameModule(name: string | undefined, pid: number | undefined): string {
  return `${name === "unknown" ? "a pipelined module" : `module ${name}`} (pid ${pid})`;
}

function describeReason(wait: Wait, run: RunIdentity): Advice {
  const abort = commandFor("abort", wait, run);
  const subject = wait.module ? nameModule(wait.module, wait.pid) : `worker ${wait.pid}`;
  const program = `${wait.program?.name} (pid ${wait.program?.pid})`;
  // Only an operator retries a run.
  const sequel = run.resource ? "starts again from the top" : "fails";
  const endRun = abort ? `end the run, which then ${sequel}: ${abort}` : "end the playbook and its workers.";
  switch (wait.reason) {
    case "exit_hang":
      return describeExitHang(wait, subject, run);
    case "no_runner":
      return {
        summary: "the run's ansible-runner was killed, and its playbook goes on, perhaps beside the operator's retry",
        nextStep: `Nothing awaits this playbook's result.${abort ? ` To end it: ${abort}` : ""}`,
      };
    case "retrying":
      return {
        summary: `the task repeats under "until", and has failed ${count(wait.attempts ?? 0, "attempt")} so far`,
        nextStep:
          "Check what the task's condition waits for. The task goes on until that holds or its retries run out.",
      };
    case "pipe_held":
      return {
        summary: `${wait.module ? subject : "the task"} waits for the end of a command's output, but ${program} keeps that open`,
        nextStep:
          "The task goes on when that process ends. To prevent this, redirect its stdout and stderr, or use async.",
      };
    case "module_child":
    case "worker_child":
      return {
        summary: `${subject} waits for its child ${program}${wait.peers ? `, which has ${describeConnection(wait)}` : ""}`,
        nextStep: `${wait.peers ? adviseOnConnection(wait) : "Check what that program waits for."} Ending the program fails the task.`,
      };
    case "module_busy":
    case "worker_busy":
      return {
        summary: `${subject} is working${wait.module ? "" : " in a plugin or a template"}: it does I/O or uses CPU`,
        nextStep: "Let the task run, unless it loops. If this is normal for the Kind, raise the Kind's --stall-after.",
      };
    case "module_lock":
      return describeModuleLock(wait, subject, run);
    case "module_network":
    case "worker_network":
      return {
        summary: `${subject} waits, and has ${describeConnection(wait)}`,
        nextStep: `${adviseOnConnection(wait)} Ending the process fails the task.`,
      };
    case "worker_lock":
      return {
        summary: `${subject} waits on a lock, and none of its threads, children or modules is at work: usually a deadlock`,
        nextStep: `If nothing changes, ${endRun}`,
      };
    case "no_worker":
      return wait.detail === "worker_lost"
        ? {
            summary: "the task's worker ended without a result, and the playbook still waits for that result",
            nextStep: `The result will never come, so ${endRun}`,
          }
        : {
            summary: "no task is running: the playbook is idle with no worker, or ansible-runner has no playbook",
            nextStep: `Check the inventory, vars and callback plugins. If nothing changes, ${endRun}`,
          };
    case "other":
      return describeOther(wait, wait.pid ? subject : "the run");
  }
}

function describeOther(wait: Wait, subject: string): Advice {
  switch (wait.detail) {
    case "playbook_busy":
      return {
        summary: "no task is running, but the playbook computes, runs a program, or is short of CPU or memory",
        nextStep: "Let the playbook run. A large inventory or many variables can take this long.",
      };
    case "playbook_network":
      return {
        summary: `no task is running, but the playbook has ${describeConnection(wait)}`,
        nextStep: `An inventory, lookup or callback plugin is the usual cause. ${adviseOnConnection(wait)}`,
      };
    case "playbook_polls":
      return {
        summary: "no task is running, but the playbook keeps waking up, as it does when a plugin polls for something",
        nextStep: "Check what the playbook's inventory, lookup and callback plugins wait for.",
      };
    case "stopped":
      return {
        summary: "one of the run's processes is stopped",
        nextStep: "Send that process SIGCONT, or detach the debugger that holds it.",
      };
    case "unreadable":
      return {
        summary: "the watchdog cannot read the run's processes just now",
        nextStep: "If that lasts, run: ansible-watchdog doctor",
      };
    default:
      return {
        summary: `${subject} sleeps, or waits for something other than a lock, a child or a connection`,
        nextStep: "Read the task. A pause or a polling loop is the usual cause.",
      };
  }
}

function describeModuleLock(wait: Wait, module: string, run: RunIdentity): Advice {
  if (wait.detail === "result_not_seen") {
    const cure = commandFor("cure", wait, run);
    return {
      summary: `${module} waits on a lock and its payload directory is gone, but it was not seen to write a result`,
      nextStep: `The module has probably finished, unless someone deleted that directory. The sidecar will not end it.${cure ? ` To end it yourself: ${cure}` : ""}`,
    };
  }
  const guess = wait.connection === "moving" ? "is probably just slow" : "may be slow or deadlocked";
  return {
    summary: `${module} waits on a lock or for its threads, and is not proven finished${wait.peers ? `; it has ${describeConnection(wait)}` : ""}`,
    nextStep: `The module ${guess}. "ansible-watchdog ps RESOURCE" shows ${wait.where ? "its stack" : "what is known of it"}. Ending it may fail the task.`,
  };
}

const NOT_ENDED_BECAUSE = {
  dry_run: "dry run is on",
  excluded: "--exclude-module applies to it",
  restless_off: "it is restless and --restless-grace-period is off",
};

function describeExitHang(wait: Wait, module: string, run: RunIdentity): Advice {
  const { killPlan = { plan: "failed" } } = wait;
  const summary = `${module} has written its result, but has not exited`;
  const cure = commandFor("cure", wait, run);
  // The cure command obeys dry run too.
  const how = cure ? `: ${cure}${killPlan.plan === "dry_run" ? " --force" : ""}` : `: kill -9 ${wait.pid}`;
  const byHand = `The task keeps its result if you end the module yourself${how}`;
  switch (killPlan.plan) {
    case "at_work":
      return {
        summary: `${summary}: ${killPlan.objection}`,
        nextStep: `The sidecar will not cut that work off. If the work does not matter, end the module, and the task keeps its result${how}`,
      };
    case "kill":
      return {
        summary,
        nextStep: `A sidecar that is not in dry run ends the module once it has shown no work for ${formatDuration(1000 * killPlan.afterSeconds)}. ${byHand}`,
      };
    case "failed":
      return {
        summary,
        nextStep: 'SIGKILL was refused or had no effect. Run "ansible-watchdog doctor", and look for a stuck mount.',
      };
    default:
      return {
        summary,
        nextStep: `The sidecar does not end it, because ${NOT_ENDED_BECAUSE[killPlan.plan]}. ${byHand}`,
      };
  }
}

function describeConnection({ peers = [], apiProxy, connection, silentSeconds = 0 }: Wait): string {
  const to = peers.map((peer) => (peer === apiProxy ? `the operator's API proxy (${peer})` : peer)).join(", ");
  if (connection === "connecting") return `an attempt to reach ${to} that has never connected`;
  if (connection === "moving") return `a connection to ${to} on which data is moving`;
  return `a connection to ${to}${connection === "silent" ? `, silent for ${formatDuration(1000 * silentSeconds)}` : ""}`;
}

function adviseOnConnection({ connection, apiProxy }: Wait): string {
  if (connection === "connecting") return "Check the address, and any firewall or NetworkPolicy on the way.";
  if (connection === "moving") return "This is a transfer, or polling for something that is not ready. Check which.";
  return apiProxy
    ? "Check what the task asked of the API server: a watch or an exec can be silent for a long time."
    : "Check whether the other end is still working.";
}
